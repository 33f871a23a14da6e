import math

import pytest
import torch
from torch import tensor

import hf_iod
from hf_iod.methods.auto import open_model
from hf_iod.methods.real_ow import losses
from hf_iod.methods.real_ow.objectness import Objectness, sums_of
from hf_iod.training.run import Run
from tests.support.small_pvt import small_pvt
from tests.support.tools import learn, learn_two_tasks, pixel_values

pytestmark = pytest.mark.slow

LN2, LN3 = math.log(2), math.log(3)


def cg_nll(features):
    gaussian = Objectness(2, beta=0.1)
    gaussian.mean[:], gaussian.variance[:] = tensor([1.0, 0]), tensor([4, 0.5])
    return gaussian.distance(features)


BY_HAND = {
    "sparsity": (
        lambda x: losses.gated_sparsity(x, tensor([4.0, 4]), 0.01),
        [6, 16],
        10 / 1.1 + 20 / 1.2,
    ),
    # Standardised, at temperature 2, every logit is 1/2 or -1/2, and two have the wrong sign.
    "distillation": (
        lambda x: losses.distillation(x, tensor([[[9.0, 9, 3, 3]]])),
        [[[7, 0, 0, 7]]],
        2 * math.tanh(0.5),
    ),
    "orthogonality": (
        lambda x: losses.layer_orthogonality(x, tensor([[3.0, 0], [1, 0.5]])),
        [1, 2],
        9 + 1 + 1,
    ),
    # The energies are -ln 2, -ln 4 and 5 - ln 2; only the second is within the margin of the first.
    "margin": (
        lambda x: losses.energy_margin(losses.energy(x), tensor([[True, False, False]]), 0.2),
        [[[0, 0], [LN2, LN2], [-5, -5]]],
        (LN2 + 0.2) / 2,
    ),
    "kl": (
        lambda x: losses.gaussian_kl(x[0], x[1], tensor([0.0]), tensor([2.0])),
        [[2], [4]],
        (2 + 2 - 1 - LN2) / 2,
    ),
    "objectness": (cg_nll, [3, 1], (1 + 2) / (1 + 0.1 * math.log(1 + 2**0.5))),
}


@pytest.mark.parametrize("name", BY_HAND)
def test_each_loss_by_hand_and_with_a_gradient(name):
    loss, values, expected = BY_HAND[name]
    x = tensor(values, dtype=torch.float32, requires_grad=True)
    loss(x).backward()
    assert loss(x).item() == pytest.approx(expected, rel=1e-5)
    assert x.grad.abs().sum() > 0


@pytest.mark.parametrize("scale", [0.01, 1, 100])
def test_objectness_is_finite_and_varies_at_256_dimensions(scale):
    draw, gaussian = torch.Generator().manual_seed(0), Objectness(256, beta=0.1)
    for _ in range(100):
        gaussian.update(sums_of(scale * torch.randn(20, 256, generator=draw)))
    near, far = (
        gaussian.log_score(k * scale * torch.randn(50, 256, generator=draw)).exp() for k in (1, 2)
    )
    assert 0 < far.min() < far.max() < near.min() < near.max() < 1


@pytest.mark.parametrize(
    ("per_dimension", "factors"), [(True, [1.0095, 1.0405, 1.0916]), (False, [1, 1, 11.380])]
)
def test_the_cg_nll_factor_follows_the_spread_of_known_objects(per_dimension, factors):
    gaussian = Objectness(256, 0.1, per_dimension)
    for variance, factor in zip([0.1, 0.5, 1.5], factors, strict=True):
        gaussian.variance.fill_(variance)
        assert gaussian.calibration().item() == pytest.approx(factor, abs=1e-3)


def test_the_phases_alternate(shapes, base, tmp_path, monkeypatch):
    steps = []
    monkeypatch.setattr(
        Run, "log", lambda run, values: steps.append({k.split("/")[1] for k in values})
    )
    learn_two_tasks(shapes, tmp_path, base, "real-ow", max_steps=14, head_steps=0)
    learning = {"focal", "l1", "giou", "objectness", "unknown"}
    learning |= {"sparsity", "orthogonality", "distillation"}
    consolidation = {"margin", "kl"}
    assert steps[14:] == [learning] * 2 + [consolidation] * 10 + [learning] * 2


def test_down_projections_are_orthonormal(trained):
    downs = [
        t
        for name, t in open_model(trained("real-ow")).history.tensors().items()
        if "lora_A" in name
    ]
    assert downs
    for down in downs:
        torch.testing.assert_close(down @ down.T, torch.eye(2))


def test_the_other_readings(shapes, base, tmp_path):
    options = {
        "specific_passes": "each",
        "distance": "mahalanobis",
        "placement": "k",
        "objectness_scales_scores": True,
    }
    learn_two_tasks(shapes, tmp_path, base, "real-ow", objectness=False, **options)
    model = open_model(tmp_path)
    output = model(pixel_values(model, shapes))
    assert output.logits.shape[1:] == (2 * 12, 4)
    assert all("k_proj" in name for name in model.history.tensors() if "lora" in name)


def test_from_a_pvt_backbone_alone(shapes, tmp_path, monkeypatch):
    backbone = small_pvt(tmp_path / "pvt", monkeypatch)
    with pytest.raises(hf_iod.ModelError, match="only a backbone"):
        learn(shapes, tmp_path / "model", backbone)
    learn_two_tasks(shapes, tmp_path / "model", backbone, "real-ow", max_steps=2, head_steps=0)
    first, second = (open_model(tmp_path / "model", f"task-{n}").history.tensors() for n in (1, 2))
    changed = {name for name in first if not torch.equal(first[name], second[name])}
    assert any("encoder.layers.0.mlp" in name for name in first)
    assert any(name.startswith("detector.backbone") and "lora_B" in name for name in changed)
    assert not any("transformer" in name for name in changed)
    report = hf_iod.analyze(tmp_path / "model", shapes, out=tmp_path / "out", max_images=2)
    assert "backbone" in next(iter(report["adapter_strengths"]["task-2 general"]))
