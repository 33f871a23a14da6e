"""Images on their way through a model, so that each expensive step happens once."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import TypeVar

import torch
from torch import Tensor, nn

from hf_iod.console import progress
from hf_iod.data.images import ImageSource, load_image
from hf_iod.data.records import Sample
from hf_iod.data.transforms import InputFormat
from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.transformer import PER_QUERY, Queries
from hf_iod.training.cache import content_key, map_names, pack_maps, unpack_maps
from hf_iod.training.run import Run

T = TypeVar("T")
R = TypeVar("R")


class Frames:
    """A batch of images of one size."""

    def __init__(self, pixel_values: Tensor, backbone: Backbone) -> None:
        self.pixel_values, self._backbone = pixel_values, backbone

    @cached_property
    def maps(self) -> list[Tensor]:
        return self._backbone(self.pixel_values)

    def decode(self, path: nn.Module) -> Queries:
        """`path` is any module that turns maps into queries."""
        return path(self.maps)


@dataclass
class FeatureStore:
    """Frames for a dataset's images, through the run's cache if it has one.

    A key is a digest of the resized pixels, the base's weights, the precision and whatever was
    learned on the way, so an entry cannot be served for another image, size or model.
    """

    backbone: Backbone
    input_format: InputFormat
    base_digest: str
    run: Run
    _pixel_keys: dict[tuple[str, ImageSource], str] = field(default_factory=dict)

    def pixels(self, sample: Sample) -> Tensor:
        return self.input_format.resize(load_image(sample.image))

    def pixel_values(self, pixels: Tensor) -> Tensor:
        return self.input_format.normalize(pixels.to(self.run.device))

    def map(
        self, read: Callable[[Sample, Frames], R], samples: Sequence[Sample], title: str
    ) -> list[R]:
        """One result for each sample, with the work shared between the processes."""
        return self.run.gather([read(*pair) for pair in self.stream(samples, title)])

    def stream(self, samples: Sequence[Sample], title: str) -> Iterator[tuple[Sample, Frames]]:
        """This process's share of `samples`, decoded ahead of the model."""
        mine, digests = self.run.share(samples), Digests()
        frames = read_ahead(lambda sample: self.frames(sample, digests), mine)
        return progress(zip(mine, frames, strict=True), title, len(mine))

    def frames(self, sample: Sample, digests: "Digests") -> "CachedFrames":
        model = self.base_digest + digests.of(self.backbone)
        key, pixels = self._pixel_keys.get((model, sample.image)), None
        if key is None:
            pixels, precision = self.pixels(sample), self.run.accelerator.mixed_precision
            key = content_key(model, repr(self.input_format), precision, pixels)
            self._pixel_keys[model, sample.image] = key
        return CachedFrames(self, sample, key, pixels, digests)


class Digests:
    """Digests of what modules have learned, good for as long as none of them is trained."""

    def __init__(self) -> None:
        self._known: dict[nn.Module, str] = {}

    def of(self, module: nn.Module) -> str:
        if module not in self._known:
            parts = [part for pair in learned_state(module).items() for part in pair]
            self._known[module] = content_key(repr(module), *parts) if parts else ""
        return self._known[module]


class CachedFrames(Frames):
    """One image, whose pixels and maps are only fetched if something needs them."""

    def __init__(
        self, store: FeatureStore, sample: Sample, key: str, pixels: Tensor | None, digests: Digests
    ) -> None:
        self._store, self._sample, self._key, self._digests = store, sample, key, digests
        self._pixels, self._cache, self._device = pixels, store.run.cache, store.run.device

    @cached_property
    def pixel_values(self) -> Tensor:  # type: ignore[override]
        pixels = self._store.pixels(self._sample) if self._pixels is None else self._pixels
        return self._store.pixel_values(pixels)[None]

    @cached_property
    def maps(self) -> list[Tensor]:
        return self.last_maps(None)

    @torch.no_grad()
    def last_maps(self, levels: int | None) -> list[Tensor]:
        backbone = self._store.backbone
        levels = levels or len(backbone.channels)
        if self._cache is None:
            return backbone(self.pixel_values)[-levels:]
        packed = self._cache.get(self._key, map_names(levels))
        if packed is None:  # a miss is rounded like a hit, so a full cache changes no result
            with self._store.run.accelerator.autocast():
                maps = backbone(self.pixel_values)
            packed = pack_maps([features[0] for features in maps])
            self._cache.put(self._key, packed)
        return [features[None] for features in unpack_maps(packed, levels, self._device)]

    def decode(self, path: nn.Module) -> Queries:
        if self._cache is None:
            return path(self.maps)
        key = content_key(self._key, "queries", self._digests.of(path))
        if (saved := self._cache.get(key)) is None:
            queries = path(self.maps)
            saved = {name: getattr(queries, name).clone() for name in PER_QUERY}
            self._cache.put(key, saved)
        return Queries.of(lambda name: saved[name].to(self._device))


def read_ahead(read: Callable[[T], R], items: Iterable[T], ahead: int = 4) -> Iterator[R]:
    """`map` on threads, in order, with few results waiting."""
    with ThreadPoolExecutor(ahead) as pool:
        futures = (pool.submit(read, item) for item in items)
        waiting: deque[Future[R]] = deque(islice(futures, ahead))
        while waiting:
            waiting.extend(islice(futures, 1))
            yield waiting.popleft().result()
