"""Conditional DETR: DETR with reference points, and a sigmoid for each class."""

from typing import Any

from torch import Tensor

from hf_iod.detectors.detr import Detr
from hf_iod.detectors.transformer import Queries, sigmoid_queries


class ConditionalDetr(Detr):
    def attention_pattern(self, part: str, placement: str) -> str:
        return rf".*\.{part}\..*\.[{placement}](_content)?_proj"

    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        return sigmoid_queries(output.last_hidden_state, output.pred_boxes, output.logits)
