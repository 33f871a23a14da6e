"""Greedy non-maximum suppression with fixed shapes, so that it exports as it runs."""

from contextvars import ContextVar

import torch
from torch import Tensor

_EXPORTED_ROUNDS = 24  # exact unless more boxes than this suppress each other in one chain
FIXED_SHAPES = ContextVar(
    "whether the export at hand may have no shape that depends on data", default=False
)


def exports_fixed_shapes() -> bool:
    return FIXED_SHAPES.get()


def greedy_nms(scores: Tensor, conflicts: Tensor) -> Tensor:
    """[N]: which of those with a positive score are kept, for a symmetric relation [N, N].

    As in Cluster-NMS (Zheng et al., 2021), suppression is repeated until nothing changes.
    """
    index = torch.arange(scores.shape[0], device=scores.device)
    ahead = (scores[:, None] < scores) | ((scores[:, None] == scores) & (index[:, None] > index))
    suppressors, kept = (conflicts & ahead).float(), scores > 0
    exporting = torch.compiler.is_exporting()
    for _ in range(_EXPORTED_ROUNDS if exporting else len(scores)):
        kept, before = (scores > 0) & (suppressors @ kept.float() == 0), kept
        if not exporting and torch.equal(kept, before):
            break
    return kept
