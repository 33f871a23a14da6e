"""Training a class head alone, on the queries of a transformer that does not change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from hf_iod.adapter_options import AdapterOptions
from hf_iod.data.records import Sample
from hf_iod.detectors.transformer import Queries
from hf_iod.modeling.features import Features
from hf_iod.training.batches import Sampler, Target, target_of
from hf_iod.training.loop import Objective, Stage, Step, min_batch_size
from hf_iod.training.losses import Losses, Matches, class_loss, match, sum_losses
from hf_iod.training.optimizers import adamw
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

HEAD_BATCH = 8
MAX_HEAD_IMAGES = 2048  # their queries are held in memory


@dataclass(frozen=True)
class FixedQueries:
    """One image's queries, from a transformer that is not being trained."""

    hidden: Tensor
    boxes: Tensor
    target: Target


class HeadObjective(Objective):
    """The focal loss on fixed queries, and whatever `extra` adds for a number of objects."""

    def __init__(self, head: nn.Module, extra: Callable[[int, Step], Losses] | None = None) -> None:
        super().__init__()
        self.head, self.extra = head, extra

    def forward(self, part: Sequence[FixedQueries], step: Step) -> Losses:
        device = next(self.parameters()).device
        hidden = torch.stack([image.hidden for image in part]).to(device)
        boxes = torch.stack([image.boxes for image in part]).to(device)
        logits = self.head(hidden)
        matches = match(logits, boxes, [image.target.to(device) for image in part])
        count = sum(len(image.target.labels) for image in step.batch)
        losses = sum_losses([self.losses(hidden, logits, matches)], count)
        return losses | (self.extra(count, step) if self.extra else {})

    def losses(self, hidden: Tensor, logits: Tensor, matches: Matches) -> Losses:
        return {"focal": class_loss(logits, matches)}


def can_fix_queries(options: AdapterOptions, two_stage: bool) -> bool:
    """In a two-stage base, the queries depend on the first stage's head."""
    return options.head_steps > 0 and not two_stage and not options.changes_images


def train_head_alone(
    trainer: Trainer,
    name: str,
    objective: HeadObjective,
    queries: list[FixedQueries],
    options: AdapterOptions,
) -> None:
    sampler = Sampler(
        [0] * len(queries), max(HEAD_BATCH, min_batch_size(trainer.run)), trainer.seed
    )
    optimization = adamw([(list(objective.parameters()), options.head_only_lr)])
    trainer.fit(objective, Stage(name, sampler.over(queries), optimization, options.head_steps))


def fix_queries(
    trainer: Trainer, data: TaskData, decode: Callable[[Features], Queries], first_column: int = 0
) -> list[FixedQueries]:
    """One pass over the images pays for hundreds of steps of a head."""
    samples, columns = data.positives, data.columns(first_column)
    chosen = torch.randperm(len(samples), generator=trainer.generator())[:MAX_HEAD_IMAGES]

    def read(sample: Sample, features: Features) -> FixedQueries:
        queries = decode(features)
        target = target_of(sample, columns, torch.device("cpu"))
        return FixedQueries(queries.hidden[0].cpu(), queries.boxes[0].cpu(), target)

    return trainer.store.map(read, [samples[i] for i in chosen.sort().values], "reading queries")
