import math

import pytest
import torch

from hf_iod.methods.auto import open_model
from hf_iod.methods.dual_path.replay import ClassGaussians, Moments, replay_loss
from hf_iod.training.adapted_path import AdaptedPath
from hf_iod.training.run import plain_run
from tests.support.tools import FIRST, SECOND, learn


def test_gaussians_come_from_the_most_confident_features():
    gaussians = ClassGaussians(2, 8)
    moments, features = Moments(gaussians), torch.eye(8)[:3] * 2
    moments.add(features, torch.tensor([[5.0, 0], [-9, -8], [4, 1]]), object_count=2)
    moments.store(plain_run())
    assert gaussians.count.tolist() == [2, 0]
    assert gaussians.mean[0].tolist() == [1, 0, 1, 0, 0, 0, 0, 0]
    assert gaussians.factor[0].diagonal().min() > 0.1  # two features in eight dimensions, shrunk


def test_the_replay_loss_by_hand():
    gaussians = ClassGaussians(3, 3)
    gaussians.count[:2], gaussians.mean[:] = 1, torch.diag(torch.tensor([0, math.log(3), -50]))
    loss = replay_loss(torch.nn.Identity(), [gaussians], 4, torch.Generator())
    assert loss.item() == pytest.approx((math.log(2) + math.log(4 / 3)) / 2)


def test_replay_is_what_keeps_the_old_classes_on_two_stages(shapes, base_of, tmp_path):
    base, schedule = base_of("two-stage"), {"batch_size": 8, "head_lr": 0.05, "max_steps": 40}
    first = learn(shapes, tmp_path / "first", base, "dual-path", classes=FIRST, **schedule)[
        "metrics"
    ]
    assert set(open_model(tmp_path / "first").gaussians) == {"first", "second"}
    after = {
        replay: learn(
            shapes,
            tmp_path / replay,
            base,
            "dual-path",
            from_=tmp_path / "first",
            classes=SECOND,
            replay=replay,
            **schedule,
        )["metrics"]
        for replay in ("both", "none")
    }
    assert after["both"]["map50_current"] > 40
    assert after["both"]["map50_previous"] > max(
        first["map50"] - 25, after["none"]["map50_previous"] + 10
    )


def test_cached_frozen_boxes_teach_what_a_second_pass_does(shapes, base, tmp_path, monkeypatch):
    learn(shapes, tmp_path / "cached", base, "dual-path", max_steps=4)
    monkeypatch.setattr(AdaptedPath, "independent_guide", None)
    learn(shapes, tmp_path / "computed", base, "dual-path", max_steps=4)
    cached, computed = (open_model(tmp_path / n).history.tensors() for n in ("cached", "computed"))
    torch.testing.assert_close(cached, computed, atol=1e-3, rtol=0)


def test_without_lora_only_heads_are_stored(shapes, base, tmp_path):
    learn(shapes, tmp_path, base, "dual-path", lora=False)
    assert {name.split(".")[0] for name in open_model(tmp_path).history.tensors()} == {
        "head",
        "gaussians",
        "scenes",
    }
