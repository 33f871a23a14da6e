import json
import os
import socket
import sys

import pytest
import torch

import hf_iod
from hf_iod.methods import METHODS
from hf_iod.methods.auto import open_model
from tests.support.bases import SIZE
from tests.support.tools import QUICK, ROOT, run

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def runs(base_of):
    common = {"tasks": "2-2", "image_size": SIZE, "batch_size": 3, "base": str(base_of("detr"))}
    runs = {m: common | QUICK[m] | {"method": m, "max_steps": 4} for m in METHODS}
    runs["append-only"] |= {"adapt": "always", "precision": "float32"}  # Muon magnifies rounding
    runs["linear"] = runs["append-only"] | {"adapt": "never"}
    runs["two-stage"] = runs["dual-path"] | {"base": str(base_of("two-stage"))}
    return runs


@pytest.fixture(scope="module")
def launched(runs, shapes, tmp_path_factory):
    out = tmp_path_factory.mktemp("launched")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launcher = [
        sys.executable,
        "-m",
        "accelerate.commands.launch",
        "--multi_gpu",
        "--num_processes",
        2,
    ]
    launcher += ["--main_process_ip", "127.0.0.1", "--main_process_port", port]
    env = os.environ | {
        "ACCELERATE_USE_CPU": "true",
        "GLOO_SOCKET_IFNAME": "lo",
        "CUDA_VISIBLE_DEVICES": "",
    }
    run(*launcher, ROOT / "tests/support/ranks.py", shapes, out, json.dumps(runs), env=env)
    return out


def test_a_slow_process_is_waited_for_beyond_the_launchers_timeout(launched):
    for rank in (0, 1):
        assert json.loads((launched / f"slow-{rank}.json").read_text()) == [[0, 1], 2]


def test_two_processes_predict_what_one_does(launched, shapes):
    alone = hf_iod.predict(launched / "linear" / "model", shapes / "test", threshold=0.1)
    shared = json.loads((launched / "predicted-0.json").read_text())
    assert [each["image"] for each in shared] == [each["image"] for each in alone]
    one, two = ([d["score"] for r in each for d in r["detections"]] for each in (alone, shared))
    assert one
    assert two == pytest.approx(one, abs=1e-3)


@pytest.mark.parametrize("name", [*METHODS, "linear", "two-stage"])
def test_two_processes_learn_what_one_does(name, runs, launched, shapes, tmp_path):
    first, second = (torch.load(launched / f"{name}-{rank}.pt") for rank in (0, 1))
    assert first["processes"] == second["processes"] == 2
    assert all(torch.equal(tensor, second["state"][key]) for key, tensor in first["state"].items())
    assert max(first["passes"], second["passes"]) < 0.7 * (49 + 13)  # the backbone's work is shared

    alone = hf_iod.benchmark(shapes, out=tmp_path, **runs[name])
    together = json.loads((launched / name / "results.json").read_text())
    for one, two in zip(alone["tasks"], together["tasks"], strict=True):
        assert two["per_class"] == pytest.approx(one["per_class"], abs=0.5)
    expected = open_model(tmp_path / "model").history.tensors()
    statistics = [
        key
        for key in expected
        if key.endswith((".count", ".mean", ".variance", ".factor", ".seen", "roi_mixer.weight"))
    ]
    assert statistics or name == "finetune"
    for key in statistics:
        torch.testing.assert_close(first["state"][key], expected[key], atol=2e-3, rtol=0, msg=key)
