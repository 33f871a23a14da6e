import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision.ops import roi_align
from transformers import AutoImageProcessor

from hf_iod import ModelError
from hf_iod.data.shapes import write_shapes
from hf_iod.methods.append_only import examples, learning, strangers
from hf_iod.methods.append_only.gaussians import LowRankGaussians
from hf_iod.methods.append_only.pooling import SAMPLES, align
from hf_iod.methods.append_only.solver import solve
from hf_iod.methods.auto import open_model
from hf_iod.methods.losses import to_corners
from tests.support.tools import learn, pixel_values


def test_earlier_outputs_are_bit_identical_whatever_comes_later(
    shapes, base, second_look, tmp_path
):
    settings = {"keep_base_classes": True, "second_look": second_look, "max_steps": 3, "rank": 2}
    for name, adapt in [
        ("disc", "never"),
        ("square", "always"),
        ("triangle", "never"),
        ("star", "always"),
    ]:
        learn(shapes, tmp_path, base, classes=name, adapt=adapt, **settings)
    models = [open_model(tmp_path, f"task-{n}") for n in (1, 2, 3, 4)]
    outputs = [model(pixel_values(model, shapes)) for model in models]
    assert [tuple(o.logits.shape[1:]) for o in outputs] == [(12, 3), (24, 4), (24, 5), (36, 6)]
    for index, earlier in enumerate(outputs):
        _, queries, classes = earlier.logits.shape
        for later in outputs[index + 1 :]:
            assert torch.equal(later.logits[:, :queries, :classes], earlier.logits)
            assert torch.equal(later.pred_boxes[:, :queries], earlier.pred_boxes)
    pixels = pixel_values(models[0], shapes)
    base_pass = models[0].detector.transformer(models[0].detector.backbone(pixels))
    assert torch.equal(outputs[-1].logits[:, :12, :2], base_pass.base_logits)


def test_a_branch_with_no_class_is_run_only_for_unknowns(shapes, base, tmp_path):
    learn(shapes, tmp_path, base, adapt="always", max_steps=2, rank=2)
    model = open_model(tmp_path)
    plain, wider = (model(pixel_values(model, shapes), unknown=flag) for flag in (False, True))
    assert (plain.logits.shape[1], wider.logits.shape[1]) == (12, 24)
    assert torch.equal(wider.logits[:, :12], plain.logits)


@pytest.mark.parametrize(
    ("recall", "gain", "decision"),
    [(0, 2, "that is enough"), (101, 200, "dropped"), (101, -200, "kept")],
)
def test_adapt_auto_says_what_it_decided(
    shapes, base, tmp_path, monkeypatch, recall, gain, decision
):
    monkeypatch.setattr(learning, "ENOUGH_RECALL", recall)
    monkeypatch.setattr(learning, "WORTHWHILE_GAIN", gain)
    monkeypatch.setattr(learning, "TUNING_SHARE", 0.3)
    report = learn(shapes, tmp_path, base, adapt="auto", max_steps=2, rank=2)
    assert decision in report["notes"][-1]
    assert len(open_model(tmp_path).branches) == (decision == "kept")


def test_the_gate_keeps_a_lone_class_from_claiming_strangers(base, second_look, tmp_path):
    discs = write_shapes(
        tmp_path / "discs", {"train": 40, "test": 10}, ["disc"], (128, 128), most=1
    )
    stars = write_shapes(tmp_path / "stars", {"test": 10}, ["square"], (128, 128), most=1)
    claimed = {}
    for look in ("none", second_look):
        learn(discs, tmp_path / look, base, keep_base_classes=True, second_look=look)
        model = open_model(tmp_path / look)
        best = [
            model(pixel_values(model, data, 10)).logits[..., -1].amax(1) for data in (discs, stars)
        ]
        claimed[look] = [(logits > -1).sum().item() for logits in best]
    assert claimed[second_look][0] >= 5
    assert claimed[second_look][1] == 0


@pytest.mark.parametrize(("examples", "lowered"), [(40, True), (2, False)])
def test_a_second_look_tells_a_missed_object_from_an_unknown(
    base, second_look, tmp_path, examples, lowered
):
    sizes = {"train": examples, "test": 10}
    discs = write_shapes(tmp_path / "discs", sizes, ["disc"], (128, 128), most=1)
    squares = write_shapes(tmp_path / "squares", {"test": 10}, ["square"], (128, 128), most=1)
    settings = {"adapt": "always", "max_steps": 2, "rank": 2, "second_look": second_look}
    learn(discs, tmp_path / "model", base, **settings)
    model = open_model(tmp_path / "model")
    model(pixel_values(model, discs))
    assert not model.looks  # only unknowns need it
    model.heads[0].rows.bias -= 100  # every disc is now missed

    def unknown_scores():
        outputs = [model(pixel_values(model, data, 10), unknown=True) for data in (discs, squares)]
        return torch.stack([output.unknown_logits.sigmoid() for output in outputs])

    with_look, model.heads[0].gate = unknown_scores(), None
    without, best = unknown_scores().max(-1, keepdim=True)
    missed, new = (with_look.gather(-1, best) / without).mean((1, 2))
    assert new > 1
    assert (missed < 1) == lowered


@pytest.mark.parametrize(("needed", "has_row"), [(0.2, True), (10, False)])
def test_unlabelled_things_teach_what_is_unknown(
    base, second_look, tmp_path, monkeypatch, needed, has_row
):
    monkeypatch.setattr(learning, "LOW_AP", 101)
    monkeypatch.setattr(strangers, "MIN_STRANGERS", 10)
    monkeypatch.setattr(strangers, "MIN_STRANGERS_AN_IMAGE", needed)
    data = write_shapes(
        tmp_path / "data", {"train": 90, "test": 2}, ["disc", "square"], (128, 128), most=4
    )
    settings = {"adapt": "always", "max_steps": 2, "rank": 2, "second_look": second_look}
    learn(data, tmp_path / "model", base, classes="disc", **settings)
    model = open_model(tmp_path / "model")
    assert bool(model.heads[0].strangers) == has_row
    if has_row:
        model.heads[0].rows.bias -= 100  # every disc is now missed

        def margin():
            best = []
            for name in ("disc", "square"):
                scenes = write_shapes(tmp_path / name, {"test": 10}, [name], (128, 128), 7, most=1)
                output = model(pixel_values(model, scenes, 10), unknown=True)
                best.append(output.unknown_logits.amax(1).mean())
            return best[1] - best[0]

        with_row, model.heads[0].strangers = margin(), None
        assert with_row > margin() + 0.2


def test_a_second_look_that_is_out_of_reach(shapes, base, tmp_path, monkeypatch):
    settings = {"adapt": "always", "max_steps": 2, "rank": 2, "second_look": "no/such-model"}
    with pytest.raises(ModelError, match="no/such-model"):
        learn(shapes, tmp_path, base, **settings)
    monkeypatch.setattr(learning, "DEFAULT_LOOK", "no/such-model")
    assert "No second look" in learn(shapes, tmp_path, base, **settings)["notes"][-1]


def test_stored_gaussians_keep_a_new_class_off_the_old_ones(base, tmp_path, monkeypatch):
    old, new = (
        write_shapes(tmp_path / name, {"train": 30, "test": 10}, [name], (128, 128), most=1)
        for name in ("star", "disc")
    )
    learn(old, tmp_path / "with", base)
    table = learning.build_table
    with monkeypatch.context() as patch:
        patch.setattr(
            learning, "build_table", lambda a, b, c, earlier, *rest: table(a, b, c, [], *rest)
        )
        learn(new, tmp_path / "without", base, from_=tmp_path / "with")
    learn(new, tmp_path / "with", base)
    models = [open_model(tmp_path / name) for name in ("with", "without")]
    kept_off, unchecked = (
        m(pixel_values(m, old, 10)).logits[..., 1].amax(1).mean() for m in models
    )
    assert kept_off < unchecked - 1


def test_images_of_several_sizes_share_a_batch(trained, shapes):
    model, processor = open_model(trained()), AutoImageProcessor.from_pretrained(trained())
    image = Image.open(shapes / "test" / "test-0000.jpg")
    images = [image, image.crop((0, 0, 128, 70))]
    together = model(**processor(images, return_tensors="pt"))
    assert torch.equal(
        together.logits[1], model(**processor(images[1], return_tensors="pt")).logits[0]
    )


@given(st.integers(0, 10**6))
def test_pooling_is_roi_align(seed):
    draw = torch.Generator().manual_seed(seed)
    features, boxes = (
        torch.randn(2, 3, 7, 9, generator=draw),
        torch.rand(2, 5, 4, generator=draw) * 0.3 + 0.3,
    )
    cells = list(to_corners(boxes) * torch.tensor([9, 7, 9, 7]))
    expected = roi_align(features, cells, 3, sampling_ratio=SAMPLES, aligned=True)
    torch.testing.assert_close(
        align(features, boxes, 3).flatten(0, 1), expected.flatten(2).mT, atol=1e-4, rtol=0
    )


@given(st.integers(0, 10**6), st.sampled_from([0.1, 1.0]))
def test_the_solver_finds_what_scikit_learn_finds(seed, spread):
    draw = torch.Generator().manual_seed(seed)
    features, weights = torch.randn(200, 12, generator=draw), torch.rand(2, 200, generator=draw) * 3
    wanted = (features[:, :2].T + torch.randn(2, 200, generator=draw) > 1).float()
    rows, bias = solve(features, wanted, weights, torch.full((2, 12), spread))
    for k in range(2):
        oracle = LogisticRegression(C=spread**2, tol=1e-8).fit(
            features.double(), wanted[k], weights[k]
        )
        assert [*rows[k], bias[k]] == pytest.approx(
            [*oracle.coef_[0], *oracle.intercept_], abs=2e-3
        )


def test_the_capped_sample_keeps_hard_negatives_and_the_total_weight():
    draw, count = torch.Generator().manual_seed(0), 20_000
    hardness, none = (
        torch.where(torch.arange(count) < 50, 10, 0.1),
        torch.full((count,), examples.NONE),
    )
    index = torch.arange(count)
    everything = examples.Examples(
        index, index, none, none, hardness, hardness / torch.rand(count, generator=draw)
    )
    kept = examples._reweighted(examples._strongest(everything, [1000]), [1000])
    assert len(kept.image) == 1000
    assert kept.weight[kept.image < 50].tolist() == [1] * 50
    assert kept.weight.sum() == pytest.approx(count, rel=0.1)


def test_a_gaussian_gives_back_its_class():
    draw = torch.Generator().manual_seed(0)
    points = torch.randn(900, 3, generator=draw) @ torch.randn(3, 40, generator=draw) + 5
    points += 0.1 * torch.randn(900, 40, generator=draw)
    gaussians = LowRankGaussians(1, 40)
    gaussians.fit(0, points, 900)
    samples = gaussians.sample(4000, draw).flatten(0, 2)
    torch.testing.assert_close(samples.mean(0), points.mean(0))
    torch.testing.assert_close(samples.T.cov(), points.T.cov(), atol=0.15, rtol=0.1)
    assert gaussians.distances(points).max() < 3 < gaussians.distances(points + 1).min()
