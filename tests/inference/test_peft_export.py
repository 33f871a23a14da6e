import json

import pytest
import safetensors.torch
import torch
from peft import PeftConfig, PeftModel
from transformers import AutoModelForObjectDetection

import hf_iod
from hf_iod.inference.peft_export import export_peft
from hf_iod.methods.auto import open_model
from tests.support.small_pvt import small_pvt
from tests.support.tools import FIRST, ROOT, SECOND, learn_two_tasks, pixel_values

pytestmark = pytest.mark.slow

STRONG = {"max_steps": 2, "head_steps": 0, "lr": 0.03, "head_lr": 0.05}


def stock_with(folder, sets):
    """As docs/papers.md has it."""
    config = PeftConfig.from_pretrained(folder / sets[0])
    base = AutoModelForObjectDetection.from_pretrained(
        config.base_model_name_or_path, revision=config.revision
    )
    base.config.tie_word_embeddings = False
    model = PeftModel.from_pretrained(base, folder / sets[0], adapter_name=sets[0])
    for name in sets[1:]:
        model.load_adapter(folder / name, adapter_name=name)
    model.base_model.set_adapter(sets, inference_mode=True)
    return model.eval()


def head(folder, name, features):
    tensors = safetensors.torch.load_file(folder / "heads.safetensors")
    weight, bias = (
        torch.cat([tensors[f"{name}.tasks.{task}.{part}"] for task in (0, 1)])
        for part in ("weight", "bias")
    )
    return features @ weight.T + bias


@pytest.mark.parametrize(
    ("method", "kind", "sets"),
    [
        ("dual-path", "detr", ["task-1/default"]),
        ("finetune", "detr", ["task-2/default"]),
        ("finetune", "deformable", ["task-2/default"]),
        ("finetune", "d_fine", ["task-2/default"]),
        ("real-ow", "detr", ["task-1/task1", "task-2/general", "task-2/task2"]),
        ("real-ow", "rt_detr_v2", ["task-1/task1", "task-2/general", "task-2/task2"]),
        ("real-ow", "pvt", ["task-1/task1", "task-2/general", "task-2/task2"]),
    ],
)
def test_stock_peft_gives_our_outputs(method, kind, sets, shapes, base_of, tmp_path, monkeypatch):
    base = small_pvt(tmp_path / "pvt", monkeypatch) if kind == "pvt" else base_of(kind)
    out = tmp_path / "out"
    learn_two_tasks(shapes, tmp_path / "model", base, method, **STRONG)
    model = open_model(tmp_path / "model")
    files = export_peft(model, out)
    assert [f.parent for f in files if f.name == "adapter_config.json"] == [out / s for s in sets]
    assert json.loads((out / "classes.json").read_text()) == FIRST + SECOND

    stock, pixels = stock_with(out, sets), pixel_values(model, shapes)
    if model.detector.transformer.two_stage:
        name = f"{'passes' if method == 'real-ow' else 'path'}.proposal_head"
        stock.base_model.model.model.enc_score_head.register_forward_hook(
            lambda module, inputs, scores: head(out, name, inputs[0])
        )
    theirs, ours = stock(pixel_values=pixels), model(pixels)
    hidden = model.adapted_paths()[0](model.detector.backbone(pixels)).hidden
    with stock.disable_adapter():
        unadapted = stock(pixel_values=pixels)
    assert not torch.allclose(unadapted.last_hidden_state, hidden, atol=0.01)
    boxes = (unadapted if method == "dual-path" else theirs).pred_boxes
    torch.testing.assert_close(
        (theirs.last_hidden_state, head(out, "head", theirs.last_hidden_state), boxes),
        (hidden, ours.logits, ours.pred_boxes),
        atol=1e-3,
        rtol=0,
    )


def test_stock_peft_gives_dual_paths_outputs_on_two_stages(shapes, base_of, tmp_path):
    learn_two_tasks(shapes, tmp_path / "model", base_of("rt_detr_v2"), "dual-path", **STRONG)
    model, out = open_model(tmp_path / "model"), tmp_path / "out"
    export_peft(model, out)
    stock, pixels, first = stock_with(out, ["task-1/default"]), pixel_values(model, shapes), {}
    network = stock.base_model.model.model
    # The adapted pass ranks the proposals of both passes, and the frozen pass places them.
    network.enc_score_head.register_forward_hook(
        lambda _, inputs, __: first.setdefault("scores", head(out, "path.proposal_head", inputs[0]))
    )
    stock(pixel_values=pixels)
    network.enc_bbox_head.register_forward_hook(lambda *call: first.setdefault("boxes", call[2]))
    with stock.disable_adapter():
        boxes = stock(pixel_values=pixels).pred_boxes
    logits, ours = head(out, "head", stock(pixel_values=pixels).last_hidden_state), model(pixels)
    torch.testing.assert_close((logits, boxes), (ours.logits, ours.pred_boxes), atol=1e-3, rtol=0)


def test_a_pushed_revision_opens_in_peft_and_holds_each_tensor_once(shapes, base, hub, tmp_path):
    learn_two_tasks(shapes, folder := tmp_path / "model", base, "real-ow", **STRONG)
    hf_iod.push(folder, repo_id := "me/for-peft")
    stock, sets = (
        AutoModelForObjectDetection.from_pretrained(base),
        ["task-1/general", "task-1/task1"],
    )
    stock = PeftModel.from_pretrained(stock, repo_id, "a", revision="task-1", subfolder=sets[0])
    stock.load_adapter(repo_id, "b", revision="task-1", subfolder=sets[1])
    stock.base_model.set_adapter(["a", "b"], inference_mode=True)
    model = open_model(repo_id, "task-1")
    pixels = pixel_values(model, shapes)
    theirs, ours = stock.eval()(pixel_values=pixels).pred_boxes, model(pixels).pred_boxes
    torch.testing.assert_close(theirs, ours, atol=1e-3, rtol=0)
    with stock.disable_adapter():
        assert not torch.allclose(stock(pixel_values=pixels).pred_boxes, ours, atol=1e-3)
    files = hub.repos[repo_id].files
    assert "task-2/task1/adapter_config.json" not in files
    assert not any(b"lora_" in files[f"task-{n}/weights.safetensors"] for n in (1, 2))


def test_a_version_1_branch(monkeypatch, tmp_path):
    monkeypatch.chdir(ROOT / "tests/released/format-1")
    model, pixels = open_model("append-only"), torch.randn(1, 3, 96, 96)
    export_peft(model, tmp_path)
    theirs = stock_with(tmp_path, ["task-2/branch"])(pixel_values=pixels).last_hidden_state
    ours = model.adapted_paths()[-1](model.detector.backbone(pixels))
    torch.testing.assert_close(theirs, ours.hidden, atol=1e-3, rtol=0)


def test_the_class_list_follows_edits(shapes, base, tmp_path):
    learn_two_tasks(shapes, tmp_path / "model", base, "finetune", **STRONG)
    hf_iod.edit(tmp_path / "model", drop="square", rename="star=sun")
    export_peft(open_model(tmp_path / "model"), tmp_path / "out")
    names = json.loads((tmp_path / "out" / "classes.json").read_text())
    assert names == ["disc", None, "triangle", "sun"]


def test_a_model_with_no_lora_says_so(trained, tmp_path):
    with pytest.raises(hf_iod.OptionError, match="append-only model has no LoRA"):
        export_peft(open_model(trained()), tmp_path)
    assert not any(tmp_path.iterdir())
