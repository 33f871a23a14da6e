"""On full-size models with random weights, so that nothing needs downloading."""

import pytest
import torch
import transformers as tf

import hf_iod
from hf_iod.methods import METHODS
from hf_iod.methods.auto import open_model
from tests.support.tools import learn_two_tasks, pixel_values

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
RESNET = tf.ResNetConfig(out_features=["stage2", "stage3", "stage4"])
CONFIGS = {
    "detr": lambda: tf.DetrConfig(backbone_config=RESNET),
    "two-stage": lambda: tf.DeformableDetrConfig(
        backbone_config=RESNET, two_stage=True, with_box_refine=True
    ),
    "rt_detr_v2": tf.RTDetrV2Config,
    "d_fine": tf.DFineConfig,
}


@pytest.fixture(scope="module", params=CONFIGS)
def full_size(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("base")
    tf.AutoModelForObjectDetection.from_config(CONFIGS[request.param]()).save_pretrained(folder)
    return folder


@pytest.mark.parametrize("method", METHODS)
def test_it_learns_and_predicts_on_the_gpu(shapes, full_size, tmp_path, method):
    torch.cuda.reset_peak_memory_stats()
    options = {"adapt": "always"} if method == "append-only" else {}
    learn_two_tasks(shapes, tmp_path, full_size, method, image_size=640, max_steps=3, **options)
    assert torch.cuda.max_memory_allocated() > 10**8
    assert len(hf_iod.predict(tmp_path, shapes / "test", unknown=True)) == 13
    for dtype in (torch.float32, torch.bfloat16):
        models = [open_model(tmp_path, f"task-{n}").to("cuda", dtype) for n in (1, 2)]
        before, after = (model(pixel_values(model, shapes).cuda()) for model in models)
        assert after.logits.isfinite().all()
        if method == "append-only":
            assert torch.equal(after.logits[:, : before.logits.shape[1], :2], before.logits)
