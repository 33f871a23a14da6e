"""Images that are alike. A mirrored or turned one counts, as augmented exports have those.

A near-duplicate, such as the next frame of a video, has the same layout. A copy also has the same
pixels, but for resizing and compression; on a fixed camera, all pictures may be near-duplicates.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from hf_iod.data.records import Sample
from hf_iod.media.images import thumbnail
from hf_iod.prefetch import prefetch

MIN_CORRELATION = 0.95  # between the layouts of near-duplicates
MAX_COPY_DIFFERENCE = 12  # of 255, in any pixel of the thumbnails
_SIDE, _LAYOUT_SIDE = 24, 12
_ROWS_AT_ONCE = 512


@dataclass
class Thumbnails:
    pixels: np.ndarray  # uint8, [N, side, side, 3]

    @classmethod
    def of(cls, samples: Sequence[Sample]) -> "Thumbnails":
        return cls(
            np.stack(list(prefetch(lambda s: np.asarray(thumbnail(s.image, _SIDE)), samples)))
        )

    @cached_property
    def _colours(self) -> np.ndarray:
        return self.pixels.mean((1, 2))

    def copies_of(self, index: int) -> np.ndarray:
        """[N]: a mask, which has that image itself too."""
        mask = np.abs(self._colours - self._colours[index]).max(1) <= MAX_COPY_DIFFERENCE / 3
        others, turned = self.pixels[mask].astype(np.int16), _turned(self.pixels[index, None])
        differences = [np.abs(others - each).max((1, 2, 3)) for each in turned]
        mask[mask] = np.min(differences, 0) <= MAX_COPY_DIFFERENCE
        return mask


def copies_among(samples: Sequence[Sample], originals: Sequence[Sample]) -> list[Sample]:
    """Those that have an original's objects, at the same sizes, and its pixels."""
    by_objects: dict[tuple[str, ...], list[Sample]] = defaultdict(list)
    for sample in (each for each in originals if each.boxes):
        by_objects[_names(sample)].append(sample)
    sizes = {names: np.array(list(map(_sizes, group))) for names, group in by_objects.items()}
    suspects = {}
    for sample in (each for each in samples if _names(each) in by_objects):
        is_near = np.abs(sizes[_names(sample)] - _sizes(sample)).max(1) < 0.01
        if is_near.any():
            suspects[sample] = [by_objects[_names(sample)][i] for i in np.flatnonzero(is_near)]
    involved = list({*suspects, *(each for group in suspects.values() for each in group)})
    pixels = dict(zip(involved, Thumbnails.of(involved).pixels, strict=True)) if involved else {}
    return [
        sample
        for sample, group in suspects.items()
        if Thumbnails(np.stack([pixels[each] for each in (sample, *group)])).copies_of(0)[1:].any()
    ]


def near_duplicate_groups(samples: Sequence[Sample]) -> list[list[int]]:
    """Indices of `samples`, grouped by chains of near-duplicates. Most groups have one image."""
    from scipy.sparse import csr_array, vstack  # slow to import
    from scipy.sparse.csgraph import connected_components

    pixels, step = Thumbnails.of(samples).pixels, _SIDE // _LAYOUT_SIDE
    layouts = pixels.reshape(-1, _LAYOUT_SIDE, step, _LAYOUT_SIDE, step, 3).mean((2, 4), np.float32)
    layouts -= layouts.mean((1, 2), keepdims=True)  # a shared colour cast alone is no likeness
    layouts /= np.sqrt(np.square(layouts).sum((1, 2, 3), keepdims=True)).clip(min=1e-6)
    vectors, photos = layouts.reshape(len(samples), -1), _photo_numbers(samples)
    links = []
    for rows in np.array_split(np.arange(len(samples)), -(-len(samples) // _ROWS_AT_ONCE)):
        is_linked = photos[rows, None] == photos
        for turned in _turned(layouts[rows]):
            is_linked |= turned.reshape(len(rows), -1) @ vectors.T > MIN_CORRELATION
        links.append(csr_array(is_linked))
    count, labels = connected_components(vstack(links), directed=False)
    groups: list[list[int]] = [[] for _ in range(count)]
    for index, label in enumerate(labels):
        groups[label].append(index)
    return groups


def _photo_numbers(samples: Sequence[Sample]) -> np.ndarray:
    """In Roboflow's names, what comes before `.rf.` is the photo that the file was made from."""
    parts = (Path(str(sample.image)).name.partition(".rf.") for sample in samples)
    names = [photo if mark else f"/{index}" for index, (photo, mark, _) in enumerate(parts)]
    return np.unique(names, return_inverse=True)[1]


def _turned(images: np.ndarray) -> list[np.ndarray]:
    """The eight symmetries of each of [N, side, side, 3]."""
    return [
        np.rot90(each, turns, (1, 2)) for each in (images, images[:, ::-1]) for turns in range(4)
    ]


def _names(sample: Sample) -> tuple[str, ...]:
    return tuple(sorted(box.name for box in sample.boxes))


def _sizes(sample: Sample) -> list[float]:
    area = sample.size_wh[0] * sample.size_wh[1]
    return sorted((box.w * box.h / area) ** 0.5 for box in sample.boxes)
