"""Detecting in a picture that is far larger than those a model was taught on.

Such a picture either holds more scene (a mosaic, an aerial survey) or only more pixels (a phone's
photo). Tiles help the first and harm the second, so the whole picture is looked at first.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from PIL import Image

from hf_iod.boxes import box_ioa, box_iou, box_size
from hf_iod.detections import Array, Detections
from hf_iod.inference.seams import join_tiles
from hf_iod.options import DEFAULT_THRESHOLD
from hf_iod.tiles import Window, tile_windows

FAR_LARGER = 2  # times the side of the pictures that the model was taught on
MIN_SCORE = 0.01  # of a tile's detections, whatever the threshold
# Tiles are used if they add this many objects each, or this many times the whole picture's.
MIN_GAIN_A_TILE, MIN_GAIN_RATIO = 0.1, 5
# With over this share of its objects longer than this many tiles, a picture is an ordinary scene.
# An object that filled a taught picture is one tile long, and its box here is loose.
_LARGE_SHARE, _LARGE_TILES = 0.1, 1.25
_MAX_TILES_A_SIDE = 12  # unless the side was asked for, or taught
_PROBES = 4  # tiles that are tried first; if they add nothing, the others are not run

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

    def joined(chosen: list[Window]) -> Detections:
        return join_tiles(in_tiles(chosen), chosen, picture.size)

    shown = _confident(whole)
    if not tiling.is_certain and len(shown.scores):
        if (box_size(shown.boxes_xyxy).max(1) > _LARGE_TILES * tiling.side).mean() > _LARGE_SHARE:
            return whole
        probes = np.linspace(0, len(windows) - 1, 2 * _PROBES + 1, dtype=int)[1::2]
        probed = joined([windows[i] for i in dict.fromkeys(probes)])
        if not len(_new_objects(probed, shown, tiling.side).scores):
            return whole
    parts = joined(windows)

    def of_tiles(found: Detections) -> Detections:
        return replace(found.best(len(found.scores)), views=len(windows))

    is_lost = ~(box_iou(shown.boxes_xyxy, _confident(parts).boxes_xyxy) > 0.5).any(1)
    new = _new_objects(parts, shown, tiling.side)
    gain = _sure_objects(new.scores) - _sure_objects(shown.scores[is_lost])
    if tiling.is_certain or gain > MIN_GAIN_A_TILE * len(windows):
        found = _with_large_objects(parts, whole, tiling.side)
        # What only the whole picture shows stays in the ranking, under the default threshold.
        rest = _not_among(whole.select(whole.scores > MIN_SCORE), found)
        rest = replace(rest, scores=rest.scores * DEFAULT_THRESHOLD)
        return of_tiles(Detections.joined([found, rest]))
    if gain <= MIN_GAIN_RATIO * _sure_objects(shown.scores):
        return whole
    # It may still be an ordinary scene, so the few new objects only join the others.
    return of_tiles(Detections.joined([_not_among(whole, new), new]))


def _not_among(found: Detections, others: Detections) -> Detections:
    """Those that are not the same object, with the same label, as one of the `others`."""
    is_same = box_iou(found.boxes_xyxy, others.boxes_xyxy) > 0.5
    return found.select(~(is_same & (found.labels[:, None] == others.labels)).any(1))


def _new_objects(parts: Detections, shown: Detections, side: int) -> Detections:
    """The confident ones that fit in a tile, and lie on none of `shown`."""
    parts = _confident(parts.select(box_size(parts.boxes_xyxy).max(1) <= side))
    return parts.select(box_ioa(parts.boxes_xyxy, shown.boxes_xyxy).sum(1) < 0.5)


def _sure_objects(scores: Array) -> float:
    """A count in which a detection at the default threshold is nothing, and a certain one is 1."""
    return float((scores - DEFAULT_THRESHOLD).sum() / (1 - DEFAULT_THRESHOLD))


def _with_large_objects(parts: Detections, whole: Detections, side: int) -> Detections:
    """No tile shows an object whole that is larger than it. Its pieces give way to it."""
    large = whole.select((box_size(whole.boxes_xyxy).max(1) > side) & (whole.scores > MIN_SCORE))
    inside = box_ioa(parts.boxes_xyxy, large.boxes_xyxy) > 0.7
    pieces = inside & (parts.labels[:, None] == large.labels) & (large.scores > DEFAULT_THRESHOLD)
    pieces &= box_size(parts.boxes_xyxy).max(1)[:, None] > side / 2
    return Detections.joined([parts.select(~pieces.any(1)), large])


def _confident(found: Detections) -> Detections:
    return found.select(found.scores > DEFAULT_THRESHOLD)
