"""Deformable DETR, with one stage or two."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from hf_iod.detectors.transformer import Queries, Transformer, sigmoid_queries


class DeformableDetr(Transformer):
    default_image_size = 1333

    def proposal_heads(self) -> tuple[nn.Module, nn.Module] | None:
        decoder = self.network.model.decoder
        if not self.network.config.two_stage:
            return None
        return decoder.class_embed[-1], decoder.bbox_embed[-1]

    def own_ranking(self, proposal_scores: Tensor) -> Tensor:
        return proposal_scores[..., 0]

    def proposal_weight(self) -> Tensor:
        return self.network.model.decoder.class_embed[-1].weight[0]

    def box_projections(self) -> str:
        layers = self.network.config.decoder_layers
        return rf"network\.(bbox_embed\.{layers - 1}|model\.decoder\.bbox_embed\.{layers})\..*"

    def read(self, output: Any, layer_outputs: list[Tensor]) -> Queries:
        queries = sigmoid_queries(layer_outputs[-1], output.pred_boxes, output.logits)
        starts = [output.init_reference_points, *output.intermediate_reference_points.unbind(1)]
        for layer, hidden in enumerate(layer_outputs[:-1] if torch.is_grad_enabled() else ()):
            start = starts[layer].logit(1e-5)
            offset = pad(start, (0, 4 - start.shape[-1]))  # a reference point has no size
            boxes = (self.network.bbox_embed[layer](hidden) + offset).sigmoid()
            logits = self.network.class_embed[layer](hidden)
            queries.earlier_layers.append(sigmoid_queries(hidden, boxes, logits))
        return queries
