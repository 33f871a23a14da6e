"""The append-only model.

Bit-identical outputs for earlier classes rest on three things: a task has a head of its own (a
wider matrix product would round differently), a branch never changes after its task, and both
classes and queries are only ever appended.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.detectors.pinning import Pin
from hf_iod.detectors.transformer import Queries
from hf_iod.hub.history import Task
from hf_iod.methods.append_only.branch import Branch
from hf_iod.methods.append_only.gate import Gate
from hf_iod.methods.append_only.gaussians import LowRankGaussians
from hf_iod.methods.append_only.learning import LOOK_FOR_UNKNOWNS, STRANGERS, learn_task
from hf_iod.methods.append_only.pooling import describe, pooled_width
from hf_iod.methods.append_only.refiner import Refiner
from hf_iod.methods.append_only.second_look import SecondLook
from hf_iod.methods.append_only.unknowns import Look, leftover_scores, unknown_logits, unlikeness
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.model import ABSENT, IncrementalConfig, IncrementalDetector, Scored
from hf_iod.training.frames import Frames

BASE = 0  # the first branch is the base as it came


class AppendOnlyConfig(IncrementalConfig):
    model_type = "hf_iod_append_only"


class TaskHead(nn.Module):
    """A `gate` always helps to tell unknown objects. Only if `gated` does it lower the logits."""

    def __init__(self, task: Task, width: int, look_width: int | None) -> None:
        super().__init__()
        self.branch, self.helper, classes = task.structure["branch"], task.helper, len(task.classes)
        self.gated = bool(task.helper) and LOOK_FOR_UNKNOWNS not in task.structure
        self.rows = nn.Linear(width, classes).requires_grad_(False)
        self.gaussians = LowRankGaussians(classes, width)
        self.gate = Gate(classes, look_width) if look_width else None
        self.strangers: nn.Linear | None = None
        if look_width and STRANGERS in task.structure:
            self.strangers = nn.Linear(look_width, 1).requires_grad_(False)

    def unlikeness(self, embeddings: Tensor) -> Tensor:
        assert self.gate
        row = self.strangers
        logits = row(embeddings.to(row.weight.dtype))[:, 0] if row else None
        return unlikeness(self.gate.nearest(embeddings), logits)


class AppendOnlyDetector(IncrementalDetector):
    config_class = AppendOnlyConfig
    newer_classes_win = True

    def build(self, **settings: Any) -> None:
        self.branches: Any = nn.ModuleList()
        self.refiners: Any = nn.ModuleList()
        self.heads: Any = nn.ModuleList()
        self.looks: Any = nn.ModuleDict()
        self.decoder_width = self.detector.transformer.width + 1
        self.pooled_width = pooled_width(self.detector.backbone.channels)
        self.base_columns = [self.detector.labels[n] for n in self.history.manifest.base_classes]

    def grow(self, task: Task) -> None:
        if task.structure["branch"] > len(self.branches):
            self.add_branch(task.structure["rank"], len(task.classes))
        self.add_head(task)

    def add_branch(self, rank: int, class_count: int) -> int:
        self.branches.append(Branch(self.detector.transformer, rank, class_count).to(self.device))
        self.refiners.append(Refiner(self.pooled_width).to(self.device))
        return len(self.branches)

    def drop_last_branch(self) -> None:
        del self.branches[-1], self.refiners[-1]

    def add_head(self, task: Task) -> TaskHead:
        """A second look that serves unknowns alone is not loaded until they are asked for."""
        look_width = task.structure.get(LOOK_FOR_UNKNOWNS)
        if task.helper and not look_width:
            look_width = self.second_look(task.helper).width
        head = TaskHead(task, self.decoder_width + self.pooled_width, look_width)
        self.heads.append(head.to(self.device))
        return head

    def second_look(self, pinned: Pin) -> SecondLook:
        if pinned.sha256 not in self.looks:
            self.looks[pinned.sha256] = SecondLook(pinned, **self.hub_options).to(self.device)
        return self.looks[pinned.sha256]

    def branches_in_use(self) -> list[int]:
        """In the order of their queries, which is that of their first use."""
        owners = [BASE] * bool(self.base_columns) + [head.branch for head in self.heads]
        return list(dict.fromkeys(owners))

    def queries(self, branch: int, frames: Frames) -> Queries:
        if branch == BASE:
            return self.base_queries(frames)
        queries = frames.decode(self.branches[branch - 1])
        return replace(queries, boxes=self.refiners[branch - 1](frames.maps, queries.boxes))

    def learn(self, lesson: Lesson) -> Task:
        return learn_task(self, lesson)

    def adapted_paths(self) -> list[nn.Module]:
        return list(self.branches)

    def score(self, frames: Frames, unknown: bool) -> Scored:
        logits, boxes, scores = self.leftovers(frames, unknown)
        look = self._look(frames) if unknown else None
        return logits, boxes, unknown_logits(logits, boxes, scores, look)

    def leftovers(self, frames: Frames, unknown: bool = True) -> Scored:
        """Logits, boxes and unknown scores before any second look at those.

        With `unknown`, the base runs even if it owns no class, and its queries come last.
        """
        order = list(dict.fromkeys(self.branches_in_use() + [BASE] * unknown))
        passes = {branch: self.queries(branch, frames) for branch in order}
        columns = (
            [(BASE, passes[BASE].base_logits[..., self.base_columns])] if self.base_columns else []
        )
        described = {
            branch: describe(passes[branch], frames.maps).to(self.dtype)
            for branch in {head.branch for head in self.heads}
        }
        for head in self.heads:
            logits = head.rows(described[head.branch])
            columns.append((head.branch, self._gated(head, logits, passes[head.branch], frames)))
        logits = _laid_out(columns, order)
        boxes = torch.cat([queries.boxes for queries in passes.values()], 1)
        base = passes.pop(BASE, None)
        return logits, boxes, leftover_scores(base, list(passes.values()), boxes, logits)

    def _colours(self, frames: Frames) -> Tensor:
        return self.history.manifest.input_format.denormalize(frames.pixel_values)

    def _look(self, frames: Frames) -> Look | None:
        heads = [head for head in self.heads if head.gate]

        def look(image: int, boxes: Tensor) -> Tensor:
            colours, pins = self._colours(frames)[image], {head.helper for head in heads}
            seen = {pinned: self.second_look(pinned)(colours, boxes) for pinned in pins}
            return torch.stack([head.unlikeness(seen[head.helper]) for head in heads]).amin(0)

        return look if heads else None

    def _gated(self, head: TaskHead, logits: Tensor, queries: Queries, frames: Frames) -> Tensor:
        if not (head.gated and head.gate and head.helper):
            return logits
        look = self.second_look(head.helper)
        images = zip(self._colours(frames), queries.boxes, logits, strict=True)
        return torch.stack([head.gate(look, *image) for image in images])


def _laid_out(columns: list[tuple[int, Tensor]], order: list[int]) -> Tensor:
    """One table of all queries by all classes, from each head's logits on its own branch."""
    batch, queries, _ = columns[0][1].shape
    classes = sum(logits.shape[-1] for _, logits in columns)
    table, first = columns[0][1].new_full((batch, len(order), queries, classes), ABSENT), 0
    for branch, logits in columns:
        table[:, order.index(branch), :, first : first + logits.shape[-1]] = logits
        first += logits.shape[-1]
    return table.flatten(1, 2)
