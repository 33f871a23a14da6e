"""How append-only learns a task: a head for its new classes, and a copy of each updated head."""

from pathlib import Path

from hf_iod.detectors.pinning import Pin, pin
from hf_iod.errors import ModelError, OptionError
from hf_iod.hub.manifest import Task
from hf_iod.methods.append_only.configuration import (
    DEFAULT_SECOND_LOOK,
    AppendOnlyOptions,
    TaskStructure,
    part_id,
)
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.training.new_heads import NewHead
from hf_iod.methods.append_only.training.updating import heads_to_update, update_head
from hf_iod.starter import SHIPPED, Starter
from hf_iod.training.base_recall import ENOUGH_RECALL, base_recall
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer


def learn_task(
    model: AppendOnlyDetector, data: TaskData, trainer: Trainer, options: AppendOnlyOptions
) -> Task:
    updates, structure = heads_to_update(model, data), TaskStructure()
    updated = {name for _, outputs in updates for name in outputs}
    new = [name for name in data.classes if name not in updated]
    helper = updates[0][0].helper if updates else _second_look(model, trainer, options.second_look)
    starter = _starter(options.starter, helper)
    for head, outputs in updates:
        _require_same_kind(head, min(outputs), options, bool(new))
    for index, (head, outputs) in enumerate(updates, 1):
        own, framed = trainer.framed(data.of_classes(list(outputs)))
        copy = update_head(model, head, part_id(data.number, index), own, outputs, framed, options)
        structure.heads.append(copy.record)
        structure.rules[copy.id] = copy.rule
    if new:
        own, framed = trainer.framed(data.of_classes(new))
        maker = NewHead(model, own, data.samples, framed, options, helper, starter, structure)
        maker.learn_expert() if _needs_expert(model, own, framed, options) else maker.learn_linear()
    learned = {name for record in structure.heads for name in record.columns}
    classes = [name for name in data.classes if name in learned]
    return Task(classes=classes, structure=structure.model_dump(), helper=helper)


def _require_same_kind(
    head: LearnedHead, name: str, options: AppendOnlyOptions, has_new_classes: bool
) -> None:
    """--adapt and --token-stride are for the task's new classes, if it has any."""
    look = options.second_look
    other_look = look != DEFAULT_SECOND_LOOK and (
        (None if look == "none" else pin(look)[0].sha256) != (head.helper and head.helper.sha256)
    )
    other_kind = options.adapt == ("never" if head.finds_own_boxes else "always")
    other_stride = head.helper and options.token_stride not in (None, head.token_stride)
    if other_look or ((other_kind or other_stride) and not has_new_classes):
        raise OptionError(
            f"--update keeps the --adapt, --second-look and --token-stride that '{name}' was "
            "learned with. To change them, drop it (`hf-iod edit`) and learn it again from all of "
            "its images, with --classes."
        )
    if options.unlabelled and not has_new_classes:
        raise OptionError("--unlabelled is for new classes, and this task only updates.")


def _starter(location: str | None, helper: Pin | None) -> Starter | None:
    """The package's own is left aside if it was made for another DINOv2."""
    if location == "none":
        return None
    starter = Starter.load(Path(location or SHIPPED))
    if helper and starter.about.dinov2 == helper.sha256:
        return starter
    if location:
        raise OptionError(f"--starter {location} was made for another --second-look model.")
    return None


def _second_look(model: AppendOnlyDetector, trainer: Trainer, name: str) -> Pin | None:
    if name == "none":
        return None
    try:
        return model.dinov2(pin(name)[0]).pin
    except ModelError:
        if name != DEFAULT_SECOND_LOOK:
            raise
    trainer.note(
        f"{name} could not be loaded, so this task uses the base's features alone, which is less "
        "accurate. To redo it later, drop its classes (`hf-iod edit`) and learn them again by name."
    )
    return None


def _needs_expert(
    model: AppendOnlyDetector, data: TaskData, trainer: Trainer, options: AppendOnlyOptions
) -> bool:
    if options.adapt != "auto":
        kind = "an expert" if options.adapt == "always" else "a classifier on the base's boxes"
        trainer.note(f"Training {kind}, because of --adapt {options.adapt}.")
        return options.adapt == "always"
    recall, _ = base_recall(model, data, trainer)
    found = f"The base detects {recall:.0%} of these objects, under some name."
    if recall < ENOUGH_RECALL:
        trainer.note(
            f"{found} That is under {ENOUGH_RECALL:.0%}, so a small detector (an expert) is "
            "trained for them. --adapt never is quicker, and less accurate."
        )
    else:
        trainer.note(
            f"{found} So a classifier on its boxes is enough. If objects are missed, drop these "
            "classes (`hf-iod edit`) and learn them again with --classes and --adapt always."
        )
    return recall < ENOUGH_RECALL
