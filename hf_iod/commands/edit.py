"""`edit`: rename or drop classes, set thresholds, or go back to a revision, as a new revision."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import EditOptions
from hf_iod.console import say
from hf_iod.data.checker import MAX_NAME_LENGTH, clean_name, require_same_spelling
from hf_iod.detections import UNKNOWN
from hf_iod.errors import OptionError, suggestion
from hf_iod.hub.folder import exclusive_use, save_history
from hf_iod.hub.loading import read_history
from hf_iod.hub.manifest import Task
from hf_iod.inference.options import ThresholdOptions
from hf_iod.options import names_in, split_commas


def edit(model: PathLike, **options: Any) -> dict[str, Any]:
    """Revert, drop, rename, then set thresholds. Returns the new `revision` and all `classes`."""
    settings, folder = EditOptions.parse(options), Path(model).expanduser()
    if not (settings.rename or settings.drop or settings.revert or settings.threshold):
        raise OptionError("Give --rename, --drop, --threshold or --revert.")
    with exclusive_use(folder):
        history = read_history(folder)
        start = history.manifest.until(settings.revert, folder)
        dropped = [_known(name, start.classes) for name in names_in(settings.drop, start.classes)]
        kept = [name for name in start.classes if name not in dropped]
        if not kept:
            raise OptionError("--drop would leave the model with no class.")
        renamed = _checked_renames(_pairs(settings.rename or {}, kept, "--rename", "old=new"), kept)
        thresholds = _checked_thresholds(
            settings.threshold or {}, [renamed.get(n, n) for n in kept]
        )
        reverts_to = len(start.tasks) if settings.revert else None
        history = history.extended(
            Task(reverts_to=reverts_to, dropped=dropped, renamed=renamed, thresholds=thresholds), {}
        )
        save_history(history, folder)
    manifest = history.manifest
    say(f"Saved {manifest.revisions[-1]} in {folder}")
    return {"revision": manifest.revisions[-1], "classes": manifest.classes}


def _known(name: str, classes: list[str]) -> str:
    for spelling in (name, clean_name(name)):
        if spelling in classes:
            return spelling
    raise OptionError(f"The model has no class '{name}'.{suggestion(name, classes)}")


def _pairs(
    asked: dict[str, str] | list[str], classes: list[str], flag: str, form: str
) -> dict[str, str]:
    """An entry is `old=new,old2=new2`; or one pair, whose names may have `,` and `=` in them."""
    if isinstance(asked, dict):
        return asked
    pairs = []
    for entry in asked:
        several = [part.split("=") for part in split_commas(entry)]
        whole = [name for name in classes if entry.startswith(f"{name}=")]
        is_plain = all(len(pair) == 2 for pair in several)
        if whole and not (is_plain and several[0][0].strip() == max(whole, key=len)):
            several = [[old := max(whole, key=len), entry[len(old) + 1 :]]]
        pairs += [[side.strip() for side in pair] for pair in several]
    if any(len(pair) != 2 for pair in pairs) or len(dict(pairs)) < len(pairs):
        raise OptionError(f"{flag} {' '.join(asked)}: write {form}, with each class once.")
    return dict(pairs)


def _checked_renames(asked: dict[str, str], classes: list[str]) -> dict[str, str]:
    renamed = {_known(old, classes): clean_name(new) for old, new in asked.items()}
    names = [renamed.get(name, name) for name in classes]
    for new in renamed.values():
        if not (0 < len(new) <= MAX_NAME_LENGTH and new.isprintable()):
            raise OptionError(
                f"--rename: a name needs 1 to {MAX_NAME_LENGTH} printable characters."
            )
        if new.casefold() == UNKNOWN:
            raise OptionError(f"--rename: '{UNKNOWN}' is reserved for objects of no known class.")
        if names.count(new) > 1:
            raise OptionError(f"--rename would give the model two classes called '{new}'.")
    require_same_spelling(renamed.values(), names, "The names '{}' and '{}'")
    return renamed


def _checked_thresholds(asked: dict[str, str] | list[str], classes: list[str]) -> dict[str, float]:
    pairs = _pairs(asked, classes, "--threshold", "class=0.6").items()
    parsed = {
        _known(n, classes): ThresholdOptions.parse({"threshold": v}).threshold for n, v in pairs
    }
    return {name: value or 0.0 for name, value in parsed.items()}
