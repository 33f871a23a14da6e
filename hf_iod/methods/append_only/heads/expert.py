"""A head that finds its own boxes, with a small detector on frozen features."""

from typing import Any

import torch
from torch import Tensor

from hf_iod.detectors.conversion import FrozenNetwork, digest_of
from hf_iod.detectors.pinning import Pin
from hf_iod.detectors.runtime import Runtime
from hf_iod.methods.append_only.configuration import HeadRecord, Rule
from hf_iod.methods.append_only.dinov2 import TAPS
from hf_iod.methods.append_only.heads.interface import Shared
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.heads.network import Expert
from hf_iod.modeling.features import Features


class Convolutions(FrozenNetwork):
    """An expert's `convolve`, for the runtime. Its maps are [B, H, W, C], which needs no copy."""

    size_axes = 1, 2

    def __init__(self, expert: Expert, strides: list[int]) -> None:
        super().__init__()
        self.expert, self.strides = expert, strides

    def forward(self, *maps: Tensor) -> list[Tensor]:
        return self.expert.convolve([level.permute(0, 3, 1, 2) for level in maps])

    def random_inputs(self, height: int, width: int) -> tuple[Tensor, ...]:
        laterals: Any = self.expert.laterals
        return tuple(
            torch.rand(1, -(-height // stride), -(-width // stride), lateral.in_features)
            for stride, lateral in zip(self.strides, laterals, strict=True)
        )


class ExpertHead(LearnedHead):
    finds_own_boxes = True

    def __init__(self, record: HeadRecord, shared: Shared, helper: Pin | None) -> None:
        super().__init__(record, shared, helper)
        widths = [*shared.detector.backbone.channels[-3:], TAPS * record.dinov2_width]
        channels = dict(zip(("fine", "middle", "coarse", "tokens"), widths, strict=True))
        self.expert = Expert({n: channels[n] for n in record.inputs}, self.stride, record.outputs)
        strides = dict(
            zip(channels, [*shared.detector.backbone.strides[-3:], self.token_stride], strict=True)
        )
        # In a tuple, or the expert would be saved twice.
        self._compiled = (Convolutions(self.expert, [strides[name] for name in record.inputs]),)

    def use(self, outputs: list[int], rule: Rule | None) -> None:
        super().use(outputs, rule)
        if self.shared.detector.backbone.digest:
            self._compiled[0].digest = digest_of(self.expert)

    @property
    def source(self) -> str:
        return self.id

    def reads_as(self, other: "ExpertHead") -> bool:
        return (self.record.inputs, self.helper) == (other.record.inputs, other.helper)

    def fine_map(self, features: Features) -> Tensor:
        return features.maps[-3] if "middle" in self.record.inputs else features.fine_map

    def inputs(self, features: Features) -> list[Tensor]:
        maps = features.maps[-3:] if "middle" in self.record.inputs else [features.fine_map]
        return [*maps, self.tokens(features)] if "tokens" in self.record.inputs else maps

    def find(self, features: Features) -> tuple[Tensor, ...]:
        # While it trains, its weights are not those of the digest.
        runtime = Runtime() if features.runtime.for_training else features.runtime
        maps = (level.permute(0, 2, 3, 1) for level in self.inputs(features))
        pyramid = self.expert.pyramid_of(*runtime(*self._compiled, *maps))
        return self.expert.detect(pyramid, features.size_wh, self.record.min_proposal_score)
