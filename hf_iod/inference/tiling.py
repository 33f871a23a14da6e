"""Detecting in tiles: for the heads that were taught on them, or for all if `--tile N` asks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from PIL import Image

from hf_iod.boxes import box_ioa, box_iou, box_size
from hf_iod.detections import DEFAULT_THRESHOLD, UNKNOWN, Array, Detections
from hf_iod.hub.manifest import Framing
from hf_iod.inference.seams import join_tiles
from hf_iod.modeling.postprocess import SAME_OBJECT_IOU
from hf_iod.tiles import tile_windows

MIN_SCORE = 0.01  # of a tile's detections, whatever the threshold
_FAR_LARGER = 2

TileChoice = Literal["auto", "off"] | int
Detect = Callable[[Iterable[Image.Image]], Iterator[Detections]]


def tile_side(framing: Framing, size_wh: tuple[int, int], choice: TileChoice) -> int | None:
    """The side of the tiles that a head sees this picture in, if it does not see it whole."""
    if isinstance(choice, int):
        return choice if max(size_wh) > choice else None
    return framing.tile_for(size_wh) if choice == "auto" else None


def tiling_advice(framings: Iterable[Framing], size_wh: tuple[int, int]) -> str | None:
    """For a picture that is far larger than any that some class was taught on."""
    sides = [max(each.picture_side, each.image_size) for each in framings if not each.tile]
    if not sides or max(size_wh) < _FAR_LARGER * min(sides):
        return None
    return (
        f"A picture of {max(size_wh)} px is far larger than those that the model was taught on, "
        f"and is scaled down. If its objects are small, --tile {min(sides)} looks for them in "
        f"{len(tile_windows(size_wh, min(sides)))} tiles, each of which takes as long as a picture."
    )


def detect_in_tiles(picture: Image.Image, side: int, detect: Detect) -> Detections:
    """`detect` gives each image's detections over MIN_SCORE."""
    windows = tile_windows(picture.size, side)
    [whole], tiles, kinds = detect([picture]), list(detect(map(picture.crop, windows))), []
    for is_unknown in (False, True):  # apart, so that asking for unknowns changes no known object
        own, *parts = (
            each.select((each.labels == UNKNOWN) == is_unknown) for each in [whole, *tiles]
        )
        kinds.append(_with_large_objects(join_tiles(parts, windows, picture.size), own, side))
    return replace(
        Detections.joined(kinds),
        views=len(windows),
        novelty=whole.novelty,
        descriptor=whole.descriptor,
    )


def _with_large_objects(parts: Detections, whole: Detections, side: int) -> Detections:
    """No tile shows an object whole that is larger than it. Its pieces give way to it."""
    large = whole.select(box_size(whole.boxes_xyxy).max(1) > side)
    inside = box_ioa(parts.boxes_xyxy, large.boxes_xyxy) > 0.7
    pieces = inside & (parts.labels[:, None] == large.labels) & (large.scores > DEFAULT_THRESHOLD)
    pieces &= box_size(parts.boxes_xyxy).max(1)[:, None] > side / 2
    return Detections.joined([parts.select(~pieces.any(1)), large])


def join_framings(groups: Sequence[Detections], base_classes: Sequence[str]) -> Detections:
    """The detections of heads that saw a picture in different tiles, by falling score.

    A shown class takes an object from the base's, or from an unknown. Else the higher score does.
    """

    def ranks(found: Detections) -> Array:
        kinds = (found.labels != UNKNOWN).astype(int) + ~np.isin(
            found.labels, [*base_classes, UNKNOWN]
        )
        return found.scores + kinds * (found.scores > DEFAULT_THRESHOLD)

    kept = []
    for own in groups:
        is_taken = np.zeros(len(own.scores), bool)
        for other in (each for each in groups if each is not own):
            on_it = box_iou(own.boxes_xyxy, other.boxes_xyxy) > SAME_OBJECT_IOU
            may_take = (own.labels == UNKNOWN)[:, None] | (other.labels != UNKNOWN)
            is_taken |= (on_it & may_take & (ranks(other) > ranks(own)[:, None])).any(1)
        kept.append(own.select(~is_taken))
    found = replace(
        Detections.joined(kept),
        views=max(each.views for each in groups),
        novelty=min((each.novelty for each in groups if each.novelty is not None), default=None),
        descriptor=next((each.descriptor for each in groups if each.descriptor is not None), None),
    )
    return found.best(len(found.scores))
