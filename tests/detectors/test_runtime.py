"""The CPU runtime against plain PyTorch."""

import sys
from pathlib import Path

import pytest
import torch
import transformers as tf
from huggingface_hub import constants
from transformers import pipeline

import hf_iod
from hf_iod.detectors import conversion, runtime
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.pinning import pin
from hf_iod.hub.loading import read_manifest
from hf_iod.media.images import load_image
from hf_iod.methods.append_only.dinov2 import Dinov2
from tests.support.tools import ROOT, learn, run

pytestmark = pytest.mark.slow

FORM = InputFormat(96)


@pytest.fixture(autouse=True)
def for_small_networks_too(monkeypatch):
    monkeypatch.setattr(conversion, "MIN_PARAMETERS", 0)
    monkeypatch.setattr(runtime, "_COMPILED", {})
    monkeypatch.setattr(runtime, "_FAILED", set())


@pytest.mark.parametrize(
    ("kind", "precision", "tolerance"),
    [("detr", "float32", 1e-4), ("rt_detr", "auto", 0.2), ("detr", "int8", 0.2)],
)
def test_a_backbone_gives_its_maps_at_any_size(base_of, shapes, kind, precision, tolerance):
    backbone = Detector(base_of(kind), kind).backbone
    backbone.allow_runtime(f"test-{kind}")
    image = load_image(next(shapes.glob("test/*.jpg")))
    for size in ((96, 96), (75, 130)):
        pixels = FORM.normalize(FORM.resize(image, size)).expand(2, -1, -1, -1)
        maps = runtime.Runtime(precision, FORM)(backbone, pixels)
        errors = [(a - b).norm() / b.norm() for a, b in zip(maps, backbone(pixels), strict=True)]
        assert (1e-3 if precision == "int8" else 0) <= max(errors) < tolerance
        [fine] = runtime.Runtime(precision, FORM)(backbone.shallow, pixels)
        assert (fine - backbone(pixels)[-3]).norm() / fine.norm() < tolerance
    assert runtime._COMPILED
    assert not runtime._FAILED


@pytest.mark.parametrize("kind", ["dinov2", "dinov2_with_registers"])
def test_dinov2_gives_its_tokens_at_any_size(kind, tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    config = tf.AutoConfig.for_model(kind, initializer_range=0.2, **sizes)
    tf.AutoModel.from_config(config).save_pretrained(tmp_path)
    look = Dinov2(pin(str(tmp_path))[0], FORM)
    for size in ((224, 224), (70, 112)):
        colours = torch.rand(1, 3, *size)
        tokens = runtime.Runtime("float32")(look, colours)
        torch.testing.assert_close(tokens, look(colours), atol=1e-3, rtol=0)
    assert runtime._COMPILED or kind != "dinov2"  # transformers fixes the other's size in an export


def test_predict_through_it_agrees_with_the_pipeline_in_pytorch(experts, shapes):
    paths = list(map(str, sorted(shapes.glob("test/*.jpg"))[:5]))
    piped = pipeline("object-detection", model=str(experts))(paths, threshold=0.15)
    assert not runtime._COMPILED
    predicted = hf_iod.predict(experts, paths, threshold=0.15, precision="float32")
    assert len(runtime._COMPILED) == 4  # the backbone, DINOv2 and two experts
    for ours, theirs in zip(predicted, piped, strict=True):
        assert theirs
        for one, other in zip(ours["detections"], theirs, strict=True):
            assert (one["label"], one["score"]) == (
                other["label"],
                pytest.approx(other["score"], abs=1e-3),
            )
            assert one["box"] == pytest.approx(other["box"], abs=1.1)


def fail(*_, **__):
    raise ImportError("not here")


@pytest.mark.parametrize("broken", ["runtime.has_bf16", "conversion._graph_of"])
def test_without_it_pytorch_does_the_work_and_says_so_once(
    broken, shapes, base, tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path / "assets")
    monkeypatch.setattr(f"hf_iod.detectors.{broken}", fail)
    assert learn(shapes, tmp_path / "model", base)["metrics"]["map50"] > 80
    assert capsys.readouterr().err.count("Running in PyTorch") == 1


@pytest.mark.parametrize("damage", [lambda b: b[: len(b) // 2], lambda b: bytes(len(b))])
def test_a_damaged_network_is_converted_again(damage, base_of, tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", tmp_path)
    backbone, pixels = Detector(base_of("detr"), "detr").backbone, torch.randn(1, 3, 64, 64)
    backbone.allow_runtime("test")
    conversion.converted(backbone, None)
    [file] = Path(tmp_path).rglob("network.bin")
    file.write_bytes(damage(whole := file.read_bytes()))
    torch.testing.assert_close(
        runtime.Runtime("float32")(backbone, pixels), backbone(pixels), atol=1e-3, rtol=0
    )
    assert file.read_bytes() == whole


def test_only_heads_from_before_reduced_precision_keep_float32(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests" / "released" / "format-2")
    options = {"from_": "append-only", "classes": "star", "adapt": "never", "second_look": "none"}
    hf_iod.learn(shapes, tmp_path, precision="float32", **options)
    assert [each.precision for each in read_manifest(tmp_path).framings][-2:] == ["float32", "auto"]
    hf_iod.edit(tmp_path, drop=read_manifest(tmp_path).classes[:-1])
    assert [each.precision for each in read_manifest(tmp_path).framings] == ["auto"]
    asked = [runtime.Runtime(name).for_head("float32").asked for name in ("auto", "int8")]
    assert asked == ["float32", "int8"]


PROGRAM = """
import sys, hf_iod_command
from hf_iod.detectors.conversion import openvino
openvino().convert_model
import nncf
print([name for name, module in sys.modules.items() if module and "openvino_telemetry" in name])
"""


def test_its_telemetry_is_never_loaded():
    assert run(sys.executable, "-c", PROGRAM).stdout.strip() == "[]"
