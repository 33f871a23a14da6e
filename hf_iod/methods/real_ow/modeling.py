"""REAL-OW's model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, pad
from transformers import PreTrainedConfig

from hf_iod.hub.manifest import Task
from hf_iod.methods.real_ow.adapters import normalised
from hf_iod.methods.real_ow.objectness import Objectness, RunningGaussian
from hf_iod.methods.real_ow.passes import Passes
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.heads import GrowingHead, new_classifier
from hf_iod.modeling.logits import ABSENT, logit_of
from hf_iod.modeling.outputs import IncrementalOutput


class RealOwConfig(PreTrainedConfig):
    model_type = "hf_iod_real_ow"


class RealOwDetector(IncrementalDetector):
    config_class = RealOwConfig
    needs_pretrained_transformer = False

    def build(self, **settings: Any) -> None:
        width = self.detector.transformer.width
        self.passes = Passes(self.detector, settings)
        self.adapts_backbone = self.passes.general_in_backbone
        self.head, self.unknown_row = GrowingHead(width), new_classifier(width, 1)
        beta = settings["beta"] if settings["distance"] == "cg-nll" else 0.0
        self.known = Objectness(width, beta, settings.get("determinant") == "per-dimension")
        self.all_queries = RunningGaussian(width)  # the KL term's prior
        self.objectness_scales_scores = settings["objectness_scales_scores"]

    def grow(self, number: int, task: Task) -> None:
        self.passes.grow(len(task.classes))
        self.head.grow(len(task.classes))

    def adapted_paths(self) -> list[nn.Module]:
        return [self.passes]

    def adapter_gates(self) -> dict[str, Tensor]:
        pairs = zip(self.passes.specific, self.passes.gates, strict=True)
        return {adapters.name: normalised(gates) for adapters, gates in pairs}

    def read(self, features: Features) -> IncrementalOutput:
        queries = features.decode(self.passes)
        logits = self.head(queries.hidden)
        log_objectness = self.known.log_score(queries.hidden)
        unknown_logits = self.unknown_row(queries.hidden)[..., 0]
        if self.objectness_scales_scores:
            logits = logit_of(logsigmoid(logits) + log_objectness[..., None])
            unknown_logits = logit_of(logsigmoid(unknown_logits) + log_objectness)
        if not self.passes.separate:
            return self.output_of(logits, queries.boxes, unknown_logits)
        # A class is scored on its own task's pass, and unknowns on the latest.
        total, counts = logits.shape[1], [head.out_features for head in self.head.tasks]
        each = total // len(counts)
        blocks = torch.block_diag(*(logits.new_ones(each, count) for count in counts))
        unknown_logits = pad(unknown_logits[:, -each:], (total - each, 0), value=ABSENT)
        return self.output_of(
            logits.masked_fill(blocks == 0, ABSENT), queries.boxes, unknown_logits
        )
