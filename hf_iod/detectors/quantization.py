"""Static int8 quantization of a convolutional backbone, as operations that OpenVINO fuses.

Each convolution's input channels are first brought to similar ranges, as in SmoothQuant. The
residual connections stay in floating point.
"""

import copy
from functools import partial

import torch
from PIL import Image
from torch import Tensor, nn

from hf_iod.detectors.input_format import InputFormat

_WEIGHT_LIMIT = 63  # 7 bits: with 8, AVX2's 16-bit sums overflow
_HEADROOM = 1.2  # over the calibration pictures' range
_RANGE_FLOOR = 0.3  # of the median channel's range, for channels that those pictures leave idle
_CALIBRATION_SIZE = 336, 336


class QuantizedConv(nn.Module):
    """For inputs that are never negative."""

    scales: Tensor
    weight: Tensor
    weight_steps: Tensor

    def __init__(self, conv: nn.Conv2d, peaks: Tensor) -> None:
        """`peaks` are the highest value of each input channel."""
        super().__init__()
        ranges = peaks + _RANGE_FLOOR * peaks.median() + 1e-6
        scales = (_HEADROOM * (ranges * ranges.max()).sqrt()).view(1, -1, 1, 1)
        self.conv = conv
        self.register_buffer("scales", 1 / scales)
        self.register_buffer("weight", conv.weight * scales)
        steps = self.weight.abs().amax((1, 2, 3)).clamp(min=1e-12) / _WEIGHT_LIMIT
        self.register_buffer("weight_steps", steps)
        self.register_buffer("zeros", torch.zeros(len(steps), dtype=torch.int32))

    def forward(self, x: Tensor) -> Tensor:
        x = torch.fake_quantize_per_tensor_affine(x * self.scales, 1 / 255, 0, 0, 255)
        weight = torch.fake_quantize_per_channel_affine(
            self.weight,
            self.weight_steps,
            self.get_buffer("zeros"),
            0,
            -_WEIGHT_LIMIT,
            _WEIGHT_LIMIT,
        )
        conv = self.conv
        return torch.conv2d(x, weight, conv.bias, conv.stride, conv.padding, conv.dilation)


def quantized(network: nn.Module, input_format: InputFormat) -> nn.Module:
    """A copy. It is calibrated on fixed photos, so it is the same for every model and machine."""
    network, peaks = copy.deepcopy(network).requires_grad_(False), {}

    def record(name: str, _: nn.Module, inputs: tuple[Tensor]) -> None:
        if inputs[0].min() >= 0:
            peaks[name] = inputs[0].amax((0, 2, 3))

    convs = {
        name: layer
        for name, layer in network.named_modules()
        if isinstance(layer, nn.Conv2d) and layer.groups == 1 and layer.in_channels > 3
    }
    hooks = [conv.register_forward_pre_hook(partial(record, name)) for name, conv in convs.items()]
    network(_calibration_pictures(input_format))
    for hook in hooks:
        hook.remove()
    for name, peak in peaks.items():
        network.set_submodule(name, QuantizedConv(convs[name], peak))
    return network


def _calibration_pictures(input_format: InputFormat) -> Tensor:
    """scikit-learn's two sample photos, and their turned negatives for other colours and edges."""
    from sklearn.datasets import load_sample_images  # slow to import

    photos = map(Image.fromarray, load_sample_images().images)
    pixels = torch.stack([input_format.resize(photo, _CALIBRATION_SIZE) for photo in photos])
    return input_format.normalize(torch.cat([pixels, 255 - pixels.flip(1).mT]))
