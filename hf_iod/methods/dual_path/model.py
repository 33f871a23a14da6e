"""Dual-Path: boxes from the frozen transformer, scores from an adapted one, one backbone pass."""

import math
from functools import partial
from typing import Any

import torch
from torch import nn

from hf_iod.hub.history import Task
from hf_iod.methods.adapted_path import AdaptedPath, grow_heads, train_path
from hf_iod.methods.dual_path.options import DualPathOptions
from hf_iod.methods.dual_path.replay import ClassGaussians, Moments, replay_loss
from hf_iod.methods.heads import GrowingHead, HeadObjective, can_fix_queries, train_head_alone
from hf_iod.methods.leftovers import unclaimed
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import Terms
from hf_iod.methods.model import IncrementalConfig, IncrementalDetector, Scored
from hf_iod.training.frames import Frames
from hf_iod.training.loop import Step


class DualPathConfig(IncrementalConfig):
    model_type = "hf_iod_dual_path"


class DualPathDetector(IncrementalDetector):
    config_class = DualPathConfig

    def build(self, **settings: Any) -> None:
        rank = settings["rank"] if settings["lora"] else None
        self.path = AdaptedPath(self.detector.transformer, rank, frozen_boxes=True)
        self.head = GrowingHead(self.detector.transformer.width)
        self.gaussians: Any = nn.ModuleDict({stage: nn.ModuleList() for stage in self._heads()})

    def _heads(self) -> dict[str, GrowingHead]:
        first = self.path.proposal_head
        return {"first": first, "second": self.head} if first else {"second": self.head}

    def grow(self, task: Task) -> None:
        grow_heads(self.path, self.head, len(task.classes))
        for stage in self.gaussians.values():
            stage.append(ClassGaussians(len(task.classes), self.head.width))

    def learn(self, lesson: Lesson[DualPathOptions]) -> Task:
        task, first_column = Task(classes=lesson.classes), self.head.class_count
        self.grow(task)
        self.to(lesson.run.device)
        adapting = lesson.number == 1 and lesson.options.lora
        replay = partial(self._replay, lesson) if lesson.number > 1 else None
        fixed_queries = can_fix_queries(lesson, self.path.transformer.two_stage)
        if fixed_queries and adapting:  # the adapters have learned nothing yet
            train_head_alone(lesson, "warm-up", HeadObjective(self.head), self.base_queries, 0)
        if adapting or not fixed_queries:
            train_path(lesson, self.path, self.head, adapting, replay)
        if fixed_queries:
            objective = HeadObjective(self.head, replay)
            train_head_alone(lesson, "head", objective, self.path.read, first_column)
        self._store_gaussians(lesson)
        return task

    def _replay(self, lesson: Lesson[DualPathOptions], object_count: int, step: Step) -> Terms:
        options, generator = lesson.options, torch.Generator().manual_seed(step.seed)
        per_class = max(math.ceil(object_count / len(lesson.classes)), 1)
        weight = options.replay_weight * step.share
        return {
            f"replay {stage}": weight
            * replay_loss(head, list(self.gaussians[stage][:-1]), per_class, generator)
            for stage, head in self._heads().items()
            if options.replay in ("both", stage)
        }

    def _store_gaussians(self, lesson: Lesson[DualPathOptions]) -> None:
        heads = self._heads()
        moments = {stage: Moments(self.gaussians[stage][-1]) for stage in heads}
        for sample, frames in lesson.store.stream(lesson.with_objects(lesson.samples), "Gaussians"):
            # Cached queries have no first-stage features.
            queries = self.path(frames.maps) if "first" in heads else self.path.read(frames)
            count = sum(box.name in lesson.classes and not box.crowd for box in sample.boxes)
            for stage, head in heads.items():
                features = getattr(queries, "tokens" if stage == "first" else "hidden")[0]
                moments[stage].add(features, head.tasks[-1](features), count)
        for each in moments.values():
            each.store(lesson.run)

    def adapted_paths(self) -> list[nn.Module]:
        return [self.path]

    def score(self, frames: Frames, unknown: bool) -> Scored:
        queries = self.path.read(frames)
        logits = self.head(queries.hidden)
        return logits, queries.boxes, unclaimed(queries.objectness, logits)
