"""A loaded model that turns images into detections by class name."""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from hf_iod.console import say
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.detectors.runtime import Runtime
from hf_iod.hub.manifest import Framing, SceneRecord
from hf_iod.inference.options import DetectOptions, names_shown, require_classes
from hf_iod.inference.tiling import (
    MIN_SCORE,
    detect_in_tiles,
    join_framings,
    tile_side,
    tiling_advice,
)
from hf_iod.media.images import decoded
from hf_iod.media.sources import Picture, picture_of
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.pictures import Pictures
from hf_iod.modeling.postprocess import Predictions, best_pairs, postprocess
from hf_iod.prefetch import prefetch

_GPU_BATCH = 16  # a CPU gains nothing from batches
_AT_ONCE = 2  # images on a CPU: one fills the cores that the other's small operations leave idle


@dataclass(frozen=True)
class Prepared:
    """An image that is ready for the model. One that may be tiled is decoded in its turn."""

    picture: Picture
    size_wh: tuple[int, int]
    pixels: dict[int, Tensor]  # uint8, [3, H, W], by image size; none if it is to be tiled

    @property
    def shapes(self) -> list[torch.Size]:
        return [each.shape for each in self.pixels.values()]


class Predictor:
    """What `hf_iod.load` returns. No call affects another, so threads can share it.

    With `plain`, it gives that many of the best (query, class) pairs, as the papers score them.
    With `describe`, each picture's detections come with that descriptor of it.
    """

    def __init__(
        self,
        model: IncrementalDetector,
        options: DetectOptions | None = None,
        precision: str = "auto",
        plain: int | None = None,
        describe: SceneRecord | None = None,
    ) -> None:
        self.model, self.options, self._plain = model, options or DetectOptions(), plain
        self.classes, self._manifest = list(model.state.columns), model.history.manifest
        self._format, self._framings = self._manifest.input_format, self._manifest.framings
        self._runtime = Runtime(precision, self._format)
        self._describe, self.revision = describe, f"task-{len(self._manifest.tasks)}"
        self._has_run = self._has_advised = False
        require_classes(self.options, self.classes)

    def __call__(self, image: Any, **options: Any) -> list[dict[str, Any]]:
        """The detections in a path, a URL, a PIL image or an RGB array, by falling score."""
        return self.detect(picture_of(image), self.options_with(options)).to_json()

    def options_with(self, changes: dict[str, Any]) -> DetectOptions:
        options = self.options.changed(changes)
        require_classes(options, self.classes)
        return options

    def parallelism(self) -> tuple[int, int]:
        """How many calls at once, and how many pictures in each, keep its device busy."""
        on_cpu = self.model.device.type == "cpu"
        return (min(_AT_ONCE, torch.get_num_threads()), 1) if on_cpu else (1, _GPU_BATCH)

    def detect(self, picture: Picture, options: DetectOptions) -> Detections:
        return next(self.detect_prepared([self.prepare(picture, options)], options))

    def prepare(self, picture: Picture, options: DetectOptions) -> Prepared:
        """The part of the work that can run on other threads, ahead of the model."""
        with decoded(picture, self._format.as_displayed) as image:
            advice = options.tile == "auto" and tiling_advice(self._framings, image.size)
            if advice and not self._has_advised:
                self._has_advised = True
                say(advice)
            is_tiled = any(tile_side(each, image.size, options.tile) for each in self._framings)
            return Prepared(picture, image.size, {} if is_tiled else self._resized(image, None))

    def _resized(self, image: Image.Image, only: Collection[Framing] | None) -> dict[int, Tensor]:
        sizes = dict.fromkeys(framing.image_size for framing in only or self._framings)
        return {size: self._manifest.format_at(size).resize(image) for size in sizes}

    def detect_prepared(
        self, images: Iterable[Prepared], options: DetectOptions
    ) -> Iterator[Detections]:
        """One result for each image, in order."""
        wanted = options.classes and names_shown(options, self.classes)
        thresholds = self.model.state.thresholds_for(options.threshold)
        for found in self._detect_all(images, options, min(thresholds.values())):
            shown = found.shown(thresholds)
            yield shown.select(np.isin(shown.labels, wanted)) if wanted else shown

    def _detect_all(
        self, images: Iterable[Prepared], options: DetectOptions, threshold: float
    ) -> Iterator[Detections]:
        run = partial(self._run, threshold=threshold, unknown=options.unknown, only=None)
        for is_whole, alike in groupby(images, lambda each: bool(each.pixels)):
            if is_whole:
                yield from chain.from_iterable(self._map(run, alike))
            else:
                yield from (self._in_tiles(each.picture, options) for each in alike)

    def _map(
        self, run: Callable[[list[Prepared]], list[Detections]], images: Iterator[Prepared]
    ) -> Iterator[list[Detections]]:
        """On a GPU, in batches of one shape. On a CPU, singly, with the next one under way."""
        if self.model.device.type != "cpu":
            for _, alike in groupby(images, lambda each: each.shapes):
                while batch := list(islice(alike, _GPU_BATCH)):
                    yield run(batch)
            return
        singles = ([each] for each in images)
        first = list(islice(singles, _AT_ONCE))
        # The first run may convert the networks, and Ctrl-C could not stop that on another thread.
        if len(first) < _AT_ONCE or not self._has_run:
            yield from map(run, first)
            first = []
        yield from prefetch(run, chain(first, singles), self.parallelism()[0])

    def _in_tiles(self, picture: Picture, options: DetectOptions) -> Detections:
        """Each head sees the picture in its own tiles, or whole."""
        with decoded(picture, self._format.as_displayed) as image:
            by_side: dict[int | None, list[Framing]] = {}
            for framing in self._framings:
                by_side.setdefault(tile_side(framing, image.size, options.tile), []).append(framing)
            groups: list[Detections] = []
            for side, only in by_side.items():
                detect = partial(self._in_images, only, options.unknown, MIN_SCORE if side else 0)
                groups += [detect_in_tiles(image, side, detect)] if side else detect([image])
        learned = self._manifest.learned_classes
        return join_framings(groups, [name for name in self.classes if name not in learned])

    def _in_images(
        self, only: list[Framing], unknown: bool, threshold: float, images: Iterable[Image.Image]
    ) -> Iterator[Detections]:
        prepared = (Prepared(image, image.size, self._resized(image, only)) for image in images)
        run = partial(self._run, threshold=threshold, unknown=unknown, only=only)
        return chain.from_iterable(self._map(run, prepared))

    @torch.no_grad()
    def _run(
        self, batch: list[Prepared], threshold: float, unknown: bool, only: list[Framing] | None
    ) -> list[Detections]:
        def pixel_values_at(size: int) -> Tensor:
            pixels = torch.stack([each.pixels[size] for each in batch]).to(self.model.device)
            return self._format.normalize(pixels).to(self.model.dtype)

        pictures = Pictures(pixel_values_at, self.model.detector.backbone, self._runtime)
        output, self._has_run = self.model.detect(pictures, unknown, only), True
        found = (
            best_pairs(output, index, self._plain, unknown)
            if self._plain
            else postprocess(output, index, threshold, unknown)
            for index in range(len(batch))
        )
        novelty, describe = self.model.novelty(pictures, only), self._describe
        if describe and (not only or describe.framing in only):
            features = pictures.features(describe.framing)
            descriptors = list(self.model.describe_pictures(features, describe).cpu().numpy())
        else:
            descriptors = [None] * len(batch)
        return [
            replace(
                named(each, self.classes, batch[index].size_wh),
                novelty=None if novelty is None else novelty[index].item(),
                descriptor=descriptors[index],
            )
            for index, each in enumerate(found)
        ]


def named(found: Predictions, classes: Sequence[str], size_wh: tuple[int, int]) -> Detections:
    """With names for labels, and boxes in pixels."""
    names = [*classes, UNKNOWN]  # the unknown label is -1
    labels = [names[label] for label in found.labels.tolist()]
    return Detections.of(labels, found.scores, found.boxes_xyxy * torch.tensor(size_wh * 2))
