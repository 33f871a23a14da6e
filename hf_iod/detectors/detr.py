"""DETR: learned queries, one feature map, and a softmax whose last class is "no object"."""

from typing import Any

import torch
from torch import Tensor

from hf_iod.detectors.transformer import Queries, Transformer

# The decoder starts from zeros, so nothing that these projections do can reach the output.
_NOT_IDLE = r"(?!.*decoder\.layers\.0\.self_attn\.[qkv]_proj)"


class Detr(Transformer):
    projections = _NOT_IDLE + Transformer.projections

    def attention_pattern(self, part: str, placement: str) -> str:
        return _NOT_IDLE + super().attention_pattern(part, placement)

    def box_projections(self) -> str:
        return r".*\.(bbox_predictor\.layers\.\d|input_projection)"

    def maps_needed(self) -> int:
        return 1

    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        queries = _softmax_queries(output.last_hidden_state, output.pred_boxes, output.logits)
        for state in layer_outputs[:-1] if torch.is_grad_enabled() else ():
            hidden = self.network.model.decoder.layernorm(state)
            boxes = self.network.bbox_predictor(hidden).sigmoid()
            logits = self.network.class_labels_classifier(hidden)
            queries.earlier_layers.append(_softmax_queries(hidden, boxes, logits))
        return queries


def _softmax_queries(hidden: Tensor, boxes: Tensor, logits: Tensor) -> Queries:
    logits = logits.float()
    log_p = logits.detach().log_softmax(-1)[..., :-1].clamp(max=-1e-7)
    objectness = logits[..., :-1].logsumexp(-1) - logits[..., -1]
    return Queries(hidden, boxes, log_p - torch.log(-torch.expm1(log_p)), objectness)
