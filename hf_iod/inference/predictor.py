"""A loaded model that turns images into detections by class name."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hf_iod.detections import UNKNOWN, Detections
from hf_iod.detectors.runtime import Runtime
from hf_iod.images import decoded
from hf_iod.inference.options import DetectOptions, require_classes
from hf_iod.inference.sources import Picture, picture_of
from hf_iod.inference.tiling import MIN_SCORE, Tiling, detect_in_tiles, tiling_for
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.postprocess import Predictions, postprocess, score_floor
from hf_iod.prefetch import prefetch

_GPU_BATCH = 16  # a CPU gains nothing from batches
_AT_ONCE = 2  # images on a CPU: one fills the cores that the other's small operations leave idle


@dataclass(frozen=True)
class Prepared:
    """An image that is ready for the model. One that may be tiled is decoded in its turn."""

    picture: Picture
    size_wh: tuple[int, int]
    pixels: Tensor | None  # resized, uint8, [3, H, W]
    tiling: Tiling | None = None


class Predictor:
    """What `hf_iod.load` returns. No call affects another, so threads can share it."""

    def __init__(
        self,
        model: IncrementalDetector,
        options: DetectOptions | None = None,
        precision: str = "auto",
    ) -> None:
        self.model, self.options = model, options or DetectOptions()
        self.classes, manifest = list(model.state.columns), model.history.manifest
        self._format, self._taught_on = manifest.input_format, manifest.taught_side()
        self._runtime = Runtime(manifest.precision(precision), self._format)
        self._has_run = False
        require_classes(self.options, self.classes)

    def __call__(self, image: Any, **options: Any) -> list[dict[str, Any]]:
        """The detections in a path, a URL, a PIL image or an RGB array, by falling score."""
        return self.detect(picture_of(image), self.options_with(options)).to_json()

    def options_with(self, changes: dict[str, Any]) -> DetectOptions:
        options = self.options.changed(changes)
        require_classes(options, self.classes)
        return options

    def detect(self, picture: Picture, options: DetectOptions) -> Detections:
        return next(self.detect_prepared([self.prepare(picture, options)], options))

    def prepare(self, picture: Picture, options: DetectOptions) -> Prepared:
        """The part of the work that can run on other threads, ahead of the model."""
        with decoded(picture, self._format.as_displayed) as image:
            tiling = tiling_for(self._taught_on, image.size, options.tile)
            pixels = None if tiling else self._format.resize(image)
            return Prepared(picture, image.size, pixels, tiling)

    def detect_prepared(
        self, images: Iterable[Prepared], options: DetectOptions
    ) -> Iterator[Detections]:
        """One result for each image, in order."""
        wanted = options.classes and [*options.classes, UNKNOWN]
        for found in self._in_batches(images, options.threshold, options.unknown):
            keep = found.scores > options.threshold
            yield found.select(keep & np.isin(found.labels, wanted) if wanted else keep)

    def _in_batches(
        self, images: Iterable[Prepared], threshold: float, unknown: bool
    ) -> Iterator[Detections]:
        for tiling, alike in groupby(images, lambda each: each.tiling):
            if tiling:
                yield from (self._in_tiles(each.picture, tiling, unknown) for each in alike)
            else:
                run = partial(self._run, threshold=threshold, unknown=unknown)
                yield from chain.from_iterable(self._map(run, alike))

    def _map(
        self, run: Callable[[list[Prepared]], list[Detections]], images: Iterator[Prepared]
    ) -> Iterator[list[Detections]]:
        """On a GPU, in batches of one shape. On a CPU, singly, with the next one under way."""
        if self.model.device.type != "cpu":
            for _, alike in groupby(images, lambda each: getattr(each.pixels, "shape", None)):
                while batch := list(islice(alike, _GPU_BATCH)):
                    yield run(batch)
            return
        singles = ([each] for each in images)
        first = list(islice(singles, _AT_ONCE))
        # The first run may convert the networks, and Ctrl-C could not stop that on another thread.
        if len(first) < _AT_ONCE or not self._has_run:
            yield from map(run, first)
            first = []
        yield from prefetch(run, chain(first, singles), min(_AT_ONCE, torch.get_num_threads()))

    def _in_tiles(self, picture: Picture, tiling: Tiling, unknown: bool) -> Detections:
        with decoded(picture, self._format.as_displayed) as image:
            return detect_in_tiles(image, tiling, partial(self._in_images, unknown))

    def _in_images(self, unknown: bool, images: Iterable[Image.Image]) -> Iterator[Detections]:
        prepared = (Prepared(image, image.size, self._format.resize(image)) for image in images)
        return self._in_batches(prepared, MIN_SCORE, unknown)

    @torch.no_grad()
    def _run(self, batch: list[Prepared], threshold: float, unknown: bool) -> list[Detections]:
        pixels = torch.stack([each.pixels for each in batch if each.pixels is not None])
        values = self._format.normalize(pixels.to(self.model.device)).to(self.model.dtype)
        features = Features(values, self.model.detector.backbone, self._runtime)
        output = self.model.detect(features, unknown, score_floor(threshold, unknown))
        self._has_run = True
        return [
            named(postprocess(output, index, threshold, unknown), self.classes, each.size_wh)
            for index, each in enumerate(batch)
        ]


def named(found: Predictions, classes: Sequence[str], size_wh: tuple[int, int]) -> Detections:
    """With names for labels, and boxes in pixels."""
    names = [*classes, UNKNOWN]  # the unknown label is -1
    labels = [names[label] for label in found.labels.tolist()]
    return Detections.of(labels, found.scores, found.boxes_xyxy * torch.tensor(size_wh * 2))
