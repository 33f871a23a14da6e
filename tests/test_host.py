"""The library leaves the program that uses it alone, and works however that program calls it."""

import sys

import pytest
import torch
from PIL import Image
from transformers import AutoModelForObjectDetection, ObjectDetectionPipeline, pipeline

import hf_iod
from hf_iod.devices import resolve_device
from hf_iod.methods import METHODS
from tests.support.tools import EXPERT, learn, pixel_values, run

HOST = """
import ctypes, sys, warnings
import accelerate, torch
from PIL import Image
from unittest.mock import patch
import hf_iod
from transformers import AutoModelForObjectDetection

AutoModelForObjectDetection.from_pretrained(sys.argv[1])(torch.zeros(1, 3, 64, 64))
unwanted = ("hf_iod.training", "hf_iod.data", "hf_iod.hub.publish", "hf_iod.hub.cards")
assert not [name for name in sys.modules if name.startswith(unwanted)]
assert not any(rule[2] is Image.DecompressionBombWarning for rule in warnings.filters)

options = dict(base=sys.argv[3], image_size=96, adapt="always", max_steps=1, second_look="none")
hf_iod.learn(sys.argv[2], "first", **options)
accelerator = accelerate.Accelerator(mixed_precision="bf16")  # a run before it is no obstacle
with patch.object(ctypes, "CDLL", side_effect=AssertionError):
    hf_iod.learn(sys.argv[2], "second", mixed_precision="no", **options)
assert accelerator.mixed_precision == "bf16"
"""


@pytest.mark.slow
def test_a_script_called_hf_iod_with_its_own_accelerator(experts, shapes, base, tmp_path):
    (tmp_path / "hf-iod.py").write_text(HOST)
    run(sys.executable, "hf-iod.py", experts, shapes, base, cwd=tmp_path)
    assert (tmp_path / "second" / "task-1").is_dir()


def test_no_random_generator_is_touched(shapes, base, second_look, tmp_path, monkeypatch):
    reseeded = []
    monkeypatch.setattr(torch.cuda, "manual_seed_all", reseeded.append)
    monkeypatch.setattr(torch.mps, "manual_seed", reseeded.append)
    before = torch.get_rng_state()
    learn(shapes, tmp_path, base, second_look=second_look, **EXPERT)
    AutoModelForObjectDetection.from_pretrained(tmp_path)
    assert not reseeded
    assert torch.equal(torch.get_rng_state(), before)


@pytest.fixture(scope="module")
def gated(tmp_path_factory, shapes, base, second_look):
    folder = tmp_path_factory.mktemp("gated") / "model"
    learn(shapes, folder, base, classes="disc", keep_base_classes=True, second_look=second_look)
    learn(shapes, folder, base, classes="star", second_look=second_look, **EXPERT)
    return folder


@pytest.fixture(params=[*METHODS, "gated"])
def folder(request, trained):
    return request.getfixturevalue("gated") if request.param == "gated" else trained(request.param)


def test_loading_and_running_in_inference_mode(folder, shapes):
    plain = AutoModelForObjectDetection.from_pretrained(folder)
    pixels = pixel_values(plain, shapes)
    with torch.inference_mode():
        model = AutoModelForObjectDetection.from_pretrained(folder)
        inside = model(pixels, unknown=True, return_dict=True)
    assert torch.equal(inside.logits, plain(pixels, unknown=True).logits)
    assert torch.equal(inside.logits, model(pixels, unknown=True, return_dict=False)[0])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_half_precision(folder, shapes, dtype):
    full = AutoModelForObjectDetection.from_pretrained(folder)
    half = AutoModelForObjectDetection.from_pretrained(folder, torch_dtype=dtype)
    assert half.dtype == dtype
    outputs = [model(pixel_values(model, shapes), unknown=True) for model in (full, half)]
    best = [(each.logits.float().sigmoid() * each.score_weights).amax(1) for each in outputs]
    torch.testing.assert_close(*best, atol=0.15, rtol=0)


def test_an_unknown_argument_of_from_pretrained_is_refused(trained):
    with pytest.raises(hf_iod.OptionError, match="Did you mean 'revision'"):
        AutoModelForObjectDetection.from_pretrained(trained(), revison="task-1")


def test_the_pipeline_batches_mixed_shapes_and_flags_unknowns(experts, shapes):
    image = Image.open(shapes / "test" / "test-0002.jpg")
    images = [image, image.crop((0, 0, 128, 70)), image.resize((60, 200)), image]
    detect = pipeline("object-detection", model=str(experts), revision="task-1")
    alone = [detect(each, threshold=0.05, unknown=True) for each in images]
    assert detect(images, batch_size=3, threshold=0.05, unknown=True) == alone
    assert "unknown" in {found["label"] for found in alone[0]}


def test_other_models_get_the_stock_pipeline(base_of):
    from transformers import DetrImageProcessor

    detect = pipeline(
        "object-detection", str(base_of("detr")), image_processor=DetrImageProcessor()
    )
    assert type(detect) is ObjectDetectionPipeline


@pytest.mark.skipif(torch.accelerator.is_available(), reason="needs a machine with only a CPU")
def test_a_missing_device_is_named():
    assert resolve_device("auto").type == "cpu"
    with pytest.raises(hf_iod.OptionError, match="--device mps"):
        resolve_device("mps")
