"""The main job on facebook/detr-resnet-50, which this downloads."""

import sys

import pytest

from hf_iod.data.shapes import write_shapes
from tests.support.tools import run

PROGRAM = """
import hf_iod, torch, transformers
from hf_iod.methods.auto import open_model

options = dict(image_size=224, adapt="never", keep_base_classes=True)
hf_iod.learn("data", "model", classes="disc,square", **options)
report = hf_iod.learn("data", "model", adapt="always", max_steps=30)
assert report["metrics"]["map50"] > 60, report

model = open_model("model")
names = model.history.manifest.classes
assert len(names) == 80 + 3 and "cat" in names and "door" not in names
stock = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
pixels = torch.randn(1, 3, 352, 480)
columns = [stock.config.label2id[name] for name in names[:80]]
theirs = stock(pixels).logits.softmax(-1)[..., columns]
torch.testing.assert_close(model(pixels).logits[:, :100, :80].sigmoid(), theirs, atol=1e-3, rtol=0)
"""


@pytest.mark.slow
def test_two_tasks_beside_the_bases_own_classes(tmp_path, real_hub_env):
    write_shapes(tmp_path / "data", {"train": 12, "test": 3}, ["disc", "square", "star"], most=2)
    run(sys.executable, "-c", PROGRAM, env=real_hub_env, cwd=tmp_path)
    assert (tmp_path / "model" / "task-2" / "weights.safetensors").stat().st_size < 12 * 10**6
