"""LW-DETR and RF-DETR: a vision transformer, no encoder, and a short decoder.

Their proposals come straight from the frozen backbone, so here they count as one stage.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.detectors.transformer import (
    MapsStub,
    Queries,
    Transformer,
    sigmoid_queries,
    with_masks,
)
from hf_iod.detectors.vit import STRIDES, VitMaps


def _mask_of(pixels: Tensor) -> Tensor:
    return torch.ones_like(pixels[:, 0])


class LwDetr(Transformer):
    square_input, backbone_paths = True, ("stem.", "model.backbone.")
    projections = r".*\.decoder\.layers\.\d+\.(self_attn|cross_attn|mlp)\.\w+"

    @staticmethod
    def backbone_of(network: Any) -> nn.Module:
        config = network.config.backbone_config
        return VitMaps(
            network.model.backbone,
            lambda own, pixels: [level for level, _ in own(pixels, _mask_of(pixels))],
            config.patch_size * config.num_windows_side,
        )

    def replace_backbone(self) -> None:
        self.levels, self.network.model.backbone = slice(-len(STRIDES)), MapsStub(with_masks)
        cells = math.ceil(self.network.config.num_queries**0.5) + 2  # the border has no proposals
        self.min_side = 32 * math.ceil(cells / 2)

    def box_projections(self) -> str:
        return r"network\.bbox_embed\..*"

    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        return sigmoid_queries(output.last_hidden_state, output.pred_boxes, output.logits)


class RfDetr(LwDetr):
    @staticmethod
    def backbone_of(network: Any) -> nn.Module:
        config = network.config.backbone_config
        return VitMaps(
            network.model.backbone,
            lambda own, pixels: [own(pixels, _mask_of(pixels))[0]],
            config.patch_size * config.num_windows,
        )

    def replace_backbone(self) -> None:
        super().replace_backbone()
        self.network.model.backbone = MapsStub(lambda maps: with_masks(maps)[0])
        config = self.network.config.backbone_config
        self.default_image_size = 32 * math.ceil(config.image_size / 32)
