"""Frozen 3 x 3 convolutions with a quarter of the multiplications, for CPUs.

This is Winograd's F(4 x 4, 3 x 3), as in Lavin and Gray, "Fast Algorithms for Convolutional Neural
Networks". Each 6 x 6 tile is taken to a basis where convolving is one product for each of 36 cells.
"""

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hf_iod.detectors.linear import is_float32_on_cpu

MIN_CHANNELS = 128  # with fewer, changing the basis costs more than it saves
MIN_CELLS = 150  # on smaller maps, reading the larger kernel costs more than it saves
_TILE, _STEP = 6, 4
_OF_INPUT = torch.tensor(
    [
        [4.0, 0, -5, 0, 1, 0],
        [0, -4, -4, 1, 1, 0],
        [0, 4, -4, -1, 1, 0],
        [0, -2, -1, 2, 1, 0],
        [0, 2, -1, -2, 1, 0],
        [0, 4, 0, -5, 0, 1],
    ]
)
_OF_KERNEL = (
    torch.tensor([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
)
_TO_OUTPUT = torch.tensor(
    [[1.0, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
)


class WinogradConv(nn.Module):
    """Half precision is too coarse for the change of basis, and a GPU has kernels of its own."""

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self._kernel: Tensor | None = None  # four times the weight's size, so made on first use

    def forward(self, x: Tensor) -> Tensor:
        batch, channels, height, width = x.shape
        if not (is_float32_on_cpu(x) and height * width >= MIN_CELLS):
            return self.conv(x)
        if self._kernel is None:
            self._kernel = _on_both_axes(_OF_KERNEL, self.conv.weight.detach().permute(2, 3, 1, 0))
        margins = 0, 0, 1, 1 + -width % _STEP, 1, 1 + -height % _STEP
        tiles = pad(x.permute(0, 2, 3, 1), margins).unfold(1, _TILE, _STEP).unfold(2, _TILE, _STEP)
        rows, columns = tiles.shape[1:3]
        cells = _on_both_axes(_OF_INPUT, tiles.permute(4, 5, 0, 1, 2, 3))
        products = cells.view(_TILE, _TILE, -1, channels) @ self._kernel
        if self.conv.bias is not None:
            products[1, 1] += self.conv.bias  # this cell adds to every output of its tile once
        blocks = _on_both_axes(_TO_OUTPUT, products).view(_STEP, _STEP, batch, rows, columns, -1)
        image = blocks.permute(2, 3, 0, 4, 1, 5).reshape(batch, rows * _STEP, columns * _STEP, -1)
        return image[:, :height, :width].contiguous().permute(0, 3, 1, 2)


def _on_both_axes(matrix: Tensor, squares: Tensor) -> Tensor:
    """Multiply the first two axes of `squares` by `matrix`."""
    new, old = matrix.shape
    half_done = (matrix @ squares.reshape(old, -1)).view(new, old, -1)
    return (matrix @ half_done).view(new, new, *squares.shape[2:])


def use_winograd(network: nn.Module) -> None:
    """Wrap every convolution that gains by it."""
    for name, conv in list(network.named_modules()):
        if (
            isinstance(conv, nn.Conv2d)
            and (conv.kernel_size, conv.padding) == ((3, 3), (1, 1))
            and (conv.stride, conv.dilation, conv.groups) == ((1, 1), (1, 1), 1)
            and min(conv.in_channels, conv.out_channels) >= MIN_CHANNELS
        ):
            network.set_submodule(name, WinogradConv(conv))
