"""The features of a dataset's images, cached so that each frozen network runs once per image."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor, nn

from hf_iod.console import progress
from hf_iod.data.records import Sample
from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.input_format import InputFormat
from hf_iod.detectors.runtime import FrozenNetwork, Runtime
from hf_iod.detectors.transformer import PER_QUERY, Queries
from hf_iod.images import ImageSource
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
    precision: str | None = None  # the runtime's, if these features are not for training
    _pixel_keys: dict[tuple[str, InputFormat, ImageSource], str] = field(default_factory=dict)

    @property
    def runtime(self) -> Runtime:
        asked = self.run.options.precision
        precision = self.precision or ("training" if asked == "auto" else asked)
        return Runtime(precision if self.run.device.type == "cpu" else None, self.input_format)

    def pixels(self, sample: Sample) -> Tensor:
        return self.input_format.read(sample.image)[0]

    def pixel_values(self, pixels: Tensor) -> Tensor:
        return self.input_format.normalize(pixels.to(self.run.device))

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
            pixels, precision = self.pixels(sample), self.run.precision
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
        self.runtime, self._extra_maps = store.runtime, {}
        self._packed: dict[tuple[str, int], dict[str, Tensor]] = {}
        self._window: tuple[int, int, int, int] | None = None

    @property
    def size_wh(self) -> tuple[int, int]:
        return self._store.input_format.size_wh(*self._sample.size_wh)

    @cached_property
    def pixel_values(self) -> Tensor:  # type: ignore[override]
        pixels = self._store.pixels(self._sample) if self._pixels is None else self._pixels
        return self._store.pixel_values(pixels)[None]

    @cached_property
    def maps(self) -> list[Tensor]:
        return self.last_maps(None)

    def last_maps(self, levels: int | None) -> list[Tensor]:
        backbone = self._store.backbone
        strides = backbone.strides[-(levels or len(backbone.strides)) :]
        return self._cached(
            self._key_with(backbone), strides, lambda: self.runtime(backbone, self.pixel_values)
        )

    def _key_with(self, network: FrozenNetwork, *parts: str) -> str:
        """The key of something that `network` computes, or that is computed from its output."""
        if (precision := self.runtime.precision_of(network)) != "float32":
            parts += (precision,)
        return content_key(self._key, *parts) if parts else self._key

    def extra_map(
        self, network: FrozenNetwork, key: str, stride: int, compute: Callable[[], Tensor]
    ) -> Tensor:
        def read() -> Tensor:
            return self._cached(self._key_with(network, key), [stride], lambda: [compute()])[0]

        return super().extra_map(network, key, stride, read)

    def cropped(self, window_xyxy: tuple[int, int, int, int]) -> "CachedFeatures":
        """A view whose maps cover only these pixels. Views of an image share one read."""
        view = CachedFeatures(self._store, self._sample, self._key, self._pixels, self._digests)
        view._packed, view._window = self._packed, window_xyxy
        return view

    @torch.no_grad()
    def _cached(
        self, key: str, strides: list[int], compute: Callable[[], list[Tensor]]
    ) -> list[Tensor]:
        if self._cache is None:
            return compute()[-len(strides) :]
        entry = key, len(strides)
        packed = self._packed.get(entry) or self._cache.get(key, map_names(len(strides)))
        if packed is None:  # a miss is rounded like a hit, so a full cache changes no result
            with self._store.run.autocast():
                packed = pack_maps([level[0] for level in compute()])
            self._cache.put(key, packed)
        if self._window:
            self._packed[entry] = packed
        x0, y0, x1, y1 = self._window or (0, 0, *self.size_wh)
        regions = [
            (slice(y0 // s, math.ceil(y1 / s)), slice(x0 // s, math.ceil(x1 / s))) for s in strides
        ]
        return [level[None] for level in unpack_maps(packed, regions, self._device)]

    def decode(self, path: nn.Module) -> Queries:
        if self._cache is None:
            return path(self.maps)
        key = self._key_with(self._store.backbone, "queries", self._digests.of(path))
        if (saved := self._cache.get(key)) is None:
            queries = path(self.maps)
            saved = {name: getattr(queries, name).clone() for name in PER_QUERY}
            self._cache.put(key, saved)
        return Queries.of(lambda name: saved[name].to(self._device))
