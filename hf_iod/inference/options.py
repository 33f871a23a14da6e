"""The options that may change from one call of a detector to the next. Quick to import."""

from collections.abc import Mapping, Sequence
from typing import Any

from hf_iod.detections import UNKNOWN
from hf_iod.errors import OptionError, suggestion
from hf_iod.options import DEFAULT_THRESHOLD, ClassNames, TileOptions, names_in, option


class DetectOptions(TileOptions):
    threshold: float = option(DEFAULT_THRESHOLD, "lowest score to show", ge=0, le=1)
    unknown: bool = option(False, "also show objects of no known class")
    classes: ClassNames | None = option(None, "show only these classes", True)

    def changed(self, changes: Mapping[str, Any]) -> "DetectOptions":
        own = {name: getattr(self, name) for name in DetectOptions.model_fields}
        given = {name: value for name, value in changes.items() if value is not None}
        for name in given.keys() & {"revision", "device", "precision"}:
            raise OptionError(f"This model is loaded already. Give `{name}` to `hf_iod.load`.")
        for name in given.keys() & {"out", "labels"}:
            raise OptionError(f"`{name}` is an option of `hf_iod.predict`, which takes a detector.")
        return DetectOptions.parse(own | given)


def require_classes(options: DetectOptions, classes: Sequence[str]) -> None:
    shown = [*classes, UNKNOWN] if options.unknown else classes
    for name in (name for name in names_in(options.classes, shown) if name not in shown):
        raise OptionError(f"The model has no class '{name}'.{suggestion(name, classes)}")
