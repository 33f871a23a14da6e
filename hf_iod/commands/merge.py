"""`merge`: add another model's classes to a model, with no images."""

from pathlib import Path
from typing import Any

from hf_iod.commands.common import PathLike
from hf_iod.commands.options import MergeOptions
from hf_iod.console import say
from hf_iod.data.checker import require_same_spelling
from hf_iod.errors import ModelError, OptionError, suggestion
from hf_iod.hub.folder import exclusive_use, save_history
from hf_iod.hub.loading import open_history, read_history
from hf_iod.hub.manifest import Manifest
from hf_iod.learning.class_choice import without_case_clashes
from hf_iod.methods import METHODS, method_named
from hf_iod.options import names_in


def merge(model: PathLike, other: PathLike, **options: Any) -> dict[str, Any]:
    """Add `other`'s classes to the folder `model`. Returns the new `revision` and all `classes`."""
    settings, folder = MergeOptions.parse(options), Path(model).expanduser()
    source = open_history(other, settings.revision)
    with exclusive_use(folder):
        history = read_history(folder)
        ours, theirs = history.manifest, source.manifest
        _require_compatible(ours, theirs)
        names = names_in(settings.classes, theirs.classes) or theirs.classes
        for name in (name for name in names if name not in theirs.classes):
            raise OptionError(f"'{other}' has no class '{name}'.{suggestion(name, theirs.classes)}")
        learned = [name for name in theirs.learned_classes if name in names]
        _require_new(learned, ours)
        base_classes = without_case_clashes(
            _base_classes_to_add(ours, theirs, names), [*ours.classes, *learned]
        )
        if not (learned or base_classes):
            raise OptionError(f"'{other}' has no class that the model lacks.")
        merging = method_named(ours.method).module("merging")
        task, tensors = merging.copy_classes(source, learned, len(ours.tasks) + 1)
        task.base_classes, task.notes = base_classes, ["Merged in from another model."]
        history = history.extended(task, tensors, source.image_digests())
        save_history(history, folder)
    say(f"Saved {history.manifest.revisions[-1]} in {folder}")
    return {"revision": history.manifest.revisions[-1], "classes": history.manifest.classes}


def _require_compatible(ours: Manifest, theirs: Manifest) -> None:
    able = [name for name, method in METHODS.items() if method.options.independent_tasks]
    for manifest in (ours, theirs):
        if manifest.method not in able:
            raise ModelError(
                f"A {manifest.method} model cannot be merged, because its tasks share weights. "
                f"Only {' and '.join(able)} models can."
            )
    if ours.base.sha256 != theirs.base.sha256:
        raise ModelError(
            f"The models have different bases: '{ours.base.id}' and '{theirs.base.id}'."
        )
    if theirs.input_format.as_displayed and not ours.input_format.as_displayed:
        say("This model reads 16-bit and transparent images as format version 1 did.")


def _require_new(names: list[str], ours: Manifest) -> None:
    if clashes := [name for name in names if name in ours.learned_classes]:
        raise OptionError(
            f"Both models have: {', '.join(clashes)}. Choose the others with --classes, or rename "
            "or drop these in one model with `hf-iod edit`."
        )
    require_same_spelling(names, ours.classes, "The models' '{}' and '{}'")


def _base_classes_to_add(ours: Manifest, theirs: Manifest, names: list[str]) -> list[str]:
    """By the base's own names, since a model may have renamed them."""
    present = {sources[0] for sources in ours.state().columns.values()}
    columns = theirs.state().columns
    wanted = {name: columns[name][0] for name in theirs.kept_base_classes if name in names}
    added = {name: column.name for name, column in wanted.items() if column not in present}
    for name in (name for name in added if added[name] != name):
        say(f"'{name}' is added under the base's name for it, '{added[name]}'.")
    return list(added.values())
