"""The fine-tuning baseline."""

from typing import Any

from torch import nn

from hf_iod.hub.history import Task
from hf_iod.methods.adapted_path import AdaptedPath, grow_heads, train_path
from hf_iod.methods.finetune.options import FinetuneOptions
from hf_iod.methods.heads import GrowingHead, HeadObjective, can_fix_queries, train_head_alone
from hf_iod.methods.leftovers import unclaimed
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.model import IncrementalConfig, IncrementalDetector, Scored
from hf_iod.training.frames import Frames


class FinetuneConfig(IncrementalConfig):
    model_type = "hf_iod_finetune"


class FinetuneDetector(IncrementalDetector):
    config_class = FinetuneConfig

    def build(self, **settings: Any) -> None:
        self.path = AdaptedPath(self.detector.transformer, settings["rank"], frozen_boxes=False)
        self.head = GrowingHead(self.detector.transformer.width)

    def grow(self, task: Task) -> None:
        grow_heads(self.path, self.head, len(task.classes))

    def learn(self, lesson: Lesson[FinetuneOptions]) -> Task:
        task, first_column = Task(classes=lesson.classes), self.head.class_count
        self.grow(task)
        self.to(lesson.run.device)
        if can_fix_queries(lesson, self.path.transformer.two_stage):
            read = self.path.read if lesson.number > 1 else self.base_queries
            train_head_alone(lesson, "head", HeadObjective(self.head), read, first_column)
        train_path(lesson, self.path, self.head, with_adapters=True)
        return task

    def adapted_paths(self) -> list[nn.Module]:
        return [self.path]

    def score(self, frames: Frames, unknown: bool) -> Scored:
        queries = self.path.read(frames)
        logits = self.head(queries.hidden)
        return logits, queries.boxes, unclaimed(queries.objectness, logits)
