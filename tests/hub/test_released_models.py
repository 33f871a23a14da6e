"""Models saved by earlier releases must open whole. Never rewrite tests/released: add to it."""

import pytest
import safetensors.torch
import torch
from transformers import AutoModelForObjectDetection

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.hub.history import FORMAT_VERSION
from hf_iod.methods import METHODS
from tests.support.tools import QUICK, ROOT

RELEASED = ROOT / "tests" / "released"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("method", METHODS)
def test_a_released_model_gives_its_outputs_and_goes_on_learning(
    version, method, monkeypatch, tmp_path
):
    monkeypatch.chdir(RELEASED / f"format-{version}")  # their bases are pinned by relative paths
    expected = safetensors.torch.load_file("outputs.safetensors")
    for revision in ("task-1", "task-2"):
        output = AutoModelForObjectDetection.from_pretrained(method, revision=revision)(
            expected["pixels"]
        )
        for key in ("logits", "pred_boxes"):
            torch.testing.assert_close(
                output[key], expected[f"{method} {revision} {key}"], atol=2e-3, rtol=1e-3
            )
    data = write_shapes(
        tmp_path / "data", {"train": 8, "test": 2}, ["disc", "star"], (96, 96), most=1
    )
    assert (
        hf_iod.learn(data, tmp_path / "model", from_=method, **QUICK[method])["revision"]
        == "task-3"
    )
