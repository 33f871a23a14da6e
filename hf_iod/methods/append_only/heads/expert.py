"""A head that finds its own boxes, with a small detector on frozen features."""

from torch import Tensor

from hf_iod.detectors.pinning import Pin
from hf_iod.methods.append_only.configuration import HeadRecord
from hf_iod.methods.append_only.dinov2 import TAPS
from hf_iod.methods.append_only.heads.interface import Shared
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.heads.network import Expert
from hf_iod.modeling.features import Features


class ExpertHead(LearnedHead):
    finds_own_boxes = True

    def __init__(self, record: HeadRecord, shared: Shared, helper: Pin | None) -> None:
        super().__init__(record, shared, helper)
        widths = [*shared.detector.backbone.channels[-3:], TAPS * record.dinov2_width]
        channels = dict(zip(("fine", "middle", "coarse", "tokens"), widths, strict=True))
        self.expert = Expert({n: channels[n] for n in record.inputs}, self.stride, record.outputs)

    @property
    def source(self) -> str:
        return self.id

    def fine_map(self, features: Features) -> Tensor:
        return features.maps[-3] if "middle" in self.record.inputs else features.fine_map

    def inputs(self, features: Features) -> list[Tensor]:
        maps = features.maps[-3:] if "middle" in self.record.inputs else [features.fine_map]
        return [*maps, self.tokens(features)] if "tokens" in self.record.inputs else maps

    def find(self, features: Features) -> tuple[Tensor, ...]:
        return self.expert(self.inputs(features), features.size_wh)
