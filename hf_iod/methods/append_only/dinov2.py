"""A frozen DINOv2 model, on a whole image or on crops of it."""

import math
from functools import partial
from typing import Any, Self

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad
from transformers import AutoModel

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.detectors.conversion import FrozenNetwork
from hf_iod.detectors.detector import quiet_loading
from hf_iod.detectors.input_format import IMAGENET_MEAN, IMAGENET_STD, InputFormat
from hf_iod.detectors.pinning import Pin, fetch
from hf_iod.errors import ModelError
from hf_iod.modeling.features import Features
from hf_iod.modeling.resampling import filters, resampled
from hf_iod.seeding import seeded

TAPS = 4  # evenly spaced layers whose tokens make the feature map
CROP_SIDE = 224  # DINOv2's training size
_CROPS_AT_ONCE = 16


class Dinov2(FrozenNetwork):
    int8 = "always"

    def __init__(self, pinned: Pin, input_format: InputFormat, **hub_options: Any) -> None:
        super().__init__()
        self.pin, self.input_format = pinned, input_format
        folder = fetch(pinned, **hub_options)
        with quiet_loading(), seeded(0):
            self.network = AutoModel.from_pretrained(folder, dtype=torch.float32)
        if not self.network.config.model_type.startswith("dinov2"):
            raise ModelError(f"--second-look needs a DINOv2 model, which '{pinned.id}' is not.")
        self.width: int = self.network.config.hidden_size
        self.allow_runtime(pinned.sha256)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def input_of(self, pixel_values: Tensor) -> Tensor:
        return self.input_format.denormalize(pixel_values)

    def forward(self, colours: Tensor) -> list[Tensor]:
        """One tensor, [B, tokens, TAPS x width], for colours between 0 and 1."""
        mean, std = (colours.new_tensor(x).view(3, 1, 1) for x in (IMAGENET_MEAN, IMAGENET_STD))
        pixel_values = ((colours - mean) / std).to(self.network.dtype)
        layers = self.network(pixel_values, output_hidden_states=True).hidden_states
        depths = (math.ceil((len(layers) - 1) * tap / TAPS) for tap in range(1, TAPS + 1))
        return [torch.cat([self.network.layernorm(layers[depth]) for depth in depths], -1)]

    def tokens(self, features: Features, stride: int, token_stride: int) -> Tensor:
        """[B, TAPS x width, H, W], over the picture as padded to whole cells of `stride`."""
        compute = partial(self._tokens, features, stride, token_stride)
        return features.once((self, token_stride), compute)

    def _tokens(self, features: Features, stride: int, token_stride: int) -> Tensor:
        config, (width, height) = self.network.config, features.size_wh
        rows, columns = ((side + stride - 1) // stride for side in (height, width))
        colours = self.input_of(features.pixel_values)
        colours = pad(
            colours, (0, columns * stride - width, 0, rows * stride - height), "replicate"
        )
        grid = [(cells * stride + token_stride - 1) // token_stride for cells in (rows, columns)]
        size = [count * config.patch_size for count in grid]
        [tokens] = features.runtime(self, resampled(colours, size))
        patches = tokens[:, 1 + getattr(config, "num_register_tokens", 0) :]
        return patches.unflatten(1, grid).permute(0, 3, 1, 2)

    def embed_crops(
        self, features: Features, image: int, boxes: Tensor, side: int = CROP_SIDE
    ) -> Tensor:
        """[N, width]: a unit embedding for each normalized cxcywh box of one image."""
        colours = self.input_of(features.pixel_values[image])
        corners = cxcywh_to_xyxy(boxes.to(colours)).nan_to_num().clamp(0, 1)
        if torch.compiler.is_exporting():  # ONNX Runtime cannot reshape an empty batch
            parts = [pad(corners, (0, 0, 0, 1))]
        else:
            parts = [part for part in corners.split(_CROPS_AT_ONCE) if len(part)]
        embeddings = [colours.new_zeros(0, self.width)]
        for part in parts:
            [tokens] = features.runtime(self, _crops(colours, part, side))
            embeddings.append(tokens[:, 0, -self.width :].float())
        return normalize(torch.cat(embeddings)[: boxes.shape[0]])


def _crops(colours: Tensor, corners: Tensor, side: int) -> Tensor:
    """[N, 3, side, side] from [3, H, W]: what `interpolate(antialias=True)` makes of each crop."""
    columns, rows = (
        filters(corners[:, axis], corners[:, axis + 2], colours.shape[2 - axis], side)
        for axis in (0, 1)
    )
    return rows[:, None] @ colours @ columns[:, None].mT
