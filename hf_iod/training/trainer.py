"""The trainer: it runs the stages of one task, with checkpoints, and records what they did."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import torch
from torch import nn

from hf_iod.adapter_options import AdapterOptions
from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.data.tiling import all_tiles, tiled
from hf_iod.metrics.scores import Scores
from hf_iod.training.batches import Sampler
from hf_iod.training.checkpoints import Checkpoints
from hf_iod.training.cycle import Cycle
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.loop import Objective, Stage, min_batch_size, train
from hf_iod.training.optimizers import ParameterGroups, adamw
from hf_iod.training.run import Run
from hf_iod.training.task_data import TaskData

MIN_EPOCH_STEPS = 25  # a handful of images needs more passes than a thousand do


@dataclass
class Trainer:
    store: FeatureStore
    checkpoints: Checkpoints
    task_number: int
    run_seed: int
    wants_scores: bool = False  # on images that it holds back, since there are no others
    scores: Scores = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    trained: set[nn.Parameter] = field(default_factory=set)

    @property
    def run(self) -> Run:
        return self.store.run

    @property
    def seed(self) -> int:
        return hash((self.run_seed, self.task_number)) % 2**32

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def note(self, message: str) -> None:
        """Tell the user of a decision, and keep it for the model card."""
        self.notes.append(message)
        say(message)

    def framed(self, data: TaskData) -> tuple[TaskData, "Trainer"]:
        """The pictures as these classes will see them, and a trainer for their size."""
        framing = data.framings[data.classes[0]]
        form = self.store.input_format
        if (side := framing.tile) and any(max(s.size_wh) > side for s in data.samples):
            tiles = tiled(data.samples, data.classes, side, form.as_displayed)
            self.note(f"Training on {len(tiles)} tiles of {side} px. See --tile.")
            unlabelled = all_tiles(data.unlabelled, side, form.as_displayed)
            data = replace(data, samples=tiles, unlabelled=unlabelled)
        return data, replace(self, store=self.store.at_size(framing.image_size))

    def fit(self, objective: Objective, stage: Stage) -> None:
        stage = replace(stage, name=f"task {self.task_number} {stage.name}")
        checkpoint = self.checkpoints.of(f"{stage.name} {stage.start}")
        train(self.run, objective, stage, checkpoint, self.seed)
        self.trained.update(stage.optimization.parameters)

    def fit_adapters(
        self,
        objective: Objective,
        groups: ParameterGroups,
        samples: Sequence[Sample],
        options: AdapterOptions,
        cycle: Cycle | None = None,
    ) -> None:
        """The schedule on whole images, which is the same for every method with adapters."""
        shapes = [self.store.input_format.size_wh(*sample.size_wh) for sample in samples]
        batch_size, cycle = max(options.batch_size, min_batch_size(self.run)), cycle or Cycle()
        sampler, other = (Sampler(shapes, batch_size, self.seed + phase) for phase in range(2))
        steps = cycle.steps_for(options.epochs * max(sampler.steps_per_epoch, MIN_EPOCH_STEPS))
        steps = min(steps, options.max_steps or steps)
        images = f"{steps * batch_size / len(samples):,.1f} passes over {len(samples):,} images"
        say(f"Training for {steps:,} steps of {batch_size} images, which is {images}.")
        batch_at = cycle.interleave(sampler.over(samples), other.over(samples))
        self.fit(objective, Stage("training", batch_at, adamw(groups), steps))
