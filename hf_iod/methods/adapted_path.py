"""An adapted transformer with a class head at each of its stages, as Dual-Path and finetune use."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor, nn

from hf_iod.data.records import Sample
from hf_iod.detectors.adapters import add_lora, lora_parameters
from hf_iod.detectors.transformer import Queries, Transformer
from hf_iod.methods.heads import GrowingHead
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import Terms, add_up, set_loss
from hf_iod.training.batches import Feeder, Group
from hf_iod.training.frames import Frames
from hf_iod.training.loop import Objective, Step


class AdaptedPath(nn.Module):
    """With `frozen_boxes`, a second pass of the unadapted transformer places every box."""

    def __init__(self, base: Transformer, rank: int | None, frozen_boxes: bool) -> None:
        super().__init__()
        self.transformer, self.frozen_boxes = base.fork(), frozen_boxes
        self.guide = base if frozen_boxes and rank else None
        if rank:
            boxes = "" if frozen_boxes else f"|{base.box_projections()}"
            add_lora(self.transformer, "default", rank, base.projections + boxes)
        self.proposal_head = GrowingHead(base.width) if base.two_stage else None

    def forward(self, maps: list[Tensor]) -> Queries:
        head = self.proposal_head
        return self.transformer(
            maps, head and (lambda tokens, _: head(tokens).amax(-1)), self.guide
        )

    @property
    def independent_guide(self) -> Transformer | None:
        """With one stage, the two passes share nothing, so each can be cached by itself."""
        return None if self.proposal_head else self.guide

    def read(self, frames: Frames) -> Queries:
        if (guide := self.independent_guide) is None:
            return frames.decode(self)
        return replace(frames.decode(self.transformer), boxes=frames.decode(guide).boxes)


class PathObjective(Objective):
    """The focal loss at both stages; box losses too, unless boxes are frozen."""

    def __init__(
        self,
        path: AdaptedPath,
        head: GrowingHead,
        feeder: Feeder,
        extra: Callable[[int, Step], Terms] | None,
    ) -> None:
        super().__init__()
        self.path, self.head, self.feeder, self.extra = path, head, feeder, extra

    def forward(self, part: Sequence[Sample], step: Step) -> Terms:
        count = self.feeder.object_count(step.batch)
        terms = add_up(map(self._losses, self.feeder.groups(part, step)), count)
        return terms | (self.extra(count, step) if self.extra else {})

    def _losses(self, group: Group) -> Terms:
        queries, with_boxes = self._queries(group), not self.path.frozen_boxes
        terms = set_loss(self.head(queries.hidden), queries.boxes, group.targets, with_boxes)
        if self.path.proposal_head and queries.token_boxes is not None:
            logits = self.path.proposal_head(queries.tokens)
            terms |= set_loss(logits, queries.token_boxes, group.targets, with_boxes, "proposal ")
        return terms

    def _queries(self, group: Group) -> Queries:
        if (guide := self.path.independent_guide) is None or group.maps is None:
            return self.path(self.feeder.maps(group))
        boxes = [self.feeder.frames(sample).decode(guide).boxes for sample in group.samples]
        return replace(self.path.transformer(group.maps), boxes=torch.cat(boxes))


def grow_heads(path: AdaptedPath, head: GrowingHead, count: int) -> None:
    head.grow(count)
    if path.proposal_head:
        path.proposal_head.grow(count, path.transformer.proposal_row())


def train_path(
    lesson: Lesson,
    path: AdaptedPath,
    head: GrowingHead,
    with_adapters: bool,
    extra: Callable[[int, Step], Terms] | None = None,
) -> None:
    options = lesson.options
    columns = lesson.columns(head.class_count - len(lesson.classes))
    feeder = Feeder(lesson.store, columns, path.transformer.maps_needed(), options.augment)
    heads = [p for each in filter(None, (head, path.proposal_head)) for p in each.parameters()]
    groups = [
        (lora_parameters(path) if with_adapters else [], options.lr),
        (heads, options.head_lr),
    ]
    objective = PathObjective(path, head, feeder, extra)
    lesson.train_on_images("training", objective, groups, lesson.with_objects(lesson.samples))
