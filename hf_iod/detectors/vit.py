"""A vision transformer as a backbone. It has one scale, and the heads read three."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn
from torch.nn.functional import interpolate

STRIDES = 8, 16, 32


class VitMaps(nn.Module):
    """The maps that the base reads, and then the nearest of them resized to each of STRIDES.

    The network sees a square of whole windows, which are `unit` pixels long.
    """

    def __init__(
        self, stem: nn.Module, call: Callable[[Any, Tensor], list[Tensor]], unit: int
    ) -> None:
        super().__init__()
        self.stem, self._call, self._unit = stem, call, unit

    def forward(self, pixel_values: Tensor) -> list[Tensor]:
        size = pixel_values.shape[2:]
        side = -(-max(size) // self._unit) * self._unit
        own = self._call(self.stem, _resized(pixel_values, [side, side]))
        nearest = (min(own, key=lambda level: abs(side / level.shape[2] - s)) for s in STRIDES)
        sizes = ([-(-length // stride) for length in size] for stride in STRIDES)
        return [*own, *map(_resized, nearest, sizes)]


def _resized(maps: Tensor, size_hw: list[int]) -> Tensor:
    return maps if list(maps.shape[2:]) == size_hw else interpolate(maps, size_hw, mode="bilinear")
