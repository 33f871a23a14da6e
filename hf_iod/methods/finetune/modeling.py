"""The fine-tuning baseline: one LoRA set and one class head."""

from typing import Any

from torch import nn
from transformers import PreTrainedConfig

from hf_iod.hub.manifest import Task
from hf_iod.modeling.adapted_path import AdaptedPath
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.heads import GrowingHead
from hf_iod.modeling.logits import unknown_logit
from hf_iod.modeling.outputs import IncrementalOutput


class FinetuneConfig(PreTrainedConfig):
    model_type = "hf_iod_finetune"


class FinetuneDetector(IncrementalDetector):
    config_class = FinetuneConfig

    def build(self, **settings: Any) -> None:
        self.path = AdaptedPath(self.detector.transformer, settings["rank"], frozen_boxes=False)
        self.head = GrowingHead(self.detector.transformer.width)

    def grow(self, number: int, task: Task) -> None:
        self.head.grow(len(task.classes))
        self.path.grow(len(task.classes))

    def adapted_paths(self) -> list[nn.Module]:
        return [self.path]

    def detect(self, features: Features, unknown: bool = False) -> IncrementalOutput:
        queries = self.path.read(features)
        logits = self.head(queries.hidden)
        return self.output_of(logits, queries.boxes, unknown_logit(queries.objectness, logits))
