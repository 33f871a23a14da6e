"""The options that may change from one call of a detector to the next. Quick to import."""

from collections.abc import Mapping, Sequence
from typing import Any

from hf_iod.detections import DEFAULT_THRESHOLD, UNKNOWN
from hf_iod.errors import OptionError, suggestion
from hf_iod.options import ClassNames, DeviceOptions, Options, TileOptions, names_in, option


class ThresholdOptions(TileOptions):
    threshold: float | None = option(
        None,
        f"lowest score to show (default: each class's own, or {DEFAULT_THRESHOLD})",
        ge=0,
        le=1,
    )


class DetectOptions(ThresholdOptions):
    unknown: bool = option(False, "also show objects of no known class")
    classes: ClassNames | None = option(None, "show only these classes", True)

    def changed(self, changes: Mapping[str, Any]) -> "DetectOptions":
        own = {name: getattr(self, name) for name in DetectOptions.model_fields}
        given = {name: value for name, value in changes.items() if value is not None}
        for name in given.keys() & {"revision", "device", "precision"}:
            raise OptionError(f"This model is loaded already. Give `{name}` to `hf_iod.load`.")
        for name in given.keys() & {"out", "labels", "csv", "jsonl", "watch", "track", "every"}:
            raise OptionError(f"`{name}` is an option of `hf_iod.predict`, which takes a detector.")
        return DetectOptions.parse(own | given)


class RevisionOptions(Options):
    revision: str | None = option(None, "task-1, task-2, ... (default: the latest)")


class LoadOptions(RevisionOptions, DeviceOptions, DetectOptions):
    pass


def require_classes(options: DetectOptions, classes: Sequence[str]) -> None:
    shown = [*classes, UNKNOWN] if options.unknown else classes
    for name in (name for name in names_in(options.classes, shown) if name not in shown):
        raise OptionError(f"The model has no class '{name}'.{suggestion(name, classes)}")


def names_shown(options: DetectOptions, classes: Sequence[str]) -> list[str]:
    names = names_in(options.classes, classes) or list(classes)
    return list(dict.fromkeys([*names, UNKNOWN])) if options.unknown else names
