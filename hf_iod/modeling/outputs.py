"""What a model's `forward` returns."""

from dataclasses import dataclass

from torch import Tensor
from transformers.utils import ModelOutput


@dataclass
class IncrementalOutput(ModelOutput):
    """The post-processor gets no config, so all that it needs is here."""

    logits: Tensor | None = None  # [B, Q, classes], before the sigmoid
    pred_boxes: Tensor | None = None  # [B, Q, 4], normalized cxcywh
    unknown_logits: Tensor | None = None  # [B, Q]
    score_weights: Tensor | None = None  # [B, Q, classes]; a score is sigmoid(logit) x weight
    is_base_class: Tensor | None = None  # [B, classes]; these skip duplicate suppression
