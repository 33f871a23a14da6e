"""The second look: a frozen DINOv2 model, on a whole image or on crops of it."""

import math
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize, pad
from torchvision.transforms.v2.functional import normalize as standardize
from transformers import AutoModel

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.detectors.detector import quiet_loading
from hf_iod.detectors.input_format import IMAGENET_MEAN, IMAGENET_STD, InputFormat
from hf_iod.detectors.linear import use_onednn_linear
from hf_iod.detectors.pinning import Pin, fetch
from hf_iod.errors import ModelError
from hf_iod.modeling.features import Features
from hf_iod.seeding import seeded

TAPS = 4  # evenly spaced layers whose tokens make the feature map
CROP_SIDE = 224  # DINOv2's training size
_CROPS_AT_ONCE = 16


class SecondLook(nn.Module):
    def __init__(self, pinned: Pin, input_format: InputFormat, **hub_options: Any) -> None:
        super().__init__()
        self.pin, self.input_format = pinned, input_format
        folder = fetch(pinned, **hub_options)
        with quiet_loading(), seeded(0):
            self.network = AutoModel.from_pretrained(folder, dtype=torch.float32)
        if not self.network.config.model_type.startswith("dinov2"):
            raise ModelError(f"--second-look needs a DINOv2 model, which '{pinned.id}' is not.")
        self.width: int = self.network.config.hidden_size
        use_onednn_linear(self.network)
        self.requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def feature_map(self, features: Features, stride: int) -> Tensor:
        """[B, TAPS x width, H, W], a token for each cell of the backbone's map at `stride`."""
        key = f"dinov2 {self.pin.sha256}"
        return features.extra_map(key, stride, lambda: self._tokens(features.pixel_values, stride))

    def _tokens(self, pixel_values: Tensor, stride: int) -> Tensor:
        config, (height, width) = self.network.config, pixel_values.shape[2:]
        rows, columns = math.ceil(height / stride), math.ceil(width / stride)
        colours = self.input_format.denormalize(pixel_values)
        colours = pad(colours, (0, -width % stride, 0, -height % stride), "replicate")
        size = rows * config.patch_size, columns * config.patch_size
        layers = self._run(
            interpolate(colours, size, mode="bilinear", antialias=True)
        ).hidden_states
        depths = (math.ceil(config.num_hidden_layers * tap / TAPS) for tap in range(1, TAPS + 1))
        patches = [self.network.layernorm(layers[d][:, -rows * columns :]) for d in depths]
        return torch.cat(patches, -1).unflatten(1, (rows, columns)).permute(0, 3, 1, 2)

    def embed_crops(self, pixel_values: Tensor, boxes: Tensor, side: int = CROP_SIDE) -> Tensor:
        """[N, width]: a unit embedding for each normalized cxcywh box of one image, [3, H, W]."""
        colours, (height, width) = (
            self.input_format.denormalize(pixel_values),
            pixel_values.shape[1:],
        )
        corners = cxcywh_to_xyxy(boxes.float()).nan_to_num().clamp(0, 1).cpu()
        corners = (corners * torch.tensor([width, height] * 2)).round().long()
        embeddings = [colours.new_zeros(0, self.width)]
        for part in corners.split(_CROPS_AT_ONCE) if len(corners) else ():
            crops = []
            for x0, y0, x1, y1 in part.tolist():
                x0, y0 = min(x0, width - 1), min(y0, height - 1)
                crop = colours[None, :, y0 : max(y1, y0 + 1), x0 : max(x1, x0 + 1)]
                crops.append(interpolate(crop, side, mode="bilinear", antialias=True))
            embeddings.append(self._run(torch.cat(crops)).pooler_output.float())
        return normalize(torch.cat(embeddings))

    def _run(self, colours: Tensor) -> Any:
        pixel_values = standardize(colours, list(IMAGENET_MEAN), list(IMAGENET_STD))
        return self.network(pixel_values.to(self.network.dtype), output_hidden_states=True)
