"""One task, for `learn` and `benchmark` alike: learn it, score it, save it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.detectors.adapters import learned_state
from hf_iod.errors import ModelError, TrainingError
from hf_iod.hub.folder import save_history
from hf_iod.hub.history import History, Task
from hf_iod.hub.publish import push_history, require_shareable
from hf_iod.methods.inference import evaluate_on, store_for
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.model import IncrementalDetector
from hf_iod.options import DataOptions, LearnOptions, RunOptions
from hf_iod.training.checkpoints import Checkpoints
from hf_iod.training.run import Run

# Options that may hold a path or a user's name, or that do not shape what is learned.
_UNRECORDED = {*RunOptions.model_fields, *DataOptions.model_fields, "classes", "train_split"}
_UNRECORDED |= {"base", "from_", "revision", "push_to_hub", "public", "second_look", "image_size"}


@dataclass(frozen=True)
class Assignment:
    """What to learn, and what to be scored on."""

    classes: list[str]
    train: list[Sample]
    held_out: Sequence[Sample]
    record: dict[str, Any]  # fields of the saved task that describe the data
    ap: str = "voc"
    unknown: bool = False


class Teacher:
    def __init__(
        self, model: IncrementalDetector, folder: Path, options: LearnOptions, run: Run
    ) -> None:
        self.model, self.folder, self.options, self.run = model, folder, options, run
        self.store = store_for(model, run)
        if options.push_to_hub:
            require_shareable(model.history.manifest)

    def teach(self, assignment: Assignment) -> Task:
        model, number = self.model, len(self.model.history.manifest.tasks) + 1
        options = recorded_options(self.options)
        checkpoints = Checkpoints(self.run, _key(model.history, assignment, options))
        lesson = Lesson(
            number, assignment.classes, assignment.train, self.options, self.store, checkpoints
        )
        names = ", ".join(lesson.classes)
        say(f"Learning task-{number} from {len(lesson.samples)} images: {names}")
        with torch.no_grad(), torch.random.fork_rng(devices=[]):
            torch.manual_seed(lesson.seed)
            task = model.learn(lesson)
        facts = {
            "options": options,
            "notes": lesson.notes,
            "train_images": len(lesson.samples),
            "trained_parameters": sum(parameter.numel() for parameter in lesson.trained),
        }
        state = learned_state(model)
        if not all(tensor.isfinite().all() for tensor in state.values()):
            raise TrainingError("Training gave weights that are not finite. Nothing was saved.")
        model.adopt(
            model.history.extended(task.model_copy(update=facts | assignment.record), state)
        )
        task = model.history.manifest.tasks[-1]
        task.metrics = evaluate_on(
            model, self.store, assignment.held_out, assignment.ap, assignment.unknown
        )
        self.run.on_main(lambda: save_history(model.history, self.folder))
        checkpoints.clear()
        say(f"Saved task-{number} in {self.folder}")
        self.publish()
        return task

    def publish(self) -> None:
        if not (repo_id := self.options.push_to_hub):
            return
        try:
            self.run.on_main(lambda: push_history(self.model.history, repo_id, self.options.public))
        except ModelError as error:
            raise ModelError(
                f"The task is saved, and `hf-iod push` can send it. {error}"
            ) from error
        say(f"Published to {repo_id}")


def recorded_options(options: LearnOptions) -> dict[str, Any]:
    return options.model_dump(exclude=_UNRECORDED)


def _key(history: History, assignment: Assignment, options: dict[str, Any]) -> str:
    digest = hashlib.sha256(repr((history.manifest, assignment.classes, options)).encode())
    for sample in assignment.train:
        digest.update(repr((Path(str(sample.image)).name, sample.size_wh, sample.boxes)).encode())
    return digest.hexdigest()[:20]
