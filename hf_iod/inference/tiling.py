"""Detecting in a picture that is far larger than those a model was taught on.

Such a picture either holds more scene (a mosaic, an aerial survey) or only more pixels (a phone's
photo). Tiles help the first and harm the second, so the whole picture is looked at first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from hf_iod.boxes import box_ioa, box_size
from hf_iod.detections import Array, Detections
from hf_iod.inference.seams import join_tiles
from hf_iod.options import DEFAULT_THRESHOLD
from hf_iod.tiles import Window, tile_windows

FAR_LARGER = 2  # times the side of the pictures that the model was taught on
MIN_SCORE = 0.01  # of a tile's detections, whatever the threshold
MIN_GAIN = 2  # tiles must find this many new objects for each one that the whole picture shows
_MAX_TILES_A_SIDE = 12  # unless the side was asked for, or taught
_PROBES = 4  # tiles that decide, for a picture that shows objects as a whole

TileChoice = Literal["auto", "off"] | int
Detect = Callable[[Iterable[Image.Image]], Iterator[Detections]]


@dataclass(frozen=True)
class Tiling:
    side: int
    is_certain: bool  # if not, the picture's content decides


def tiling_for(
    taught_on: tuple[int, bool], size_wh: tuple[int, int], choice: TileChoice
) -> Tiling | None:
    """`taught_on` is the manifest's `taught_side`."""
    longest, (taught, on_tiles) = max(size_wh), taught_on
    if choice != "auto":
        return Tiling(choice, True) if choice != "off" and longest > choice else None
    if on_tiles:
        return Tiling(taught, True) if longest > 1.25 * taught else None
    if longest < FAR_LARGER * taught:
        return None
    return Tiling(max(taught, longest // _MAX_TILES_A_SIDE), False)


def detect_in_tiles(picture: Image.Image, tiling: Tiling, detect: Detect) -> Detections:
    """`detect` gives each image's detections down to MIN_SCORE, or lower."""
    [whole], windows = detect([picture]), tile_windows(picture.size, tiling.side)
    done: dict[Window, Detections] = {}

    def in_tiles(chosen: list[Window]) -> list[Detections]:
        new = [window for window in chosen if window not in done]
        for window, found in zip(new, detect(map(picture.crop, new)), strict=True):
            done[window] = found.select(found.scores > MIN_SCORE)
        return [done[window] for window in chosen]

    if not (tiling.is_certain or _holds_more_scene(whole, tiling.side, windows, in_tiles)):
        return whole
    parts = join_tiles(in_tiles(windows), windows, picture.size)
    found = _with_large_objects(parts, whole, tiling.side)
    return replace(found.best(len(found.scores)), views=len(windows))


def _holds_more_scene(
    whole: Detections,
    side: int,
    windows: list[Window],
    in_tiles: Callable[[list[Window]], list[Detections]],
) -> bool:
    shown = _confident(whole)
    if not len(shown):
        return True
    if np.median(box_size(shown).max(1)) > side:  # larger than any picture that it was taught on
        return False
    probes = [
        windows[i] for i in np.linspace(0, len(windows) - 1, 2 * _PROBES + 1, dtype=int)[1::2]
    ]
    new = seen = 0.0
    for window, found in zip(probes, in_tiles(probes), strict=True):
        boxes = _confident(found) + window[:2] * 2
        new += (box_ioa(boxes, shown).sum(1) < 0.5).sum()
        seen += box_ioa(shown, np.array([window], float)).sum()
    return new > MIN_GAIN * seen


def _with_large_objects(parts: Detections, whole: Detections, side: int) -> Detections:
    """No tile shows an object whole that is larger than it. Its pieces give way to it."""
    large = whole.select((box_size(whole.boxes_xyxy).max(1) > side) & (whole.scores > MIN_SCORE))
    inside = box_ioa(parts.boxes_xyxy, large.boxes_xyxy) > 0.7
    pieces = inside & (parts.labels[:, None] == large.labels) & (large.scores > DEFAULT_THRESHOLD)
    pieces &= box_size(parts.boxes_xyxy).max(1)[:, None] > side / 2
    return Detections.joined([parts.select(~pieces.any(1)), large])


def _confident(found: Detections) -> Array:
    return found.boxes_xyxy[found.scores > DEFAULT_THRESHOLD]
