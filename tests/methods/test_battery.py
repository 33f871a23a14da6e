"""What every method must do on every family."""

import pytest
import torch
from PIL import Image
from transformers import AutoModelForObjectDetection, pipeline

import hf_iod
from hf_iod.detectors.adapters import learned_state
from hf_iod.learning.start import Start
from hf_iod.methods import METHODS
from hf_iod.methods.auto import open_model
from tests.support.bases import KINDS, TWO_STAGE
from tests.support.tools import FIRST, SECOND, learn, pixel_values

pytestmark = pytest.mark.slow

GRADIENT = {
    "max_steps": 16,
    "batch_size": 6,
    "head_lr": 0.05,
    "lr": 3e-3,
    "head_steps": 30,
    "head_only_lr": 0.05,
}
SCHEDULES = {
    "append-only": {"adapt": "always", "max_steps": 30, "batch_size": 4},
    "dual-path": GRADIENT,
    "finetune": GRADIENT,
    "real-ow": GRADIENT | {"learning_steps": 4, "consolidation_steps": 1},
}


def frozen_state(model):
    learned = learned_state(model)
    return {name: t.clone() for name, t in model.state_dict().items() if name not in learned}


@pytest.fixture(scope="module", params=[(m, k) for m in METHODS for k in KINDS], ids="-on-".join)
def course(request, tmp_path_factory, shapes, base_of):
    """Two tasks, with the very model objects that were trained."""
    method, kind = request.param
    folder, live, reports = tmp_path_factory.mktemp("battery") / "model", [], []
    make = Start.model
    # Two-stage heads get no steps on their own, so they need more of the others.
    longer = {"max_steps": 40} if kind in TWO_STAGE and method != "append-only" else {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Start, "model", lambda start: live.append(make(start)) or live[-1])
        for classes, more in ((FIRST, longer), (SECOND, {"max_steps": 2})):
            options = SCHEDULES[method] | more
            reports.append(learn(shapes, folder, base_of(kind), method, classes=classes, **options))
    return {"method": method, "kind": kind, "folder": folder, "live": live, "reports": reports}


def test_it_learns(course):
    # Half of the test images hold other shapes, so finding objects with no idea of class gives 25.
    assert course["reports"][0]["metrics"]["map50"] > 45


def test_each_revision_reloads_identically(course, shapes):
    for number, live in enumerate(course["live"], 1):
        loaded = AutoModelForObjectDetection.from_pretrained(
            course["folder"], revision=f"task-{number}"
        )
        pixels = pixel_values(live, shapes)
        before, after = live(pixels), loaded(pixels)
        assert type(loaded) is type(live)
        assert list(loaded.config.id2label.values()) == (FIRST + SECOND)[: 2 * number]
        assert after.logits.shape == (*after.unknown_logits.shape, 2 * number)
        assert all(
            torch.equal(before[key], after[key]) and after[key].isfinite().all() for key in before
        )


def test_no_frozen_weight_or_buffer_changes(course):
    trained, fresh = frozen_state(course["live"][-1]), frozen_state(open_model(course["folder"]))
    assert trained.keys() == fresh.keys()
    assert all(torch.equal(trained[name], fresh[name]) for name in fresh)


def test_every_adapter_got_a_gradient(course):
    if course["method"] == "append-only":
        [head] = course["live"][0].heads.values()
        assert all(weight.any() for weight in head.expert.parameters() if weight.ndim > 1)
        return
    ups = {k: v for k, v in learned_state(course["live"][0]).items() if "lora_B" in k}
    assert any(".encoder." in name for name in ups)
    assert any(".decoder." in name for name in ups)
    assert [name for name, up in ups.items() if not up.any()] == []  # they start at zero


def test_pipeline_agrees_with_predict(course, shapes):
    image = shapes / "test" / "test-0000.jpg"
    served = pipeline("object-detection", model=str(course["folder"]), revision="task-1")
    piped = served(Image.open(image), threshold=0.02)
    [predicted] = hf_iod.predict(course["folder"], image, revision="task-1", threshold=0.02)
    assert piped
    for ours, theirs in zip(predicted["detections"], piped, strict=True):
        assert ours["label"] == theirs["label"]
        assert ours["score"] == pytest.approx(theirs["score"], abs=1e-5)
        assert ours["box"] == pytest.approx(theirs["box"], abs=1)


def test_promises_of_the_method(course, shapes):
    first, second = course["live"]
    pixels = pixel_values(first, shapes)
    before, after = first(pixels), second(pixels)
    states = learned_state(first), learned_state(second)
    changed = {
        name for name, tensor in states[0].items() if not torch.equal(tensor, states[1][name])
    }
    if course["method"] == "append-only":
        queries = before.logits.shape[1]
        assert not changed
        assert torch.equal(after.logits[:, :queries, :2], before.logits)
        assert torch.equal(after.pred_boxes[:, :queries], before.pred_boxes)
        assert (after.logits[:, queries:, :2] <= -1e4).all()
    elif course["method"] == "dual-path":
        assert changed
        assert not any("lora" in name or "gaussians" in name for name in changed)
        assert_frozen_boxes(second, pixels, after.pred_boxes, course["kind"] in TWO_STAGE)
    elif course["method"] == "real-ow":
        assert any("lora_B.general" in name for name in changed)
        assert not any(part in n for n in changed for part in ("lora_A", "task1", "gates", "head"))
    else:
        assert any("lora" in name for name in changed)


def assert_frozen_boxes(model, pixels, boxes, two_stage):
    maps, frozen = model.detector.backbone(pixels), model.detector.transformer
    adapted = model.path(maps)
    assert torch.equal(boxes, frozen(maps, lambda tokens, own: adapted.token_ranking).boxes)
    assert not torch.equal(adapted.hidden, frozen(maps, lambda *_: adapted.token_ranking).hidden)
    assert torch.equal(boxes, frozen(maps).boxes) != two_stage  # the adapted path picks proposals
