"""A head: what one task learned about its classes."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import Pin
from hf_iod.methods.append_only.configuration import HeadRecord
from hf_iod.methods.append_only.expert import Expert
from hf_iod.methods.append_only.pooling import backbone_width
from hf_iod.methods.append_only.second_look import TAPS, TokenGrid

BASE_BOXES = "base"


@dataclass(frozen=True)
class Proposals:
    """Boxes from the base or from one expert, with the logits of one head's outputs."""

    source: str  # BASE_BOXES or a head's id; heads with the same source share their boxes
    logits: Tensor  # [B, Q, outputs]
    boxes: Tensor  # [B, Q, 4], normalized cxcywh
    objectness: Tensor  # [B, Q], logits


class Head(nn.Module):
    """It has an `expert`, or else a linear `classifier` on the base's queries."""

    prototypes: Tensor  # [N, DINOv2's width], for the gate

    def __init__(
        self, record: HeadRecord, helper: Pin | None, detector: Detector, widths: dict[str, int]
    ) -> None:
        """`widths` are those of the descriptors that its statistics have."""
        super().__init__()
        self.record, backbone = record, detector.backbone
        stride = record.token_stride or backbone.strides[-2]
        self.grid = TokenGrid(helper, stride) if helper else None
        self.expert: Expert | None = None
        self.classifier: nn.Linear | None = None
        if record.kind == "expert":
            channels = backbone.channels[-3:] + [TAPS * record.dinov2_width] * bool(helper)
            self.expert = Expert(channels, backbone.strides[-3:], record.outputs)
        else:
            inputs = detector.transformer.width + 1 + backbone_width(backbone.channels)
            self.classifier = nn.Linear(inputs, record.outputs).requires_grad_(False)
        self.register_buffer("prototypes", torch.zeros(len(record.prototypes), record.dinov2_width))
        self.extra_means: Any = nn.Module()
        for name, width in widths.items():
            self.extra_means.register_buffer(name, torch.zeros(len(record.extra_means), width))

    @property
    def helper(self) -> Pin | None:
        return self.grid.pin if self.grid else None

    @property
    def source(self) -> str:
        return self.record.id if self.expert else BASE_BOXES
