import errno
import json
import os
import shutil
from itertools import count

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForObjectDetection, pipeline

from hf_iod import ModelError
from hf_iod.hub import folder as store
from hf_iod.hub.history import History
from hf_iod.hub.loading import read_history
from hf_iod.methods.auto import model_of, open_model
from hf_iod.options import RunOptions
from hf_iod.training.run import learning_run
from tests.support.tools import FIRST, learn, snapshot


def at_disk_operation(number, action, patch):
    """Run `action` before that one of the calls that change the disk."""
    calls = count()
    for name in ("mkdir", "replace", "fsync", "rmdir", "unlink"):
        real = getattr(os, name)
        patch.setattr(
            os,
            name,
            lambda *a, real=real, **k: (next(calls) == number and action(), real(*a, **k))[1],
        )
    return calls


def start_from(history, tasks, folder):
    if tasks:
        store.save_history(history.until("task-1"), folder)
    return history.until(f"task-{tasks + 1}")


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("tasks", [0, 1])
def test_a_kill_at_any_point_of_a_save_leaves_a_whole_revision(trained, tmp_path, tasks):
    history, seen = read_history(trained()), set()
    for point in count():
        wanted = start_from(history, tasks, folder := tmp_path / str(point))
        if (child := os.fork()) == 0:
            try:
                at_disk_operation(point, lambda: os._exit(9), pytest.MonkeyPatch())
                store.save_history(wanted, folder)
            finally:
                os._exit(0)
        killed = os.waitpid(child, 0)[1]
        whole = len(read_history(folder).weights) if store.holds_model(folder) else 0
        seen.add(whole)
        store.save_history(history, folder)
        assert read_history(folder) == history
        assert whole == 2 or snapshot(folder) == snapshot(trained())  # the next save tidies up
        if not killed:
            break
    assert point > 8
    assert seen == {tasks, tasks + 1}


@pytest.mark.parametrize("tasks", [0, 1])
def test_a_full_disk_leaves_the_folder_as_it_was(trained, tmp_path, tasks):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    history, failures = read_history(trained()), []
    for point in range(25):
        wanted = start_from(history, tasks, folder := tmp_path / str(point))
        before = snapshot(folder)
        try:
            with pytest.MonkeyPatch.context() as patch:
                at_disk_operation(point, full, patch)
                store.save_history(wanted, folder)
            assert read_history(folder) == wanted
        except ModelError as error:
            failures.append(str(error))
            assert (snapshot(folder), folder.exists()) == (before, bool(tasks))
    assert len(failures) > 5
    assert all("No space left" in message for message in failures)


def test_two_runs_cannot_damage_a_folder(shapes, base, trained, tmp_path):
    folder = tmp_path / "model"
    with learning_run(folder, RunOptions()), pytest.raises(ModelError, match="Another run"):
        learn(shapes, folder, base)
    learn(shapes, folder, base, classes="star")
    before = snapshot(folder)
    with pytest.raises(
        ModelError, match="other revisions"
    ):  # as from a machine that shares no lock
        store.save_history(read_history(trained()), folder)
    assert snapshot(folder) == before


@pytest.mark.parametrize("name", ["notes.txt", "README.md", "config.json", "task-1"])
def test_a_folder_that_holds_something_else_is_left_alone(shapes, base, tmp_path, name):
    (tmp_path / name).write_text("{}")
    with pytest.raises(ModelError, match="an hf-iod model"):
        learn(shapes, tmp_path, base)
    assert snapshot(tmp_path) == {name: b"{}"}


def test_a_missing_revision_lists_those_that_exist(model):
    with pytest.raises(ModelError, match="task-1, task-2"):
        AutoModelForObjectDetection.from_pretrained(model, revision="task-3")
    with pytest.raises(ValueError, match="task-1, task-2"):
        pipeline("object-detection", model=str(model), revision="task-3")


def edit_config(folder, **changes):
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


WEIGHTS = "task-1/weights.safetensors"
DAMAGE = {
    "truncated or altered": lambda f: (f / WEIGHTS).write_bytes((f / WEIGHTS).read_bytes()[:-9]),
    "checksum": lambda f: (f / WEIGHTS).write_bytes((f / WEIGHTS).read_bytes()[:-1] + b"!"),
    "incomplete": lambda f: (f / WEIGHTS).unlink(),
    "Upgrade hf-iod": lambda f: edit_config(f, format_version=99),
    "damaged config": lambda f: edit_config(f, tasks="?"),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damage_is_a_clear_error(model, words):
    DAMAGE[words](model)
    with pytest.raises(ModelError, match=words):
        AutoModelForObjectDetection.from_pretrained(model)


def test_a_missing_tensor_is_never_left_random(model):
    history = read_history(model, "task-1")
    tensors = history.tensors()
    del tensors["heads.task1_0.classifier.bias"]
    with pytest.raises(ModelError, match=r"classifier\.bias"):
        model_of(
            History(
                history.manifest, {"task-1/weights.safetensors": safetensors.torch.save(tensors)}
            )
        )


def test_a_changed_base_is_refused(shapes, base_of, tmp_path):
    base = shutil.copytree(base_of("detr"), tmp_path / "base")
    learn(shapes, tmp_path / "model", base, classes=FIRST)
    edit_config(base, decoder_layers=1)
    with pytest.raises(ModelError, match="has changed"):
        open_model(tmp_path / "model")


@pytest.mark.parametrize("method", ["append-only", "dual-path", "real-ow", "finetune"])
def test_only_what_changed_is_stored_again(trained, method):
    first, second = map(read_history(trained(method)).tensors_of, (1, 2))
    # PEFT reads a set from one file, so REAL-OW's fixed down-projections go with each general set.
    shared = [name for name in first.keys() & second.keys() if "lora_A.general" not in name]
    assert not any(torch.equal(first[name], second[name]) for name in shared)
    assert {path.suffix for path in trained(method).rglob("*.*")} == {
        ".json",
        ".md",
        ".py",
        ".safetensors",
    }


def test_save_pretrained_copies_a_revision_with_its_past(model, tmp_path):
    loaded = AutoModelForObjectDetection.from_pretrained(model)
    loaded.save_pretrained(tmp_path / "copy")
    assert snapshot(tmp_path / "copy") == snapshot(model)
    loaded.heads["task1_0"].classifier.bias += 1
    with pytest.raises(ModelError, match="changed outside"):
        loaded.save_pretrained(tmp_path / "edited")
