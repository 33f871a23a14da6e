"""Opening a base: a frozen backbone, and the transformer of its family."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

import torch
from torch import nn
from transformers import AutoModelForObjectDetection
from transformers.utils import logging as transformers_logging

from hf_iod.detectors import pvt
from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.conditional_detr import ConditionalDetr
from hf_iod.detectors.d_fine import DFine
from hf_iod.detectors.deformable_detr import DeformableDetr
from hf_iod.detectors.deimv2 import Deimv2
from hf_iod.detectors.detr import Detr
from hf_iod.detectors.input_format import IMAGENET_MEAN, IMAGENET_STD, InputFormat
from hf_iod.detectors.lw_detr import LwDetr, RfDetr
from hf_iod.detectors.rt_detr import RtDetr
from hf_iod.detectors.transformer import Transformer
from hf_iod.errors import ModelError
from hf_iod.seeding import seeded

FAMILIES: dict[str, type[Transformer]] = {
    "detr": Detr,
    "deformable_detr": DeformableDetr,
    "rt_detr": RtDetr,
    "rt_detr_v2": RtDetr,
    "d_fine": DFine,
    "deimv2": Deimv2,
    "lw_detr": LwDetr,
    "rf_detr": RfDetr,
    "conditional_detr": ConditionalDetr,
}
# COCO's 91 ids include these, which no image was ever labelled with.
_NEVER_LABELLED = {"N/A", "street sign", "hat", "shoe", "eye glasses", "plate", "mirror"}
_NEVER_LABELLED |= {"window", "desk", "door", "blender", "hair brush"}


class Detector(nn.Module):
    """A frozen base."""

    def __init__(self, folder: Path, name: str) -> None:
        super().__init__()
        kind = json.loads((folder / "config.json").read_bytes()).get("model_type")
        self.backbone_only = kind == pvt.MODEL_TYPE
        if kind not in FAMILIES and not self.backbone_only:
            raise ModelError(
                f"The base '{name}' is of type '{kind}', which hf-iod does not support. "
                f"It supports: {', '.join(FAMILIES)}, and a {pvt.MODEL_TYPE} backbone alone."
            )
        network = pvt.deformable_on(folder) if self.backbone_only else _load(folder, name)
        network.eval().requires_grad_(False)
        config, family = network.config, FAMILIES[network.config.model_type]
        backbone_kind = getattr(config.backbone_config, "backbone", None)
        backbone_kind = backbone_kind or config.backbone_config.model_type
        stem = family.backbone_of(network)
        self.transformer = family(network)
        self.backbone = Backbone(stem, self.transformer.maps_needed(), backbone_kind)
        self.labels = {} if self.backbone_only else _trained_labels(config.id2label)
        self._mean, self._std = _normalisation(folder)
        self.eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def input_format(self, longest_side: int) -> InputFormat:
        square = self.transformer.square_input
        return InputFormat(longest_side, square, self._mean, self._std, as_displayed=True)


@contextmanager
def quiet_loading() -> Iterator[None]:
    """Hide the library's table of unused tensors; missing ones are an error of ours."""
    verbosity = transformers_logging.get_verbosity()
    bars = transformers_logging.is_progress_bar_enabled()
    transformers_logging.set_verbosity_error()
    transformers_logging.disable_progress_bar()
    try:
        yield
    finally:
        transformers_logging.set_verbosity(verbosity)
        if bars:
            transformers_logging.enable_progress_bar()


def _load(folder: Path, name: str) -> Any:
    with quiet_loading(), seeded(0):
        network, report = AutoModelForObjectDetection.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
    if missing := sorted(report["missing_keys"]):
        raise ModelError(f"The base '{name}' lacks {len(missing)} tensors, such as {missing[0]}.")
    return network


def _trained_labels(id2label: dict[int, str]) -> dict[str, int]:
    """Each class that the base was trained on, with its column."""
    is_coco_91 = id2label.get(1) == "person" and id2label.get(90) == "toothbrush"
    untrained = (_NEVER_LABELLED if is_coco_91 else {"N/A"}) | {"None", "unknown"}
    return {name: column for column, name in sorted(id2label.items()) if name not in untrained}


def _normalisation(folder: Path) -> tuple[tuple[float, ...], tuple[float, ...]]:
    path = folder / "preprocessor_config.json"
    settings = json.loads(path.read_bytes()) if path.exists() else {}
    if not settings.get("do_normalize", True):
        return (0.0,) * 3, (1.0,) * 3
    mean, std = settings.get("image_mean", IMAGENET_MEAN), settings.get("image_std", IMAGENET_STD)
    return tuple(mean), tuple(std)
