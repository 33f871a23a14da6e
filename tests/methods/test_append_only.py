import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.linear_model import LogisticRegression
from torchvision import ops
from transformers import AutoImageProcessor

import hf_iod
from hf_iod import ModelError, OptionError
from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.data.records import Box, Sample
from hf_iod.data.shapes import write_shapes
from hf_iod.methods.append_only import (
    arbitration,
    examples,
    expert_training,
    gate,
    learning,
    linear_training,
    solver,
)
from hf_iod.methods.append_only.calibration import centred_on_best_f1, platt_scaling
from hf_iod.methods.append_only.class_summaries import fit_statistics
from hf_iod.methods.append_only.configuration import AppendOnlyOptions
from hf_iod.methods.append_only.expert import FIRST_BLOCK, QUERIES, Expert
from hf_iod.methods.append_only.expert_losses import Objects, expert_losses
from hf_iod.methods.append_only.expert_training import Schedule
from hf_iod.methods.append_only.pooling import roi_align
from hf_iod.methods.append_only.statistics import TEMPERATURE, ClassStatistics, SharedCovariance
from hf_iod.methods.append_only.windows import draw_window
from hf_iod.methods.auto import open_model
from tests.support.tools import EXPERT, learn, pixel_values


def scenes(folder, name, **images):
    return write_shapes(folder / name, images, [name], (128, 128), most=1)


def best_scores(model, data, column):
    output = model(pixel_values(model, data, 10))
    return (output.logits.sigmoid() * output.score_weights)[..., column].amax(1)


def test_earlier_outputs_are_bit_identical_whatever_comes_later(
    shapes, base, second_look, tmp_path
):
    settings = EXPERT | {"keep_base_classes": True, "second_look": second_look}
    for name, adapt in {
        "disc": "never",
        "square": "always",
        "triangle": "never",
        "star": "always",
    }.items():
        learn(shapes, tmp_path, base, classes=name, **settings | {"adapt": adapt})
    models = [open_model(tmp_path, f"task-{n}") for n in (1, 2, 3, 4)]
    outputs = [model(pixel_values(model, shapes)) for model in models]
    sizes = [(12, 3), (12 + QUERIES, 4), (12 + QUERIES, 5), (12 + 2 * QUERIES, 6)]
    assert [tuple(output.logits.shape[1:]) for output in outputs] == sizes
    for index, earlier in enumerate(outputs):
        _, queries, classes = earlier.logits.shape
        for later in outputs[index + 1 :]:
            assert torch.equal(later.logits[:, :queries, :classes], earlier.logits)
            assert torch.equal(later.pred_boxes[:, :queries], earlier.pred_boxes)
    pixels = pixel_values(models[0], shapes)
    base_pass = models[0].detector.transformer(models[0].detector.backbone(pixels))
    assert torch.equal(outputs[-1].logits[:, :12, :2], base_pass.base_logits)


def test_an_expert_flags_unknowns_and_only_then_runs_the_base(experts, shapes):
    model = open_model(experts, "task-1")
    plain, wider = (model(pixel_values(model, shapes), unknown=flag) for flag in (False, True))
    assert (plain.logits.shape[1], wider.logits.shape[1]) == (QUERIES, QUERIES + 12)
    assert torch.equal(wider.logits[:, :QUERIES], plain.logits)
    scores = hf_iod.evaluate(experts, shapes, revision="task-1", unknown=True)
    assert scores["map50"] > 80
    assert scores["u_recall"] > 50
    assert scores["unknown_ap"] > 15


@pytest.mark.parametrize("threshold", [0.1, 0.3, 0.5, 0.999])
def test_an_expert_skips_weak_proposals_and_changes_no_detection(experts, shapes, threshold):
    detector, queries = hf_iod.load(experts), []
    for head in detector.model.heads.values():
        head.expert.register_forward_hook(lambda _, __, out: queries.append(out[0].shape[1]))
    for path in sorted((shapes / "test").glob("*.jpg"))[:6]:
        everything = [each for each in detector(path, threshold=0) if each["score"] > threshold]
        assert detector(path, threshold=threshold) == everything
    assert set(queries) == {FIRST_BLOCK, QUERIES}


def tokens_of_each_pass(folder, pixels):
    model, counts = open_model(folder), []
    for look in model.second_looks.values():
        look.register_forward_hook(lambda _, __, output: counts.append(output[0].shape[1] - 1))
    model(pixels)
    return counts


@pytest.mark.parametrize(
    ("strides", "tokens"), [((None, None), [4 * 6]), ((16, None), [6 * 9]), ((16, 48), [6 * 9, 6])]
)
def test_a_task_takes_the_token_stride_of_the_earlier_ones(
    strides, tokens, shapes, base, second_look, tmp_path
):
    settings = EXPERT | {"second_look": second_look, "max_steps": 1}
    for name, stride in zip(("disc", "star"), strides, strict=True):
        learn(shapes, tmp_path, base, classes=name, token_stride=stride, **settings)
    assert tokens_of_each_pass(tmp_path, torch.zeros(1, 3, 96, 144)) == tokens
    with pytest.raises(OptionError, match="--token-stride"):
        learn(shapes, tmp_path, base, update="disc", token_stride=32, **settings)


@pytest.mark.parametrize(("steps", "sides"), [(12, {96}), (24, {80, 96})])
def test_an_expert_that_sees_its_images_often_trains_at_a_second_scale(
    steps, sides, base, tmp_path, monkeypatch
):
    seen, draw = [], expert_training.draw_window
    monkeypatch.setattr(
        expert_training, "draw_window", lambda *args: seen.append(args[1][0]) or draw(*args)
    )
    data, settings = scenes(tmp_path, "star", train=6, test=1), EXPERT | {"max_steps": steps}
    learn(data, tmp_path / "model", base, image_size=96, **settings)
    assert set(seen) == sides
    assert seen[-2:] == [96, 96]


@pytest.mark.parametrize(("needed", "kind"), [(0, "linear"), (1.01, "expert")])
def test_adapt_auto_trains_one_kind_and_says_why(shapes, base, tmp_path, monkeypatch, needed, kind):
    monkeypatch.setattr(learning, "ENOUGH_RECALL", needed)
    [note] = learn(shapes, tmp_path, base, **EXPERT | {"adapt": "auto"})["notes"]
    assert ("an expert" in note) == (kind == "expert")
    assert [head.record.kind for head in open_model(tmp_path).heads.values()] == [kind]


@pytest.mark.parametrize("schedule", [{}, EXPERT | {"max_steps": 25}], ids=["linear", "expert"])
def test_class_statistics_keep_a_class_off_another_tasks_objects(
    base, tmp_path, monkeypatch, schedule
):
    stars, discs = (scenes(tmp_path, name, train=24, test=10) for name in ("star", "disc"))
    for data in (stars, discs):
        learn(data, tmp_path / "model", base, **schedule)
    model = open_model(tmp_path / "model")
    on_discs, on_stars = (best_scores(model, data, 1).mean() for data in (discs, stars))
    for name in ("TASK_POWER", "CLASS_POWER"):
        monkeypatch.setattr(arbitration, name, 0)
    assert on_discs > 0.9 * best_scores(model, discs, 1).mean()
    assert on_stars < 0.3 * best_scores(model, stars, 1).mean()


def test_the_gate_keeps_a_lone_class_from_claiming_other_objects(base, second_look, tmp_path):
    discs, others = scenes(tmp_path, "disc", train=40, test=10), scenes(tmp_path, "square", test=10)
    own, foreign = {}, {}
    for look in ("none", second_look):
        learn(discs, tmp_path / look, base, keep_base_classes=True, second_look=look)
        model = open_model(tmp_path / look)
        own[look], foreign[look] = (best_scores(model, data, -1).mean() for data in (discs, others))
        assert (best_scores(model, discs, [0, 1]) < 0.5).all()  # the base's classes yield
    assert own[second_look] > 0.7
    assert foreign[second_look] < foreign["none"] / 2


def test_an_expert_keeps_its_scores_only_for_what_is_like_its_classes(experts, shapes):
    model = open_model(experts, "task-1")
    [head], pixels = model.heads.values(), pixel_values(model, shapes)
    assert head.record.min_similarity == gate.MIN_DOMAIN_SIMILARITY

    def share_of_scores_kept():
        checked = model(pixels)
        head.record.min_similarity, least = None, head.record.min_similarity
        unchecked, head.record.min_similarity = model(pixels), least
        assert torch.equal(checked.logits, unchecked.logits)
        shown = unchecked.logits.sigmoid() * unchecked.score_weights > 0.5
        return (checked.score_weights / unchecked.score_weights)[shown]

    assert share_of_scores_kept().min() > 0.95
    model.statistics[head.record.statistics]["dinov2"].mean.zero_()  # now nothing is like them
    assert share_of_scores_kept().max() < 0.05


def on_the_left(boxes):
    """The similarity to one class, whose examples lie on the left half of the picture."""
    return (boxes[:, 2:3] <= 0.5).float()


BY_CROPS = gate.Verifier(on_the_left, None, (640, 640))


def test_an_experts_every_box_is_verified_and_only_large_contested_ones_by_their_crops():
    boxes = torch.tensor(
        [[0, 0, 0.05, 0.05], [0.6, 0, 0.65, 0.05], [0, 0.2, 0.3, 0.5], [0, 0.6, 0.3, 0.9]]
    )
    base = gate.BaseQueries(boxes[[0, 2]], torch.ones(2), torch.ones(2, 1))
    verify = gate.Verifier(lambda crops: 0 * crops[:, :1], on_the_left, (640, 640))
    gate.apply(verify, boxes, torch.full((4, 1), 3.0), weights := torch.ones(4, 1), [base])
    assert weights[:, 0].tolist() == pytest.approx([1, 0, 0, 1], abs=0.06)
    assert base.weights[:, 0].tolist() == pytest.approx([0, 1], abs=0.01)


def test_the_gate_checks_every_box_however_many():
    left = torch.arange(100)[:, None] / 100
    boxes, weights = torch.cat([left, 0 * left, left + 0.01, 0 * left + 1], 1), torch.ones(100, 1)
    gate.apply(BY_CROPS, boxes, torch.linspace(5, 2, 100)[:, None], weights, [])
    assert (weights[:49] > 0.99).all()
    assert (weights[51:] < 0.01).all()


def test_the_base_gives_up_a_verified_object_and_its_parts_but_not_around_it():
    own = torch.tensor([[0.1, 0.1, 0.5, 0.9]])
    same, part, around = [0.1, 0.1, 0.48, 0.9], [0.2, 0.2, 0.3, 0.3], [0, 0, 1, 1]
    base = gate.BaseQueries(torch.tensor([same, part, around]), torch.ones(3), torch.ones(3, 1))
    logits, weights = torch.tensor([[0.3]]).logit(), torch.ones(1, 1)
    gate.apply(BY_CROPS, own, logits, weights, [base])
    assert logits.sigmoid() * weights > 0.9  # it takes over the base's score
    assert base.weights[:, 0].tolist() == pytest.approx([0, 0, 1], abs=0.01)


def test_a_second_look_that_is_out_of_reach(shapes, base, tmp_path, monkeypatch):
    settings = EXPERT | {"second_look": "no/such-model"}
    with pytest.raises(ModelError, match="no/such-model"):
        learn(shapes, tmp_path, base, **settings)
    monkeypatch.setattr(learning, "DEFAULT_SECOND_LOOK", "no/such-model")
    assert "could not be loaded" in learn(shapes, tmp_path, base, **settings)["notes"][0]


@pytest.mark.parametrize("boxes", [0, 1, 400])
def test_the_losses_are_finite_with_no_object_or_a_crowd(boxes):
    torch.manual_seed(0)
    expert = Expert([4, 4, 4], [8, 16, 32], 2).requires_grad_(True)
    pyramid = expert.first_stage([torch.randn(1, 4, n, n) for n in (9, 5, 3)])
    corners = torch.rand(boxes, 2) * 60
    truth = torch.cat([corners, corners + 0.5 + torch.rand(boxes, 2) * 10], 1)

    def losses(ignored):
        objects = Objects(truth, torch.arange(boxes) % 2, torch.tensor(ignored).reshape(-1, 4))
        return expert_losses(expert, pyramid, 0, objects, torch.Generator().manual_seed(0))

    sum(losses([]).values()).backward()
    assert all(p.grad.isfinite().all() for p in expert.parameters() if p.grad is not None)
    assert losses([0.0, 0, 80, 80])["class"] < losses([])["class"]  # a crowd is no background


@given(st.integers(0, 10**6), st.integers(32, 1400), st.integers(32, 1400))
def test_a_window_lies_in_the_image_and_holds_its_object(seed, width, height):
    random = np.random.default_rng(seed)
    (x0, x1), (y0, y1) = np.sort(random.random((2, 2))) * [[width], [height]]
    sample = Sample(None, (width, height), (Box("a", x0, y0, x1 - x0, y1 - y0),))
    window = draw_window(sample, (width, height), 32, {"a": 3}, {"a": 1}, random)
    left, top, right, bottom = window.xyxy
    assert (left % 32, top % 32) == (0, 0)
    assert 0 <= left < right <= width and 0 <= top < bottom <= height
    assert window.objects.labels.tolist() == [3]
    expected = [x0 - left, y0 - top, x1 - left, y1 - top]
    assert window.objects.boxes[0].tolist() == pytest.approx(expected, abs=0.01)


def test_the_schedule_grows_with_the_data():
    schedules = [Schedule.of(n, AppendOnlyOptions(), 1, 1) for n in (10, 400, 100_000)]
    windows = [s.steps * s.batch_size * s.windows_per_image for s in schedules]
    assert windows[0] < windows[1] < 8 * 100_000 <= windows[2]


@given(st.integers(0, 10**6))
def test_two_tasks_statistics_give_the_discriminant_of_all_their_examples(seed):
    torch.manual_seed(seed)
    mixing, labels = torch.randn(12, 12), torch.arange(40) % 2
    groups, residuals = [ClassStatistics(2, 12), ClassStatistics(2, 12)], []
    for group in groups:
        points = torch.randn(40, 12) @ mixing + 3 * torch.randn(2, 12)[labels]
        fit_statistics(group, points, labels)
        residuals.append(points - group.mean[labels])
    covariance = torch.cat(residuals).T.cov(correction=0)
    shrunk = covariance + covariance.trace() / 12 * torch.eye(12)
    means = torch.cat([group.mean for group in groups])
    for order in (groups, groups[::-1]):
        weights = SharedCovariance(order).discriminant(means)[:, :-1] * TEMPERATURE
        torch.testing.assert_close(weights, means @ shrunk.inverse(), atol=1e-3, rtol=1e-2)


@given(st.integers(0, 10**6), st.floats(0.5, 2), st.floats(-3, 3))
def test_calibration_puts_the_best_f1_at_one_half(seed, slope, shift):
    draw = torch.Generator().manual_seed(seed)
    truth = torch.randn(6000, generator=draw) * 2.5 - 3
    hits, logits = torch.bernoulli(truth.sigmoid(), generator=draw), (truth - shift) / slope
    ones, objects = torch.ones(6000), int(1.3 * hits.sum())
    fitted = centred_on_best_f1(platt_scaling(logits, hits, ones)[0], logits, hits, ones, objects)
    calibrated = fitted.slope * logits + fitted.shift

    def f1(threshold):
        return 2 * hits[calibrated > threshold].sum() / ((calibrated > threshold).sum() + objects)

    assert f1(0) > max(map(f1, torch.linspace(-3, 3, 61))) - 0.015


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
    cells = list(cxcywh_to_xyxy(boxes) * torch.tensor([9, 7, 9, 7]))
    expected = ops.roi_align(features, cells, 3, sampling_ratio=4, aligned=True)
    torch.testing.assert_close(
        roi_align(features, boxes, 3).flatten(0, 1), expected.flatten(2).mT, atol=1e-4, rtol=0
    )


@given(st.integers(0, 10**6), st.sampled_from([0.1, 1.0]))
def test_the_solver_finds_what_scikit_learn_finds(seed, spread):
    draw = torch.Generator().manual_seed(seed)
    features, weights = torch.randn(200, 12, generator=draw), torch.rand(2, 200, generator=draw) * 3
    wanted = (features[:, :2].T + torch.randn(2, 200, generator=draw) > 1).float()
    rows, bias = solver.solve(features, wanted, weights, torch.full((2, 12), spread))
    for k in range(2):
        oracle = LogisticRegression(C=spread**2, tol=1e-8).fit(
            features.double(), wanted[k], weights[k]
        )
        assert [*rows[k], bias[k]] == pytest.approx(
            [*oracle.coef_[0], *oracle.intercept_], abs=2e-3
        )


def test_many_classes_are_solved_on_samples_and_as_well(monkeypatch):
    draw, classes = torch.Generator().manual_seed(0), 40
    labels = torch.randint(-classes, classes, (6000,), generator=draw).clamp(min=-1)
    means = torch.randn(classes + 1, 24, generator=draw)
    features = means[labels] + torch.randn(6000, 24, generator=draw)
    ones, is_held_out = torch.ones(4000), torch.arange(6000) >= 4000
    chosen = examples.Examples(ones, ones, labels[:4000], labels[:4000], ones, ones)
    design = linear_training.Design(features[:4000], ones, chosen, torch.arange(classes), 12)
    targets, sizes = (labels[is_held_out, None] == design.classes).float(), []

    def held_out_loss():
        [(weight, bias)] = linear_training._solve(design, [linear_training.Prior(0.5, 0.5)], 1)
        logits = features[is_held_out] @ weight.T + bias
        return torch.nn.functional.binary_cross_entropy_with_logits(logits, targets)

    whole, solve = held_out_loss(), solver.solve
    monkeypatch.setattr(linear_training, "_PROBLEMS_AT_ONCE", 5)
    monkeypatch.setattr(solver, "solve", lambda x, *rest: sizes.append(len(x)) or solve(x, *rest))
    assert held_out_loss() < 1.1 * whole
    assert max(sizes) < 4000 / 4


def test_the_capped_sample_keeps_hard_negatives_and_the_total_weight():
    draw, count = torch.Generator().manual_seed(0), 20_000
    hardness, none = (
        torch.where(torch.arange(count) < 50, 10, 0.1),
        torch.full((count,), examples.BACKGROUND),
    )
    index = torch.arange(count)
    everything = examples.Examples(
        index, index, none, none, hardness, hardness / torch.rand(count, generator=draw)
    )
    kept = examples._reweighted(examples._highest_priority(everything, [1000]), [1000])
    assert len(kept.image) == 1000
    assert kept.weight[kept.image < 50].tolist() == [1] * 50
    assert kept.weight.sum() == pytest.approx(count, rel=0.1)
