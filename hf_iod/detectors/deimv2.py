"""DEIMv2: D-FINE's decoder, on an HGNet or on DINOv3 with a small convolutional adapter."""

from types import SimpleNamespace
from typing import Any

from torch import Tensor, nn

from hf_iod.detectors.d_fine import DFine
from hf_iod.detectors.transformer import MapsStub
from hf_iod.detectors.vit import VitMaps


def _is_on_dinov3(network: Any) -> bool:
    return network.config.backbone_config.model_type == "dinov3_vit"


class Deimv2(DFine):
    @staticmethod
    def backbone_of(network: Any) -> nn.Module:
        stem = network.model.conv_encoder
        return (
            VitMaps(stem, lambda own, pixels: own(pixels), 32)
            if _is_on_dinov3(network)
            else stem.model
        )

    def replace_backbone(self) -> None:
        def as_output(maps: list[Tensor]) -> Any:
            return SimpleNamespace(feature_maps=maps)

        model = self.network.model
        if _is_on_dinov3(self.network):
            self.levels, model.conv_encoder = slice(3), MapsStub(list)
            self.backbone_paths = "stem.", "model.conv_encoder."
        else:
            self.levels = slice(-len(model.conv_encoder.intermediate_channel_sizes), None)
            model.conv_encoder.model = MapsStub(as_output)
