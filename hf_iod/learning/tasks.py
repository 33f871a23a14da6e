"""One task, for `learn` and `benchmark` alike: train it, score it, save it."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch

from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.data.splits import fingerprint
from hf_iod.detections import DEFAULT_THRESHOLD
from hf_iod.detectors.adapters import learned_state
from hf_iod.errors import ModelError, TrainingError
from hf_iod.hub.adapter_files import part_of
from hf_iod.hub.folder import require_room, save_history
from hf_iod.hub.manifest import Task
from hf_iod.hub.publish import push_history, require_shareable
from hf_iod.learning.evaluation import detect_all, scores_of, store_for
from hf_iod.learning.framing import framings_for
from hf_iod.learning.pools import read_pool
from hf_iod.learning.scenes import scenes_of
from hf_iod.learning.unseen import ImageDigests, unseen_of
from hf_iod.methods import method_named
from hf_iod.metrics.scores import Scores
from hf_iod.modeling.adapter_sets import adapter_records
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
    "tile",
}
_HELD_BACK = "the training images that calibration held back, before it trained on them too"


@dataclass(frozen=True)
class Evaluation:
    """What a task is scored on, and how."""

    samples: Sequence[Sample]
    ap: str = "voc"
    unknown: bool = False
    plain: bool = False  # the best (query, class) pairs, with no post-processing
    or_held_back: bool = False  # with no `samples`, score the images that training holds back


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
        source = getattr(options, "unlabelled", None)
        self._frames = TemporaryDirectory(prefix="hf-iod-") if source else None
        pool = (
            read_pool([source], Path(self._frames.name), options.skip_bad) if self._frames else []
        )
        self.unlabelled = [each.sample for each in pool]
        if options.push_to_hub:
            require_shareable(model.history.manifest)

    def run_task(self, plan: TaskPlan) -> Task:
        model, number = self.model, len(self.model.history.manifest.tasks) + 1
        require_room(self.folder, [f"task-{number}"])
        if getattr(self.options, "changes_images", False):  # no picture is seen twice
            self.run.cache = None
        if self.run.cache:
            self.run.cache.start_task()
        record = self.record_of(plan)
        checkpoints = Checkpoints(self.run, self._checkpoint_key(plan, record["training_data"]))
        wants_scores = plan.evaluation.or_held_back and not plan.evaluation.samples
        trainer = Trainer(self.store, checkpoints, number, self.options.seed, wants_scores)
        task = self._train(plan, trainer) if plan.classes else Task()
        task.scenes = scenes_of(model, task, number, plan.train, self.store)
        if lapsed := [name for name in task.classes if name in model.state.thresholds]:
            trainer.note(
                f"The thresholds of {', '.join(lapsed)} were for the scores before this task, so "
                f"they are back at {DEFAULT_THRESHOLD}. `hf-iod calibrate` sets new ones."
            )
        tensors = model.changed_state()
        state = learned_state(model)
        for adapter in (each for each in adapter_records(model) if part_of(each, tensors)):
            task.adapters.append(adapter)
            tensors |= part_of(adapter, state)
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
        history = model.history.extended(task.model_copy(update=facts), tensors, seen)
        if number == 1 and task.classes:  # so that `pixel_values` are what its classes read
            size = task.framings[task.classes[0]].image_size
            history.manifest.input_format = history.manifest.format_at(size)
        model.adopt(history)
        task = model.history.manifest.tasks[-1]
        task.metrics = self.score(plan.evaluation)
        if wants_scores and trainer.scores:
            task.metrics, task.held_out = trainer.scores, _HELD_BACK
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
        tile: Any = (
            "off" if self.options.tile == "off" else "auto"
        )  # a side is for this task's heads
        detections = detect_all(self.model, self.run, samples, unknown, tile, evaluation.plain)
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

    def _train(self, plan: TaskPlan, trainer: Trainer) -> Task:
        number, names = trainer.task_number, ", ".join(plan.classes)
        say(f"Learning task-{number} from {len(plan.train)} images: {names}")
        framings = framings_for(self.model, plan.classes, plan.train, self.options)
        data = TaskData(number, plan.classes, plan.train, framings, self._unlabelled_for(plan))
        learning = method_named(self.model.history.manifest.method).module("learning")
        with torch.no_grad(), seeded(trainer.seed):
            task = learning.learn_task(self.model, data, trainer, self.options)
        return task.model_copy(update={"framings": {name: framings[name] for name in task.classes}})

    def _unlabelled_for(self, plan: TaskPlan) -> list[Sample]:
        """Without the pictures that the task has labels for, or is scored on."""
        taken = set(self.digests.of([*plan.train, *plan.evaluation.samples]))
        return unseen_of(self.unlabelled, taken, self.digests)

    def _checkpoint_key(self, plan: TaskPlan, training_data: str) -> str:
        """It changes with the model, the options, and any pixel or label of the training images."""
        options = self.options.model_dump(exclude=_UNRECORDED - {"tile"})
        parts: tuple[Any, ...] = self.model.history.manifest, plan.classes, options, training_data
        parts += (self.digests.of(self.unlabelled),)
        return hashlib.sha256(repr(parts).encode()).hexdigest()[:20]
