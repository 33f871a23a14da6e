"""Cutting a large picture into overlapping square tiles."""

import math
from itertools import product

Window = tuple[int, int, int, int]  # xyxy, in pixels of the picture

OVERLAP = 0.2  # the least share of a tile that its neighbour sees too, as in SAHI


def tile_windows(size_wh: tuple[int, int], side: int) -> list[Window]:
    """Row by row. A picture that fits in one tile is its own only window."""
    columns, rows = (_spans(length, side) for length in size_wh)
    return [(x0, y0, x1, y1) for (y0, y1), (x0, x1) in product(rows, columns)]


def _spans(length: int, side: int) -> list[tuple[int, int]]:
    if length <= side:
        return [(0, length)]
    gaps = math.ceil((length - side) / (side * (1 - OVERLAP)))
    starts = (round(index * (length - side) / gaps) for index in range(gaps + 1))
    return [(start, start + side) for start in starts]
