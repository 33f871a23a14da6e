"""Class heads that are trained by gradient descent, and grow by a task at a time."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.data.records import Sample
from hf_iod.detectors.transformer import Queries
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import Matches, Terms, add_up, class_loss, match
from hf_iod.options import HeadOptions
from hf_iod.training.batches import Sampler, Target, target_of
from hf_iod.training.frames import Frames
from hf_iod.training.loop import Objective, Step, slots

PRIOR = 0.01
HEAD_BATCH = 8
MAX_HEAD_IMAGES = 2048  # their queries are held in memory


def new_rows(width: int, count: int) -> nn.Linear:
    """Rows that start by giving every query the same low score."""
    rows = nn.Linear(width, count).requires_grad_(False)
    nn.init.zeros_(rows.weight)
    nn.init.constant_(rows.bias, -math.log(1 / PRIOR - 1))
    return rows


class GrowingHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.tasks: Any = nn.ModuleList()

    def grow(self, count: int, start: Tensor | None = None) -> None:
        """A first stage's rows `start` from the base's, or early proposals would be arbitrary."""
        self.tasks.append(new_rows(self.width, count))
        if start is not None:
            self.tasks[-1].weight.copy_(start)

    @property
    def class_count(self) -> int:
        return sum(rows.out_features for rows in self.tasks)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([rows(features) for rows in self.tasks], -1)


@dataclass(frozen=True)
class Seen:
    """One image's queries, from a transformer that is not being trained."""

    hidden: Tensor
    boxes: Tensor
    target: Target


class HeadObjective(Objective):
    """The focal loss on fixed queries, and whatever `extra` adds for a number of objects."""

    def __init__(self, head: nn.Module, extra: Callable[[int, Step], Terms] | None = None) -> None:
        super().__init__()
        self.head, self.extra = head, extra

    def forward(self, part: Sequence[Seen], step: Step) -> Terms:
        device = next(self.parameters()).device
        hidden = torch.stack([seen.hidden for seen in part]).to(device)
        boxes = torch.stack([seen.boxes for seen in part]).to(device)
        logits = self.head(hidden)
        matches = match(logits, boxes, [seen.target.to(device) for seen in part])
        count = sum(len(seen.target.labels) for seen in step.batch)
        terms = add_up([self.losses(hidden, logits, matches)], count)
        return terms | (self.extra(count, step) if self.extra else {})

    def losses(self, hidden: Tensor, logits: Tensor, matches: Matches) -> Terms:
        return {"focal": class_loss(logits, matches)}


def can_fix_queries(lesson: Lesson[HeadOptions], two_stage: bool) -> bool:
    """In a two-stage base, the queries depend on the first stage's head."""
    return lesson.options.head_steps > 0 and not two_stage and not lesson.options.augment


def train_head_alone(
    lesson: Lesson[HeadOptions],
    name: str,
    objective: HeadObjective,
    read: Callable[[Frames], Queries],
    first_column: int,
) -> None:
    """One pass over the images pays for hundreds of steps of a head."""
    samples = lesson.with_objects(lesson.samples)
    chosen = (
        torch.randperm(len(samples), generator=lesson.generator())[:MAX_HEAD_IMAGES].sort().values
    )
    columns = lesson.columns(first_column)

    def see(sample: Sample, frames: Frames) -> Seen:
        queries = read(frames)
        target = target_of(sample, columns, torch.device("cpu"))
        return Seen(queries.hidden[0].cpu(), queries.boxes[0].cpu(), target)

    seen = lesson.store.map(see, [samples[i] for i in chosen], "reading queries")
    sampler = Sampler([0] * len(seen), max(HEAD_BATCH, slots(lesson.run)), lesson.seed)
    groups = [(list(objective.parameters()), lesson.options.head_only_lr)]
    lesson.train(name, objective, groups, seen, sampler, lesson.options.head_steps)
