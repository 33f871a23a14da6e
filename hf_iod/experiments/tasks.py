"""One task, for `learn` and `benchmark` alike: train it, score it, save it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.data.splits import fingerprint
from hf_iod.data.tiling import tile_side_for, tiled, usual_side
from hf_iod.errors import ModelError, TrainingError
from hf_iod.experiments.evaluation import detect_all, scores_of, store_for
from hf_iod.experiments.unseen import ImageDigests
from hf_iod.hub.folder import require_room, save_history
from hf_iod.hub.manifest import Task
from hf_iod.hub.publish import push_history, require_shareable
from hf_iod.methods import method_named
from hf_iod.metrics.scores import Scores
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.options import DataOptions, LearnOptions, RunOptions
from hf_iod.seeding import seeded
from hf_iod.training.checkpoints import Checkpoints
from hf_iod.training.run import Run
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

# Options that may hold a path or a user's name, or that do not shape what is learned.
_UNRECORDED = {*RunOptions.model_fields, *DataOptions.model_fields, "classes", "update"}
_UNRECORDED |= {
    "train_split",
    "base",
    "from_",
    "revision",
    "push_to_hub",
    "public",
    "image_size",
    "tile",
}


@dataclass(frozen=True)
class Evaluation:
    """What a task is scored on, and how."""

    samples: Sequence[Sample]
    ap: str = "voc"
    unknown: bool = False
    plain: bool = False  # the best (query, class) pairs, with no post-processing


@dataclass(frozen=True)
class TaskPlan:
    classes: list[str]
    train: list[Sample]
    evaluation: Evaluation
    train_splits: list[str]
    held_out_name: str
    never_scored: Sequence[Sample]  # `train`, and whatever else is set aside for training
    base_classes: list[str] = field(default_factory=list)  # to switch on


class TaskRunner:
    def __init__(
        self,
        model: IncrementalDetector,
        folder: Path,
        options: LearnOptions,
        run: Run,
        digests: ImageDigests,
    ) -> None:
        self.model, self.folder, self.options, self.run = model, folder, options, run
        self.store, self.digests = store_for(model, run), digests
        if options.push_to_hub:
            require_shareable(model.history.manifest)

    def run_task(self, plan: TaskPlan) -> Task:
        model, number = self.model, len(self.model.history.manifest.tasks) + 1
        require_room(self.folder, [f"task-{number}"])
        if self.run.cache:
            self.run.cache.start_task()
        record = self.record_of(plan)
        checkpoints = Checkpoints(self.run, self._checkpoint_key(plan, record["training_data"]))
        trainer = Trainer(self.store, checkpoints, number, self.options.seed)
        task = self._train(TaskData(number, plan.classes, plan.train), trainer)
        tensors = model.changed_state()
        if not all(tensor.isfinite().all() for tensor in tensors.values()):
            raise TrainingError("Training gave weights that are not finite. Nothing was saved.")
        facts = record | {
            "classes": task.classes,
            "base_classes": plan.base_classes,
            "notes": trainer.notes,
            "train_images": len(plan.train),
            "trained_parameters": sum(parameter.numel() for parameter in trainer.trained),
        }
        seen = self.digests.of(plan.never_scored)
        model.adopt(model.history.extended(task.model_copy(update=facts), tensors, seen))
        task = model.history.manifest.tasks[-1]
        task.metrics = self.score(plan.evaluation)
        self.run.on_main(lambda: save_history(model.history, self.folder))
        checkpoints.clear()
        say(f"Saved task-{number} in {self.folder}")
        self.publish()
        return task

    def record_of(self, plan: TaskPlan) -> dict[str, Any]:
        """The fields of a saved task that say what it was given."""
        scored = plan.evaluation.samples
        return {
            "classes": plan.classes,
            "options": self.options.model_dump(exclude={*_UNRECORDED, *self.options.unrecorded}),
            "dataset": fingerprint(scored, self.digests.of(scored)),
            "training_data": fingerprint(plan.train, self.digests.of(plan.train)),
            "train_splits": plan.train_splits,
            "held_out": plan.held_out_name,
        }

    def score(self, evaluation: Evaluation) -> Scores:
        samples, unknown = evaluation.samples, evaluation.unknown
        detections = detect_all(
            self.model, self.store, samples, unknown, self.options.tile, evaluation.plain
        )
        return scores_of(self.model, detections, samples, evaluation.ap, unknown)

    def publish(self) -> None:
        if not (repo_id := self.options.push_to_hub):
            return
        try:
            self.run.on_main(
                lambda: push_history(
                    self.model.history, repo_id, self.options.public, source=self.folder
                )
            )
        except ModelError as error:
            raise ModelError(
                f"The task is saved, and `hf-iod push` can send it. {error}"
            ) from error
        say(f"Published to {repo_id}")

    def _train(self, data: TaskData, trainer: Trainer) -> Task:
        if not data.classes:  # the task only switches the base's classes on
            return Task()
        names = ", ".join(data.classes)
        say(f"Learning task-{data.number} from {len(data.samples)} images: {names}")
        data, side, on_tiles = self._tiled(data, trainer)
        learning = method_named(self.model.history.manifest.method).module("learning")
        with torch.no_grad(), seeded(trainer.seed):
            task = learning.learn_task(self.model, data, trainer, self.options)
        return task.model_copy(update={"image_side": side, "tiled": on_tiles})

    def _tiled(self, data: TaskData, trainer: Trainer) -> tuple[TaskData, int, bool]:
        """What to train on, its usual side in pixels, and whether that is a tile's."""
        form, asked = self.model.history.manifest.input_format, self.options.tile
        side = (
            tile_side_for(data.samples, data.classes, form.longest_side)
            if asked == "auto"
            else asked
        )
        if not isinstance(side, int) or all(max(s.size_wh) <= side for s in data.samples):
            return data, usual_side(data.samples), False
        tiles = tiled(data.samples, data.classes, side, form.as_displayed)
        why = (
            "many objects are too small to see at the model's size"
            if asked == "auto"
            else "of --tile"
        )
        trainer.note(f"Training on {len(tiles)} tiles of {side} px, because {why}.")
        return data.with_samples(tiles), side, True

    def _checkpoint_key(self, plan: TaskPlan, training_data: str) -> str:
        """It changes with the model, the options, and any pixel or label of the training images."""
        options = self.options.model_dump(exclude=_UNRECORDED - {"tile"})
        parts = self.model.history.manifest, plan.classes, options, training_data
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]
