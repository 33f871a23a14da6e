"""The size that a dataset's objects need, and its tiles if they would still be too small."""

import io
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from statistics import median, quantiles
from threading import Lock

from PIL import Image

from hf_iod.data.records import Box, Sample
from hf_iod.data.splits import subsample
from hf_iod.media.images import ImageSource, load_image
from hf_iod.tiles import Window, tile_windows

MIN_OBJECT_PIXELS, MIN_OBJECT_SHARE = 12, 1 / 32  # at the model's size, and of that size
CLEAR_OBJECT_PIXELS, ENLARGEMENT = 20, 1.25
_MIN_IMAGE_SIZE, _SIZE_STEP = 224, 32  # what the backbones were trained at; their coarsest cell
_MIN_ZOOM = 1.5  # tiles that magnify less are not worth their time
_MIN_VISIBLE = 0.4  # of an object's area; a smaller part of it is neither target nor background
_MIN_EMPTY_TILES = 32

_DECODING = Lock()
_last_picture = lru_cache(maxsize=2)(load_image)


@dataclass(frozen=True)
class Tile:
    """An image source: a part of another."""

    picture: ImageSource
    window: Window
    as_displayed: bool

    def __call__(self) -> bytes:
        with _DECODING:  # a picture's tiles come in a row, from several threads
            picture: Image.Image = _last_picture(self.picture, self.as_displayed)
        picture.crop(self.window).save(file := io.BytesIO(), "BMP")
        return file.getvalue()

    def __str__(self) -> str:
        return f"{self.picture}, tile {self.window}"


def usual_side(samples: Sequence[Sample]) -> int:
    return round(median(max(sample.size_wh) for sample in samples))


def image_size_for(samples: Sequence[Sample], classes: Collection[str], most: int) -> int:
    """A little over the pictures' own size, or more if their smaller objects need it."""
    shares = [
        (box.w * box.h) ** 0.5 / max(sample.size_wh)
        for sample in samples
        for box in sample.only(classes).boxes
        if not box.crowd
    ]
    wanted = max(
        ENLARGEMENT * usual_side(samples), CLEAR_OBJECT_PIXELS / _lower_quartile(shares or [1.0])
    )
    return min(_SIZE_STEP * math.ceil(max(wanted, _MIN_IMAGE_SIZE) / _SIZE_STEP), most)


def tile_side_for(
    samples: Sequence[Sample], classes: Collection[str], input_side: int
) -> int | None:
    """A side that makes the smaller objects twice the least size, but enlarges no pixel."""
    objects = [
        ((box.w * box.h) ** 0.5, max(sample.size_wh))
        for sample in samples
        for box in sample.only(classes).boxes
        if not box.crowd
    ]
    least = max(MIN_OBJECT_PIXELS, MIN_OBJECT_SHARE * input_side)
    seen = [size * input_side / side for size, side in objects]
    if not objects or _lower_quartile(seen) >= least:
        return None
    small = _lower_quartile([size for size, _ in objects])
    side = max(round(small * input_side / (2 * least)), input_side)
    return side if usual_side(samples) >= _MIN_ZOOM * side else None


def tiled(
    samples: Sequence[Sample], classes: Collection[str], side: int, as_displayed: bool
) -> list[Sample]:
    """Every tile that has an object, and some that have none."""
    tiles = all_tiles(samples, side, as_displayed)
    empty = [tile for tile in tiles if all(box.crowd for box in tile.only(classes).boxes)]
    count = max((len(tiles) - len(empty)) // 4, _MIN_EMPTY_TILES)
    left_out = {tile.image for tile in empty} - {tile.image for tile in subsample(empty, count)}
    return [tile for tile in tiles if tile.image not in left_out]


def all_tiles(samples: Sequence[Sample], side: int, as_displayed: bool) -> list[Sample]:
    _last_picture.cache_clear()  # a file may have changed since an earlier task
    return [tile for sample in samples for tile in _tiles_of(sample, side, as_displayed)]


def _tiles_of(sample: Sample, side: int, as_displayed: bool) -> list[Sample]:
    windows = tile_windows(sample.size_wh, side)
    if len(windows) == 1:
        return [sample]
    tiles = []
    for window in windows:
        boxes = tuple(part for box in sample.boxes if (part := _part_in(box, window)))
        size_wh = window[2] - window[0], window[3] - window[1]
        tiles.append(Sample(Tile(sample.image, window, as_displayed), size_wh, boxes))
    if any(max(box.w, box.h) > side for box in sample.boxes):  # no tile shows those whole
        boxes = tuple(b._replace(crowd=b.crowd or max(b.w, b.h) < side / 2) for b in sample.boxes)
        tiles.append(replace(sample, boxes=boxes))
    return tiles


def _part_in(box: Box, window: Window) -> Box | None:
    part = box.part_in(window)
    is_sliver = part and part.w * part.h < _MIN_VISIBLE * box.w * box.h
    return part._replace(crowd=True) if part and is_sliver else part


def _lower_quartile(values: list[float]) -> float:
    return quantiles(values * 2, n=4, method="inclusive")[0]  # doubled, as it needs two values
