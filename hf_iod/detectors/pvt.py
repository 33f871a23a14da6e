"""REAL-OW's starting point: an untrained Deformable DETR on a pretrained PVTv2 backbone."""

from pathlib import Path
from typing import Any

import transformers

from hf_iod.errors import ModelError
from hf_iod.seeding import seeded

MODEL_TYPE = "pvt_v2"
# As in open-world detectors; all else is Deformable DETR's default.
TRANSFORMER: dict[str, Any] = {"num_queries": 100}
_STAGES = ["stage2", "stage3", "stage4"]


def deformable_on(folder: Path) -> Any:
    """The same transformer every time, so that task 1 starts from a known place."""
    loader: Any = transformers.PvtV2Backbone
    backbone, report = loader.from_pretrained(
        folder, out_features=_STAGES, out_indices=None, output_loading_info=True
    )
    if report["missing_keys"]:
        raise ModelError(f"The backbone in '{folder}' lacks some of its tensors.")
    config = transformers.DeformableDetrConfig(backbone_config=backbone.config, **TRANSFORMER)
    with seeded(0):
        network = transformers.DeformableDetrForObjectDetection(config)
    network.model.backbone.model.load_state_dict(backbone.state_dict())
    return network
