"""A batch of pictures and its frozen features, each computed at most once."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

from torch import Tensor, nn

from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.runtime import Runtime
from hf_iod.detectors.transformer import Queries

T = TypeVar("T")


class Features:
    """Of pictures at one size. Training uses a subclass that reads from a cache on disk."""

    def __init__(
        self, pixel_values: Tensor, backbone: Backbone, runtime: Runtime | None = None
    ) -> None:
        self.runtime = runtime or Runtime()
        self.pixel_values, self._backbone = pixel_values, backbone
        self._known: dict[Hashable, Any] = {}

    def once(self, key: Hashable, compute: Callable[[], T]) -> T:
        """For whatever several heads read. Python 3.11's `cached_property` would lock threads."""
        if key not in self._known:
            self._known[key] = compute()
        return self._known[key]

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.pixel_values.shape[3], self.pixel_values.shape[2]

    @property
    def maps(self) -> list[Tensor]:
        """The backbone's maps, [B, C, H, W], finest first."""
        return self.once("maps", lambda: self.runtime(self._backbone, self.pixel_values))

    @property
    def fine_map(self) -> Tensor:
        """`maps[-3]`, without the stages after it.

        A compiled network rounds in its own way, so there it never comes from `maps`: it would
        change with the other heads that a model has.
        """
        shallow = self._backbone.shallow
        if not shallow or ("maps" in self._known and not self.runtime.compiles(shallow)):
            return self.maps[-3]
        return self.once("fine map", lambda: self.runtime(shallow, self.pixel_values)[0])

    def decode(self, path: nn.Module) -> Queries:
        """`path` is any module that turns maps into queries."""
        return self.once(path, lambda: path(self.maps))
