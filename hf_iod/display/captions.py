"""Where a box's caption goes, and in which font."""

from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np
from PIL import ImageFont

from hf_iod.boxes import box_ioa
from hf_iod.detections import Array

MAX_HIDDEN = 0.15  # of any box's area, by all captions together


def place_captions(
    boxes_xyxy: Array, sizes_wh: Sequence[tuple[float, float] | None], picture_wh: tuple[int, int]
) -> list[Array | None]:
    """A rectangle that touches each box, or None where any would hide an object or a caption.

    Earlier boxes choose first. A box with no size has no caption.
    """
    hidden, taken = np.zeros(len(boxes_xyxy)), np.empty((0, 4))
    places: list[Array | None] = []
    for (x0, y0, x1, y1), size in zip(boxes_xyxy, sizes_wh, strict=True):
        places.append(None)
        if size is None:
            continue
        w, h = size
        corners = [(x, y) for y in (y0 - h, y1, y0) for x in (x0, x1 - w)] + [
            (x1, y0),
            (x0 - w, y0),
        ]
        low = np.array(corners).clip(0, np.maximum(np.subtract(picture_wh, size), 0))
        candidates = np.hstack([low, low + size])
        shares = box_ioa(boxes_xyxy, candidates)
        is_free = ((hidden[:, None] + shares <= MAX_HIDDEN) | (shares < 0.01)).all(0)
        is_free &= (box_ioa(candidates, taken) < 0.05).all(1)
        if is_free.any():
            best = int(is_free.argmax())
            places[-1], hidden = candidates[best], hidden + shares[:, best]
            taken = np.vstack([taken, candidates[best]])
    return places


def place_legend(
    boxes_xyxy: Array, sizes_wh: Sequence[tuple[float, float]], picture_wh: tuple[int, int]
) -> list[list[float]]:
    """A rectangle for each line, in the corner of the picture where they hide least."""
    if not sizes_wh:
        return []
    line = np.max(sizes_wh, 0)
    size = line * (1, len(sizes_wh))
    low = np.array([(0, 0), (1, 0), (0, 1), (1, 1)]) * np.maximum(picture_wh - size, 0)
    x, y = low[box_ioa(boxes_xyxy, np.hstack([low, low + size])).sum(0).argmin()]
    return [[x, y + i * line[1], x + line[0], y + (i + 1) * line[1]] for i in range(len(sizes_wh))]


def font_for(text: str, size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans, or else the installed font that has most of the text's characters."""
    return _font(_font_file("".join(sorted(set(text).difference("0123456789. ")))), size)


_font = lru_cache(maxsize=64)(ImageFont.truetype)


@cache
def _font_file(characters: str) -> str:
    import matplotlib  # slow to import

    usual = str(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"))
    if characters.isascii():
        return usual
    wanted = set(map(ord, f"{characters}0."))
    if wanted <= _code_points(usual):
        return usual
    from matplotlib.font_manager import findSystemFonts

    installed = sorted(findSystemFonts(), key=lambda path: ("Regular" not in path, len(path), path))
    return max([usual, *installed], key=lambda path: len(wanted & _code_points(path)))


@cache
def _code_points(font_file: str) -> frozenset[int]:
    from matplotlib.ft2font import FT2Font

    try:
        font = FT2Font(font_file)
        return frozenset(font.get_charmap() if font.scalable else ())
    except (OSError, RuntimeError):
        return frozenset()
