"""Everything that a method is given to learn one task."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import torch
from torch import nn

from hf_iod.console import say
from hf_iod.data.records import Sample
from hf_iod.options import LearnOptions
from hf_iod.training.batches import Sampler
from hf_iod.training.checkpoints import Checkpoints
from hf_iod.training.frames import FeatureStore
from hf_iod.training.loop import Objective, Stage, slots, train
from hf_iod.training.run import Run

OptionsT = TypeVar("OptionsT", bound=LearnOptions, covariant=True)
Groups = list[tuple[list[nn.Parameter], float]]
MIN_EPOCH = 25  # steps: a handful of images needs more passes than a thousand do


@dataclass
class Lesson(Generic[OptionsT]):
    """`samples` have the boxes of `classes`, and perhaps of classes that are already known."""

    number: int
    classes: list[str]
    samples: list[Sample]
    options: OptionsT
    store: FeatureStore
    checkpoints: Checkpoints
    notes: list[str] = field(default_factory=list)
    trained: set[nn.Parameter] = field(default_factory=set)

    @property
    def run(self) -> Run:
        return self.store.run

    @property
    def seed(self) -> int:
        return hash((self.options.seed, self.number)) % 2**32

    def generator(self) -> torch.Generator:
        return torch.Generator().manual_seed(self.seed)

    def columns(self, first: int = 0) -> dict[str, int]:
        return {name: column for column, name in enumerate(self.classes, first)}

    def with_objects(self, samples: Sequence[Sample]) -> list[Sample]:
        names = set(self.classes)
        return [s for s in samples if any(b.name in names and not b.crowd for b in s.boxes)]

    def decide(self, note: str) -> None:
        """Tell the user of a decision, and keep it for the model card."""
        self.notes.append(note)
        say(note)

    def train_on_images(
        self, name: str, objective: Objective, groups: Groups, samples: Sequence[Sample]
    ) -> None:
        """The full schedule, which is the same for every method."""
        sizes = [self.store.input_format.size_wh(*sample.size_wh) for sample in samples]
        shapes = [(math.ceil(w / 32), math.ceil(h / 32)) for w, h in sizes]
        sampler = Sampler(shapes, max(self.options.batch_size, slots(self.run)), self.seed)
        steps = math.ceil(self.options.epochs * max(sampler.steps_per_epoch, MIN_EPOCH))
        steps = min(steps, self.options.max_steps or steps)
        self.train(name, objective, groups, samples, sampler, steps)

    def train(
        self,
        name: str,
        objective: Objective,
        groups: Groups,
        items: Sequence[Any],
        sampler: Sampler,
        steps: int,
    ) -> None:
        name = f"task {self.number} {name}"
        stage = Stage(name, steps, lambda i: [items[j] for j in sampler(i)], groups, self.seed)
        train(self.run, objective, stage, self.checkpoints.of(name))
        self.trained.update(stage.parameters)
