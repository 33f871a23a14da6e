"""Matrix products in float32 through oneDNN, on processors with AVX-512.

PyTorch sends them to MKL, which runs at under half that speed on AMD's.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import linear

HAS_WIDE_VECTORS = (
    torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability() == "AVX512"
)
MIN_MULTIPLICATIONS = 2**20  # with fewer, the call costs more than it saves


def is_float32_on_processor(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def product(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `linear`, which it leaves the work to wherever a gradient is wanted."""
    operands = [tensor for tensor in (x, weight, bias) if tensor is not None]
    if (
        HAS_WIDE_VECTORS
        and x.numel() * len(weight) >= MIN_MULTIPLICATIONS
        and (weight.is_contiguous() or weight.T.is_contiguous())
        and all(map(is_float32_on_processor, operands))
        and not (torch.is_grad_enabled() and any(tensor.requires_grad for tensor in operands))
    ):
        return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")
    return linear(x, weight, bias)


class FastLinear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return product(x, self.weight, self.bias)


class PointwiseConv(nn.Conv2d):
    """On one thread, PyTorch would send this convolution to MKL too."""

    def forward(self, x: Tensor) -> Tensor:
        if not (HAS_WIDE_VECTORS and x.is_cpu):
            return super().forward(x)
        return product(x.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


def use_fast_products(network: nn.Module) -> None:
    """Only the layers' classes change, so their tensors keep their names."""
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = FastLinear
        elif type(layer) is nn.Conv2d and (
            (layer.kernel_size, layer.stride, layer.padding, layer.groups)
            == ((1, 1), (1, 1), (0, 0), 1)
        ):
            layer.__class__ = PointwiseConv
