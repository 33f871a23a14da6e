"""Where a task starts from: the folder's model, someone else's revision, or a bare base."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.errors import OptionError
from hf_iod.hub.folder import holds_model, require_writable
from hf_iod.hub.history import History
from hf_iod.hub.loading import open_history, read_history, read_manifest
from hf_iod.hub.manifest import STUDENT
from hf_iod.methods import DEFAULT_METHOD, parse_options
from hf_iod.options import LearnOptions, flag_of, name_of

if TYPE_CHECKING:
    from hf_iod.modeling.base import IncrementalDetector


@dataclass(frozen=True)
class Start:
    options: LearnOptions
    history: History | None
    folder: Path
    given: Mapping[str, Any]

    def refreshed(self) -> "Start":
        """For the folder as it is now."""
        saved = read_manifest(self.folder) if holds_model(self.folder) else None
        is_current = saved is None or (self.history and self.history.manifest == saved)
        return self if is_current else find_start(self.folder, self.given)

    def model(self) -> "IncrementalDetector":
        # These import PyTorch, which checking the options does without.
        from hf_iod.learning.new_model import new_model
        from hf_iod.methods.auto import model_of

        return model_of(self.history) if self.history else new_model(self.options)


def find_start(folder: Path, given: Mapping[str, Any]) -> Start:
    """Check options against the model that they continue, and fill in what it has fixed."""
    given = {name_of(key): value for key, value in given.items() if value is not None}
    history = _history(folder, given.get("from_"), given.get("revision"))
    require_writable(folder)
    if history is None:
        return Start(parse_options(given, given.get("method", DEFAULT_METHOD)), None, folder, given)
    if (manifest := history.manifest).method == STUDENT:
        raise OptionError(
            "This model is a student, which learns no more. Teach its teacher with `learn`, and "
            "then run `distill` again."
        )
    _require_same("method", given.get("method", manifest.method), manifest.method)
    options = parse_options(given, manifest.method)
    fixed = dict(manifest.settings)
    if not options.independent_tasks and options.image_size != "auto":
        fixed["image_size"] = manifest.input_format.longest_side
    if (
        "keep_base_classes" in given
        and manifest.kept_base_classes
        and not options.keep_base_classes
    ):
        raise OptionError("The model keeps the base's classes. `hf-iod edit --drop` removes them.")
    for name in fixed.keys() & given.keys():
        _require_same(name, getattr(options, name), fixed[name])
    if "base" in given and options.base != manifest.base.id:
        _require_same("base", _absolute(options.base), manifest.base.id)
    own = {name: value for name, value in fixed.items() if name in type(options).model_fields}
    return Start(options.model_copy(update=own), history, folder, given)


def _history(folder: Path, source: Any, revision: str | None) -> History | None:
    own = read_history(folder) if holds_model(folder) else None
    if source is None:
        if revision is not None:
            raise OptionError("--revision chooses a revision of --from, which was not given.")
        return own
    theirs = open_history(source, revision)
    if own and not theirs.manifest.starts_with(own.manifest):
        raise OptionError(
            f"--from starts a new folder, but '{folder}' already has {own.manifest.revisions[-1]}. "
            "Leave out --from to go on with it, or name another folder."
        )
    return theirs


def _absolute(base: str) -> str:
    return str(Path(base).resolve()) if Path(base).is_dir() else base


def _require_same(name: str, asked: object, saved: object) -> None:
    if asked != saved:
        raise OptionError(
            f"{flag_of(name)} {asked} contradicts the saved model, which has {saved}. Task 1 fixes "
            "it: leave the option out, or start a new folder."
        )
