"""Training an `AdaptedPath` and its class head on images."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch

from hf_iod.adapter_options import AdapterOptions
from hf_iod.data.records import Sample
from hf_iod.detectors.adapters import lora_parameters
from hf_iod.detectors.transformer import Queries
from hf_iod.modeling.adapted_path import AdaptedPath
from hf_iod.modeling.heads import GrowingHead
from hf_iod.training.batches import BatchLoader, Group
from hf_iod.training.loop import Objective, Step
from hf_iod.training.losses import Losses, set_loss, sum_losses
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer


class PathObjective(Objective):
    """The focal loss at both stages; box losses too, unless boxes are frozen."""

    def __init__(
        self,
        path: AdaptedPath,
        head: GrowingHead,
        loader: BatchLoader,
        extra: Callable[[int, Step], Losses] | None,
    ) -> None:
        super().__init__()
        self.path, self.head, self.loader, self.extra = path, head, loader, extra

    def forward(self, part: Sequence[Sample], step: Step) -> Losses:
        count = self.loader.object_count(step)
        losses = sum_losses(map(self._losses, self.loader.groups(part, step)), count)
        return losses | (self.extra(count, step) if self.extra else {})

    def expect(self, part: Sequence[Sample], step: Step) -> None:
        self.loader.expect(part, step)

    def _losses(self, group: Group) -> Losses:
        queries, with_boxes = self._queries(group), not self.path.frozen_boxes
        losses = set_loss(self.head(queries.hidden), queries.boxes, group.targets, with_boxes)
        if self.path.proposal_head and queries.token_boxes is not None:
            logits = self.path.proposal_head(queries.tokens)
            losses |= set_loss(logits, queries.token_boxes, group.targets, with_boxes, "proposal ")
        return losses

    def _queries(self, group: Group) -> Queries:
        if (guide := self.path.independent_guide) is None or group.maps is None:
            return self.path(self.loader.maps(group))
        boxes = [self.loader.features(sample).decode(guide).boxes for sample in group.samples]
        return replace(self.path.transformer(group.maps), boxes=torch.cat(boxes))


def train_path(
    trainer: Trainer,
    data: TaskData,
    options: AdapterOptions,
    path: AdaptedPath,
    head: GrowingHead,
    with_adapters: bool,
    extra: Callable[[int, Step], Losses] | None = None,
) -> None:
    columns = data.columns(head.class_count - len(data.classes))
    loader = BatchLoader(trainer.store, columns, path.transformer, options)
    heads = [p for each in filter(None, (head, path.proposal_head)) for p in each.parameters()]
    groups = [
        (lora_parameters(path) if with_adapters else [], options.lr),
        (heads, options.head_lr),
    ]
    trainer.fit_adapters(PathObjective(path, head, loader, extra), groups, data.positives, options)
