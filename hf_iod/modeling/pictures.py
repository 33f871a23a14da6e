"""A batch of pictures, at whichever sizes a model's heads ask for."""

from collections.abc import Callable

from torch import Tensor

from hf_iod.detectors.backbone import Backbone
from hf_iod.detectors.runtime import Runtime
from hf_iod.hub.manifest import Framing
from hf_iod.modeling.features import Features


class Pictures:
    """Heads that are run alike share their features."""

    def __init__(
        self, pixel_values_at: Callable[[int], Tensor], backbone: Backbone, runtime: Runtime
    ) -> None:
        self._pixel_values_at, self._backbone, self._runtime = pixel_values_at, backbone, runtime
        self._features: dict[tuple[int, Runtime], Features] = {}

    def features(self, framing: Framing) -> Features:
        size, runtime = key = framing.image_size, self._runtime.for_head(framing.precision)
        if key not in self._features:
            self._features[key] = Features(self._pixel_values_at(size), self._backbone, runtime)
        return self._features[key]
