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
from hf_iod.data.shapes import write_shapes
from hf_iod.methods.append_only import learning
from hf_iod.methods.append_only.heads import gate, rivals
from hf_iod.methods.append_only.heads.network import QUERIES, Expert
from hf_iod.methods.append_only.pooling import roi_align
from hf_iod.methods.append_only.statistics import TEMPERATURE, ClassStatistics, SharedCovariance
from hf_iod.methods.append_only.training import examples, solver
from hf_iod.methods.append_only.training import linear as linear_training
from hf_iod.methods.append_only.training.calibration import centred_on_best_f1, platt_scaling
from hf_iod.methods.append_only.training.expert_losses import Objects, expert_losses
from hf_iod.methods.append_only.training.summaries import fit_statistics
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
def test_a_lower_threshold_only_adds_detections(experts, shapes, threshold):
    detector = hf_iod.load(experts)
    for path in sorted((shapes / "test").glob("*.jpg"))[:6]:
        everything = [each for each in detector(path, threshold=0) if each["score"] > threshold]
        assert detector(path, threshold=threshold) == everything


def tokens_of_each_pass(folder, pixels):
    model, counts = open_model(folder), []
    for look in model.dinov2_models.values():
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


@pytest.mark.parametrize(("needed", "kind"), [(0, "linear"), (1.01, "expert")])
def test_adapt_auto_trains_one_kind_and_says_why(shapes, base, tmp_path, monkeypatch, needed, kind):
    monkeypatch.setattr(learning, "ENOUGH_RECALL", needed)
    [note, *_] = learn(shapes, tmp_path, base, **EXPERT | {"adapt": "auto"})["notes"]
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
    assert best_scores(model, discs, 0).mean() < 0.3  # the later head takes its own objects
    hf_iod.edit(tmp_path / "model", drop="star")  # a rival, even when it is gone
    model = open_model(tmp_path / "model")
    on_discs, on_stars = (best_scores(model, data, 0).mean() for data in (discs, stars))
    for name in ("TASK_POWER", "CLASS_POWER"):
        monkeypatch.setattr(rivals, name, 0)
    assert on_discs > 0.9 * best_scores(model, discs, 0).mean()
    assert on_stars < 0.3 * best_scores(model, stars, 0).mean()


def test_a_shown_class_takes_its_objects_from_the_bases_classes(base, tmp_path):
    discs = scenes(tmp_path, "disc", train=40, test=10)
    learn(discs, tmp_path / "model", base, keep_base_classes=True)
    model = open_model(tmp_path / "model")
    taken = best_scores(model, discs, [0, 1])
    hf_iod.edit(tmp_path / "model", drop="disc")
    model = open_model(tmp_path / "model")
    assert best_scores(model, discs, [0, 1]).amax(1).mean() > 3 * taken.amax(1).mean()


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
    expert = Expert({"fine": 4, "middle": 4, "coarse": 4}, 16, 2).requires_grad_(True)
    pyramid = expert.first_stage([torch.randn(1, 4, n, n) for n in (9, 5, 3)])
    corners = torch.rand(boxes, 2) * 60
    truth = torch.cat([corners, corners + 0.5 + torch.rand(boxes, 2) * 10], 1)

    def losses(ignored):
        objects = Objects(
            truth, torch.arange(boxes) % 2, torch.tensor(ignored).reshape(-1, 4), torch.ones(boxes)
        )
        return expert_losses(expert, pyramid, [objects], [0])

    sum(losses([]).values()).backward()
    assert all(p.grad.isfinite().all() for p in expert.parameters() if p.grad is not None)
    assert losses([0.0, 0, 80, 80])["class"] < losses([])["class"]  # a crowd is no background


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
