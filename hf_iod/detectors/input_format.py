"""Resizing and normalising. Boxes are normalized to the image, so neither moves them."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from hf_iod.media.images import ImageSource, decoded

if TYPE_CHECKING:  # a manifest holds an input format, and is read without PyTorch
    from torch import Tensor

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)
SHORTEST_SIDE = 32  # one cell of a backbone's last map


@dataclass(frozen=True)
class InputFormat:
    """What a base expects of its pixels."""

    longest_side: int
    square: bool = False
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    as_displayed: bool = False  # see `load_image`; a model keeps the decoding that it learned with

    def size_wh(self, width: int, height: int) -> tuple[int, int]:
        if self.square:
            return self.longest_side, self.longest_side
        scale = self.longest_side / max(width, height)
        return max(round(width * scale), SHORTEST_SIDE), max(round(height * scale), SHORTEST_SIDE)

    def resize(self, image: Image.Image, size_wh: tuple[int, int] | None = None) -> Tensor:
        """uint8 pixels, [3, H, W]."""
        import torch

        resized = image.resize(size_wh or self.size_wh(*image.size), Image.Resampling.BILINEAR)
        return torch.from_numpy(np.array(resized)).permute(2, 0, 1)

    def read(
        self, source: ImageSource | Image.Image, size_wh: tuple[int, int] | None = None
    ) -> tuple[Tensor, tuple[int, int]]:
        """Decode and resize. Also returns the upright image's own size."""
        with decoded(source, self.as_displayed) as image:
            return self.resize(image, size_wh), image.size

    def normalize(self, pixels: Tensor) -> Tensor:
        mean, std = self._moments(colours := pixels.float() / 255)
        return (colours - mean) / std

    def denormalize(self, pixel_values: Tensor) -> Tensor:
        """Back to colours between 0 and 1."""
        mean, std = self._moments(pixel_values := pixel_values.float())
        return pixel_values * std + mean

    def _moments(self, like: Tensor) -> list[Tensor]:
        return [like.new_tensor(values).view(3, 1, 1) for values in (self.mean, self.std)]
