"""The features of a dataset's images, cached so that each frozen network runs once per image."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from hf_iod.console import progress
from hf_iod.data.records import Sample
from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.runtime import Runtime
from hf_iod.detectors.transformer import PER_QUERY, Queries
from hf_iod.media.images import ImageSource
from hf_iod.modeling.features import Features
from hf_iod.prefetch import prefetch
from hf_iod.training.cache import content_key, map_names, pack_maps, unpack_maps
from hf_iod.training.run import Run

R = TypeVar("R")


@dataclass
class FeatureStore:
    """Features for a dataset's images, through the run's cache if it has one.

    A key is a digest of the resized pixels, the base's weights, the precision and whatever was
    learned on the way, so an entry cannot be served for another image, size or model.
    """

    backbone: Backbone
    input_format: InputFormat
    base_digest: str
    run: Run
    _pixel_keys: dict[tuple[str, InputFormat, ImageSource], str] = field(default_factory=dict)

    @property
    def runtime(self) -> Runtime:
        asked = self.run.options.precision if self.run.device.type == "cpu" else None
        return Runtime(asked, self.input_format, for_training=True)

    def at_size(self, image_size: int) -> "FeatureStore":
        return replace(self, input_format=replace(self.input_format, longest_side=image_size))

    def pixels(self, sample: Sample) -> Tensor:
        return self.input_format.read(sample.image)[0]

    def pixel_values(self, pixels: Tensor) -> Tensor:
        return self.input_format.normalize(pixels.to(self.run.device))

    def features_of(self, pixels: Tensor) -> Features:
        """Of pixels that are not seen again, and so are not cached."""
        return Features(self.pixel_values(pixels)[None], self.backbone, self.runtime)

    def map(
        self, read: Callable[[Sample, Features], R], samples: Sequence[Sample], title: str
    ) -> list[R]:
        """One result for each sample, with the work shared between the processes."""
        return self.run.gather([read(*pair) for pair in self.stream(samples, title)])

    def stream(self, samples: Sequence[Sample], title: str) -> Iterator[tuple[Sample, Features]]:
        """This process's share of `samples`, decoded ahead of the model."""
        mine, digests = self.run.shard(samples), Digests()
        features = prefetch(lambda sample: self.features(sample, digests), mine)
        return progress(zip(mine, features, strict=True), title, len(mine))

    def features(self, sample: Sample, digests: "Digests") -> "CachedFeatures":
        model = self.base_digest + digests.of(self.backbone)
        view = model, self.input_format, sample.image
        key, pixels = self._pixel_keys.get(view), None
        if key is None:
            pixels = self.pixels(sample)
            precision = self.run.precision + self.runtime.precision_of(self.backbone)
            key = content_key(model, repr(self.input_format), precision, pixels)
            self._pixel_keys[view] = key
        return CachedFeatures(self, sample, key, pixels, digests)


class Digests:
    """Digests of what modules have learned, good for as long as none of them is trained."""

    def __init__(self) -> None:
        self._known: dict[nn.Module, str] = {}

    def of(self, module: nn.Module) -> str:
        if module not in self._known:
            parts = [part for pair in learned_state(module).items() for part in pair]
            self._known[module] = content_key(repr(module), *parts) if parts else ""
        return self._known[module]


class CachedFeatures(Features):
    """One image, whose pixels and maps are only fetched if something needs them."""

    def __init__(
        self, store: FeatureStore, sample: Sample, key: str, pixels: Tensor | None, digests: Digests
    ) -> None:
        self._store, self._sample, self._key, self._digests = store, sample, key, digests
        self._pixels, self._cache, self._device = pixels, store.run.cache, store.run.device
        self.runtime, self._backbone, self._known = store.runtime, store.backbone, {}

    @property
    def size_wh(self) -> tuple[int, int]:
        return self._store.input_format.size_wh(*self._sample.size_wh)

    @cached_property
    def pixel_values(self) -> Tensor:  # type: ignore[override]
        pixels = self._store.pixels(self._sample) if self._pixels is None else self._pixels
        return self._store.pixel_values(pixels)[None]

    @property
    def maps(self) -> list[Tensor]:
        return self.once("maps", lambda: self.last_maps(None))

    @torch.no_grad()
    def last_maps(self, levels: int | None) -> list[Tensor]:
        if self._cache is None:
            return self.runtime(self._backbone, self.pixel_values)[-(levels or 0) :]
        levels = levels or len(self._backbone.channels)
        packed = self._cache.get(self._key, map_names(levels))
        if packed is None:  # a miss is rounded like a hit, so a full cache changes no result
            with self._store.run.autocast():
                maps = self.runtime(self._backbone, self.pixel_values)
            self._cache.put(self._key, packed := pack_maps([level[0] for level in maps]))
        return [level[None] for level in unpack_maps(packed, levels, self._device)]

    def decode(self, path: nn.Module) -> Queries:
        if self._cache is None:
            return path(self.maps)
        key = content_key(self._key, "queries", self._digests.of(path))
        if (saved := self._cache.get(key)) is None:
            queries = path(self.maps)
            saved = {name: getattr(queries, name).clone() for name in PER_QUERY}
            self._cache.put(key, saved)
        return Queries.of(lambda name: saved[name].to(self._device))
