import shutil
import signal
import sys

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.methods.auto import open_model
from hf_iod.methods.real_ow.objective import RealOwObjective
from hf_iod.training.batches import Sampler
from hf_iod.training.run import Run
from tests.support.bases import SIZE
from tests.support.small_pvt import small_pvt
from tests.support.tools import QUICK, flags, learn, learn_two_tasks, run

KILLED_AT_A_STEP = """
import os, signal, sys
from hf_iod.cli import main
from hf_iod.training.run import Run
steps = iter(range(int(sys.argv[1]), -1, -1))
Run.log = lambda run, values: next(steps) or os.kill(os.getpid(), signal.SIGKILL)
main(sys.argv[2:])
"""


def weights(folder):
    return open_model(folder).history.weights


def count_steps(monkeypatch, fail_at=None):
    steps = []

    def log(run, values):
        steps.append(values)
        if len(steps) == fail_at:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "log", log)
    return steps


@pytest.mark.slow
def test_a_killed_benchmark_resumes_to_the_same_bytes(shapes, base, tmp_path, monkeypatch):
    options = {
        "tasks": "2-2",
        "base": base,
        "image_size": SIZE,
        "method": "real-ow",
        "checkpoint_every": 2,
    }
    options |= QUICK["real-ow"] | {"head_steps": 4, "max_steps": 8}
    command = ["benchmark", shapes, *flags(out=tmp_path / "broken", **options)]
    assert (
        run(sys.executable, "-c", KILLED_AT_A_STEP, 20, *command, check=False).returncode
        == -signal.SIGKILL
    )
    assert {name[:6] for name in weights(tmp_path / "broken" / "model")} == {"task-1"}
    unbroken = hf_iod.benchmark(shapes, out=tmp_path / "whole", **options)
    steps = count_steps(monkeypatch)
    resumed = hf_iod.benchmark(shapes, out=tmp_path / "broken", resume=True, **options)
    assert len(steps) == 4
    assert weights(tmp_path / "broken" / "model") == weights(tmp_path / "whole" / "model")
    assert [task["per_class"] for task in resumed["tasks"]] == [
        task["per_class"] for task in unbroken["tasks"]
    ]


@pytest.mark.parametrize("method", ["append-only", "dual-path", "finetune"])
@pytest.mark.slow
def test_learn_resumes_from_the_middle_of_a_task(shapes, base, tmp_path, monkeypatch, method):
    options = {"max_steps": 6, "checkpoint_every": 2}
    options |= {"adapt": "always"} if method == "append-only" else {"head_steps": 4, "rank": 2}
    whole = count_steps(monkeypatch)
    learn(shapes, tmp_path / "whole", base, method, **options)
    count_steps(monkeypatch, fail_at=len(whole) - 1)
    with pytest.raises(KeyboardInterrupt):
        learn(shapes, tmp_path / "broken", base, method, **options)
    assert not (tmp_path / "broken").exists()
    with pytest.raises(hf_iod.OptionError, match="other data or options"):
        learn(shapes, tmp_path / "broken", base, method, resume=True, seed=1, **options)
    changed = shutil.copytree(shapes, tmp_path / "changed")
    shutil.copy(changed / "train" / "train-0004.jpg", changed / "train" / "train-0000.jpg")
    with pytest.raises(hf_iod.OptionError, match="other data or options"):
        learn(changed, tmp_path / "broken", base, method, resume=True, **options)
    rest = count_steps(monkeypatch)
    learn(shapes, tmp_path / "broken", base, method, resume=True, **options)
    assert rest == whole[-2:]
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_accumulation_follows_the_plain_run(shapes, base, tmp_path, monkeypatch):
    losses = []
    for parts in (1, 3):
        steps = count_steps(monkeypatch)
        learn_two_tasks(
            shapes,
            tmp_path / str(parts),
            base,
            "dual-path",
            batch_size=4,
            head_steps=0,
            gradient_accumulation_steps=parts,
        )
        losses.append([value for step in steps for value in step.values()])
    assert losses[1] == pytest.approx(losses[0], rel=1e-3)


@pytest.mark.parametrize("method", QUICK)
def test_mixed_precision_augmentation_and_a_tracker(shapes, base_of, tmp_path, method):
    options = {"mixed_precision": "bf16", "augment": True, "max_steps": 2, "image_size": 160}
    options |= {"report_to": "tensorboard", "logging_dir": tmp_path / "logs"}
    if method == "append-only":
        options |= {"adapt": "always", "augment": None}
    learn(shapes, tmp_path / "model", base_of("two-stage"), method, **options)
    tensors = open_model(tmp_path / "model").history.tensors()
    assert {tensor.dtype for tensor in tensors.values()} == {torch.float32}
    assert any(t.any() for name, t in tensors.items() if "lora_B" in name or "widen.weight" in name)
    assert (b"/giou" if method == "append-only" else b"/focal") in next(
        (tmp_path / "logs").rglob("events.*")
    ).read_bytes()


def test_a_loss_that_is_not_finite_stops_the_run(shapes, base, tmp_path):
    with pytest.raises(hf_iod.TrainingError, match=r"not finite at step \d+.*focal = nan"):
        learn(shapes, tmp_path / "model", base, "finetune", lr=1e30, head_steps=0)
    assert not (tmp_path / "model").exists()


def test_an_epoch_counts_learning_steps_and_they_meet_every_image(
    shapes, base, tmp_path, monkeypatch
):
    batches, forward = [], RealOwObjective.forward
    monkeypatch.setattr(
        RealOwObjective,
        "forward",
        lambda self, part, step: batches.append(part) or forward(self, part, step),
    )
    options = {"epochs": 1, "max_steps": 0, "batch_size": 1, "head_steps": 0, "learning_steps": 1}
    learn(shapes, tmp_path, base, "real-ow", consolidation_steps=1, **options)
    assert len(batches) == 2 * 49
    assert len({sample for [sample] in batches[::2]}) == 49


@pytest.mark.parametrize("option", ["augment", "flip", "crop", "dropout", "auxiliary_losses"])
def test_a_part_of_the_recipe_changes_training_repeatably(option, tmp_path, monkeypatch):
    base, losses = small_pvt(tmp_path / "pvt", monkeypatch), []
    data = write_shapes(tmp_path / "data", {"train": 4, "test": 1})
    for name, value in (("off", False), ("on", True), ("again", True)):
        losses.append(count_steps(monkeypatch))
        learn(data, tmp_path / name, base, "real-ow", max_steps=2, batch_size=4, **{option: value})
    assert losses[0] != losses[1] == losses[2]


@given(st.lists(st.integers(0, 3), min_size=1, max_size=60), st.integers(1, 9))
def test_an_epoch_has_every_image_and_needs_no_history(shapes, size):
    sampler = Sampler(shapes, size, seed=1)
    batches = [sampler(step) for step in range(2 * sampler.steps_per_epoch)]
    assert {len(batch) for batch in batches} == {size}
    assert {i for batch in batches[sampler.steps_per_epoch :] for i in batch} == set(
        range(len(shapes))
    )
    assert Sampler(shapes, size, seed=1)(len(batches) - 1) == batches[-1]
