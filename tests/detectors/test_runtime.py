"""The CPU runtime against plain PyTorch."""

import sys

import pytest
import torch
import transformers as tf

import hf_iod
from hf_iod.detections import Detections
from hf_iod.detectors import runtime
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.pinning import pin
from hf_iod.hub.loading import read_manifest
from hf_iod.images import load_image
from hf_iod.methods.append_only.second_look import SecondLook
from tests.support.tools import ROOT, run

FORM = InputFormat(96)


@pytest.fixture(autouse=True)
def for_small_networks_too(monkeypatch):
    monkeypatch.setattr(runtime, "MIN_PARAMETERS", 0)


@pytest.mark.parametrize(
    ("kind", "precision", "tolerance"),
    [("detr", "float32", 1e-4), ("rt_detr", "training", 0.03), ("detr", "int8", 0.2)],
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


def test_dinov2_with_registers_gives_its_tokens_at_any_size(tmp_path):
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "patch_size": 14}
    config = tf.Dinov2WithRegistersConfig(initializer_range=0.2, **sizes)
    tf.Dinov2WithRegistersModel(config).save_pretrained(tmp_path)
    look = SecondLook(pin(str(tmp_path))[0], FORM)
    for size in ((224, 224), (70, 112)):
        colours = torch.rand(1, 3, *size)
        tokens = runtime.Runtime("float32")(look, colours)
        torch.testing.assert_close(tokens, look(colours), atol=1e-3, rtol=0)


def test_predict_uses_it_and_forward_does_not(experts, shapes, monkeypatch):
    path, detector = next(shapes.glob("test/*.jpg")), hf_iod.load(experts, precision="float32")
    monkeypatch.setattr(runtime, "_COMPILED", compiled := {})
    detector.model(torch.zeros(1, 3, 64, 64))
    assert not compiled
    fast = Detections.from_json(detector(path, threshold=0)).best(3)
    assert len(compiled) == 2
    monkeypatch.setattr(runtime, "MIN_PARAMETERS", 10**9)
    plain = Detections.from_json(hf_iod.load(experts)(path, threshold=0)).best(3)
    assert fast.scores == pytest.approx(plain.scores, abs=1e-3)


def test_a_model_from_before_reduced_precision_keeps_float32(trained):
    earlier = read_manifest(ROOT / "tests" / "released" / "format-2" / "append-only")
    assert [earlier.precision(asked) for asked in ("auto", "int8")] == ["float32", "int8"]
    assert read_manifest(trained()).precision("auto") == "auto"


PROGRAM = """
import sys, hf_iod_command
from hf_iod.detectors.runtime import _openvino
_openvino().convert_model
print([name for name, module in sys.modules.items() if module and "openvino_telemetry" in name])
"""


def test_its_telemetry_is_never_loaded():
    assert run(sys.executable, "-c", PROGRAM).stdout.strip() == "[]"
