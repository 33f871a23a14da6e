"""Linear layers in float32 through oneDNN, on CPUs with AVX-512.

PyTorch sends them to MKL, which runs at under half that speed on AMD's.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

HAS_AVX512 = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
MIN_MULTIPLICATIONS = 2**20  # with fewer, the call costs more than it saves


def is_float32_on_cpu(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def fast_linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`torch.nn.functional.linear`, which also does the work wherever a gradient is needed."""
    operands = [tensor for tensor in (x, weight, bias) if tensor is not None]
    if (
        HAS_AVX512
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and all(map(is_float32_on_cpu, operands))
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands))
    ):
        # As a 1 x 1 convolution on a channels-last image of one row, nothing is copied.
        row = x.reshape(1, 1, -1, x.shape[-1]).contiguous().permute(0, 3, 1, 2)
        kernel = weight.contiguous()[..., None, None]
        result = torch.mkldnn_convolution(row, kernel, bias, (0, 0), (1, 1), (1, 1), 1)
        return result.permute(0, 2, 3, 1).reshape(*x.shape[:-1], len(weight))
    return linear(x, weight, bias)


class FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return fast_linear(x, self.weight, self.bias)


class PointwiseConv(nn.Conv2d):
    """On one thread, PyTorch would send this convolution to MKL too."""

    def forward(self, x: Tensor) -> Tensor:
        if not (HAS_AVX512 and x.is_cpu):
            return super().forward(x)
        return fast_linear(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(
            0, 3, 1, 2
        )


def use_onednn_linear(network: nn.Module) -> None:
    """Only the layers' classes change, so their tensors keep their names."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FastLinear
        elif type(layer) is nn.Conv2d and (
            (layer.kernel_size, layer.stride, layer.padding, layer.groups)
            == ((1, 1), (1, 1), (0, 0), 1)
        ):
            layer.__class__ = PointwiseConv
