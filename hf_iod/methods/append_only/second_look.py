"""A second look at a few boxes, through a DINOv2 model: does this resemble what was taught?"""

from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize
from torchvision.transforms.v2.functional import normalize as standardize
from transformers import AutoModel

from hf_iod.data.transforms import IMAGENET_MEAN, IMAGENET_STD
from hf_iod.detectors.detector import quiet_loading
from hf_iod.detectors.pinning import Pin, fetch
from hf_iod.detectors.products import use_fast_products
from hf_iod.errors import ModelError
from hf_iod.methods.losses import to_corners

CROP = 112


class SecondLook(nn.Module):
    def __init__(self, pinned: Pin, **hub_options: Any) -> None:
        super().__init__()
        self.pin = pinned
        with quiet_loading():
            self.network = AutoModel.from_pretrained(
                fetch(pinned, **hub_options), dtype=torch.float32
            )
        if not self.network.config.model_type.startswith("dinov2"):
            raise ModelError(f"--second-look needs a DINOv2 model, which '{pinned.id}' is not.")
        self.width: int = self.network.config.hidden_size
        use_fast_products(self.network)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, colours: Tensor, boxes: Tensor) -> Tensor:
        """A unit embedding for each box, [N, 4], of one image, [3, H, W] from 0 to 1."""
        if not len(boxes):
            return boxes.new_zeros(0, self.width, dtype=torch.float32)
        height, width = colours.shape[1:]
        corners = to_corners(boxes.float()).nan_to_num().clamp(0, 1).cpu() * torch.tensor(
            [width, height] * 2
        )
        crops = []
        for x0, y0, x1, y1 in corners.round().long().tolist():
            x0, y0 = min(x0, width - 1), min(y0, height - 1)
            crop = colours[None, :, y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)].float()
            crops.append(interpolate(crop, CROP, mode="bilinear", antialias=True))
        pixel_values = standardize(torch.cat(crops), list(IMAGENET_MEAN), list(IMAGENET_STD))
        return normalize(self.network(pixel_values.to(self.network.dtype)).pooler_output.float())
