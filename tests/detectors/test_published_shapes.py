"""Bases with the published models' structure and widths, and random weights.

Small models hid crashes that come from the number of maps, or from windows and patches.
"""

import copy
import shutil

import pytest
import torch
import transformers as tf

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.detectors import conversion
from hf_iod.detectors.detector import Detector
from hf_iod.methods.append_only.training import expert
from tests.support.tools import EXPERT, learn

pytestmark = pytest.mark.slow

LABELS = {"id2label": {0: "None", 1: "Person", 2: "Sneakers"}}
HGNET_B0 = {
    "model_type": "hgnet_v2",
    "stem_channels": [3, 16, 16],
    "stage_in_channels": [16, 64, 256, 512],
    "stage_mid_channels": [16, 32, 64, 128],
    "stage_out_channels": [64, 256, 512, 1024],
    "hidden_sizes": [64, 256, 512, 1024],
    "stage_num_blocks": [1, 1, 2, 1],
    "stage_numb_of_layers": [3, 3, 3, 3],
    "use_learnable_affine_block": True,
    "out_indices": [3, 4],
}
NANO = {
    "backbone_config": HGNET_B0,
    "encoder_in_channels": [512, 1024],
    "feat_strides": [16, 32],
    "encoder_hidden_dim": 128,
    "encoder_ffn_dim": 512,
    "encode_proj_layers": [1],
    "d_model": 128,
    "decoder_in_channels": [128, 128],
    "decoder_ffn_dim": 512,
    "decoder_layers": 3,
    "decoder_n_points": [6, 6],
    "num_feature_levels": 2,
    "num_queries": 50,  # 300 would need a picture of 512 px
}
DINOV3 = {"model_type": "dinov3_vit", "out_indices": [6, 9, 12]}
CONFIGS = {
    "single-scale deformable": ("deformable_detr", {"num_feature_levels": 1}),
    "d_fine nano": ("d_fine", NANO),
    "deimv2 nano": ("deimv2", NANO),
    "deimv2 on dinov3": ("deimv2", {"backbone_config": DINOV3, "encoder_in_channels": [256] * 3}),
    "lw_detr": ("lw_detr", {"projector_scale_factors": [1.0], "num_queries": 100}),
    "lw_detr large": ("lw_detr", {"projector_scale_factors": [2.0, 0.5], "num_queries": 100}),
    "rf_detr": ("rf_detr", {"num_queries": 100}),
    "conditional_detr": ("conditional_detr", {}),
}
SIDE = 192


@pytest.fixture(scope="module", params=CONFIGS)
def folder(request, tmp_path_factory):
    kind, settings = CONFIGS[request.param]
    torch.manual_seed(0)
    config = tf.AutoConfig.for_model(kind, **copy.deepcopy(settings), **LABELS)
    tf.AutoModelForObjectDetection.from_config(config).save_pretrained(
        home := tmp_path_factory.mktemp("base")
    )
    yield home
    shutil.rmtree(home)


def test_the_seam_gives_the_stock_models_scores(folder):
    detector, stock = (
        Detector(folder, "base"),
        tf.AutoModelForObjectDetection.from_pretrained(folder),
    )
    side = 224 if stock.config.model_type == "rf_detr" else SIDE
    pixels = torch.randn(1, 3, side, side, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        ours, theirs = detector.transformer(detector.backbone(pixels)), stock.eval()(pixels)
    # Near ties among a random model's proposals may change their order.
    for found, expected in ((ours.boxes, theirs.pred_boxes), (ours.base_logits, theirs.logits)):
        assert torch.cdist(found, expected, p=torch.inf).amin(2).median() < 1e-3
    assert detector.backbone.strides[-3:] == [8, 16, 32]
    assert list(detector.labels) == ["Person", "Sneakers"]


def test_every_method_learns_a_task_on_it(folder, tmp_path, monkeypatch):
    monkeypatch.setattr(conversion, "MIN_PARAMETERS", 10**10)
    monkeypatch.setattr(expert, "_STANDARDIZING_VIEWS", 2)
    data = write_shapes(tmp_path / "data", {"train": 2, "test": 1}, ["disc"], (96, 96), most=1)
    short = {"image_size": SIDE, "max_steps": 1, "head_steps": 0}
    for name, options in {
        "append-only": EXPERT | {"image_size": SIDE, "max_steps": 1},
        "dual-path": short,
        "real-ow": short,
    }.items():
        report = learn(data, tmp_path / name, folder, name, **options)
        assert report["metrics"]["images"] == 1
    assert hf_iod.predict(tmp_path / "real-ow", data / "test", threshold=0)[0]["detections"]
