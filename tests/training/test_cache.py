import shutil
import sys
from pathlib import Path

import pytest
import torch
from huggingface_hub import constants

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.learning.tasks import TaskRunner
from hf_iod.methods.auto import open_model
from hf_iod.scratch import ScratchFolder
from hf_iod.training.cache import TensorCache, pack_maps, unpack_maps
from tests.support.tools import learn, run


def tensors(folder):
    return open_model(folder).history.weights


def test_the_limit_holds_and_a_damaged_entry_is_a_miss(tmp_path):
    cache = TensorCache(tmp_path, 10_000)
    for key in "abcd":
        cache.put(key, {"x": torch.ones(1000)})
    assert sum(path.stat().st_size for path in tmp_path.glob("*.safetensors")) <= 10_000
    assert [cache.get(key) is not None for key in "abcd"] == [True, True, False, False]
    (tmp_path / "a.safetensors").write_bytes(b"cut")
    assert cache.get("a") is None
    content = (tmp_path / "b.safetensors").read_bytes()
    (tmp_path / "b.safetensors").write_bytes(content[:-2000] + bytes(2000))
    assert cache.get("b") is None


def test_a_task_evicts_only_what_earlier_tasks_of_its_run_left_unread(tmp_path):
    TensorCache(tmp_path, 20_000).put("of another run", entry := {"x": torch.ones(1000)})
    cache = TensorCache(tmp_path, 20_000)
    for key in "abc":
        cache.put(key, entry)
    cache.start_task()
    assert cache.get("b")
    for key in "defg":
        cache.put(key, entry)
    assert {path.stem for path in tmp_path.glob("*.safetensors")} == {"of another run", *"bde"}


def test_a_later_task_is_cached_though_an_earlier_one_filled_the_cache(base, tmp_path, monkeypatch):
    data = write_shapes(tmp_path / "data", {"train": 24, "test": 2}, ["disc", "star"], most=1)
    kept, cache, run_task = [], tmp_path / "cache", TaskRunner.run_task

    def listing(*args):
        run_task(*args)
        kept.append(set(cache.glob("*.safetensors")))

    monkeypatch.setattr(TaskRunner, "run_task", listing)
    small = {"cache_dir": cache, "cache_gb": 2e-4, "image_size": 96, "adapt": "never"}
    hf_iod.benchmark(data, tasks="1-1", out=tmp_path / "out", base=base, **small)
    assert kept[0] - kept[1]
    assert kept[1] - kept[0]


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_half_precision_neither_overflows_nor_underflows(scale):
    maps = [torch.rand(4, 3, 5) * scale, torch.rand(2, 1, 2) * scale]
    torch.testing.assert_close(unpack_maps(pack_maps(maps), 2, "cpu"), maps, rtol=1e-3, atol=0)


@pytest.mark.slow
def test_a_kept_cache_never_serves_another_image_size_or_base(shapes, base_of, tmp_path):
    data, kept = shutil.copytree(shapes, tmp_path / "data"), {"cache_dir": tmp_path / "cache"}
    learn(data, tmp_path / "warm", base_of("detr"), **kept)
    shutil.copy(data / "train" / "train-0001.jpg", data / "train" / "train-0000.jpg")
    for name, (kind, size) in {
        "image": ("detr", 96),
        "size": ("detr", 64),
        "base": ("deformable", 96),
    }.items():
        learn(data, tmp_path / name, base_of(kind), image_size=size, **kept)
        learn(data, tmp_path / f"{name}-uncached", base_of(kind), image_size=size, cache_gb=0)
        assert (
            tensors(tmp_path / name)
            == tensors(tmp_path / f"{name}-uncached")
            != tensors(tmp_path / "warm")
        )


def test_features_are_cleaned_up_also_those_of_a_killed_run(shapes, base, tmp_path):
    home = Path(constants.HF_ASSETS_CACHE, "hf-iod")
    (home / "killed" / "features").mkdir(parents=True)
    (home / "killed" / "features" / "a.safetensors").touch()
    learn(shapes, tmp_path, base)
    assert list(home.rglob("*.safetensors")) == []


KILLED = """
import os, pathlib, sys, hf_iod_command
from hf_iod.scratch import ScratchFolder
(kept := ScratchFolder(pathlib.Path(sys.argv[1]))).path.joinpath("photo.jpg").touch()
os._exit(0)
"""


def test_a_killed_runs_temporary_folder_is_cleared_and_a_live_one_is_not(tmp_path):
    live = ScratchFolder(tmp_path)
    run(sys.executable, "-c", KILLED, tmp_path)
    assert len(list(tmp_path.glob("*/"))) == 2
    ScratchFolder(tmp_path).close()
    assert list(tmp_path.glob("*/")) == [live.path]
    live.close()
    assert not list(tmp_path.iterdir())
