"""A batch of images and its frozen features, each computed at most once."""

from collections.abc import Callable

from torch import Tensor, nn

from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.runtime import FrozenNetwork, Runtime
from hf_iod.detectors.transformer import Queries


class Features:
    """The images have one size. Training uses a subclass that reads from a cache on disk."""

    def __init__(
        self, pixel_values: Tensor, backbone: Backbone, runtime: Runtime | None = None
    ) -> None:
        self.runtime = runtime or Runtime()
        self.pixel_values, self._backbone = pixel_values, backbone
        self._maps: list[Tensor] = []
        self._extra_maps: dict[str, Tensor] = {}

    @property
    def size_wh(self) -> tuple[int, int]:
        return self.pixel_values.shape[3], self.pixel_values.shape[2]

    @property
    def maps(self) -> list[Tensor]:
        """The backbone's maps, [B, C, H, W], finest first."""
        if not self._maps:  # in Python 3.11, `cached_property` would make all threads take turns
            self._maps = self.runtime(self._backbone, self.pixel_values)
        return self._maps

    def extra_map(
        self, network: FrozenNetwork, key: str, stride: int, compute: Callable[[], Tensor]
    ) -> Tensor:
        """A map [B, C, H, W] of another frozen `network`, which `key` identifies."""
        if key not in self._extra_maps:
            self._extra_maps[key] = compute()
        return self._extra_maps[key]

    def decode(self, path: nn.Module) -> Queries:
        """`path` is any module that turns maps into queries."""
        return path(self.maps)
