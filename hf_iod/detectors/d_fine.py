"""D-FINE: RT-DETR whose decoder refines box corners, and answers from a chosen layer."""

from typing import Any

from torch import Tensor

from hf_iod.detectors.rt_detr import RtDetr
from hf_iod.detectors.transformer import Queries, sigmoid_queries


class DFine(RtDetr):
    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        hidden = layer_outputs[self.network.eval_idx]
        return sigmoid_queries(hidden, output.pred_boxes, output.logits)
