"""Weighting each head's scores by the probability, under the class statistics, that it is right."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, cast

import torch
from torch import Tensor

from hf_iod.methods.append_only import gate
from hf_iod.methods.append_only.configuration import FALSE_POSITIVE
from hf_iod.methods.append_only.expert import full_block, in_blocks
from hf_iod.methods.append_only.heads import Head
from hf_iod.methods.append_only.statistics import SharedCovariance, discriminant_logits

TASK_POWER, CLASS_POWER = 0.5, 0.25  # on the probabilities of a box's own task and own class
BACKBONE_SHARE = 0.5  # of its logits, beside a more semantic descriptor
_MIN_SCORE = 0.01  # most of an expert's boxes score less, and pooling them takes time
_OTHER_TASK = -2

Describe = Callable[[Tensor, str], Tensor]
"""Queries' indices [B, N, 1] and the name of a descriptor, to their descriptors [B, N, width]."""


class Arbiter:
    """`heads` come with their outputs in use; `statistics` are by id, and then by descriptor."""

    def __init__(self, heads: Sequence[tuple[Head, list[int]]], statistics: Any) -> None:
        self.descriptors = _descriptors([head for head, _ in heads])
        self._statistics = statistics
        # An update keeps its classes' statistics, so it changes no other class's weights.
        used = {(head.record.statistics, output) for head, outputs in heads for output in outputs}
        self._classes = sorted(used)
        groups = sorted({group for group, _ in used})
        self.dinov2 = heads[0][0].grid if "dinov2" in self.descriptors else None
        self.means: dict[str, Tensor] = {}
        self._shared: dict[str, Tensor] = {}
        self._own: dict[tuple[str, str], Tensor] = {}
        for name in self.descriptors:
            parts = {group: statistics[group][name] for group in groups}
            covariance = SharedCovariance(list(parts.values()))
            means = torch.stack([parts[g].mean[output] for g, output in self._classes])
            self.means[name] = means.cpu().float()
            self._shared[name] = covariance.discriminant(means)
            for head, _ in heads:
                extra = head.extra_means.get_buffer(name)
                self._own[head.record.id, name] = covariance.discriminant(extra)

    def weights(self, head: Head, logits: Tensor, describe: Describe) -> Tensor:
        """[B, Q, outputs], for a head's `logits`."""
        scores = logits.float().amax(2).sigmoid()  # the same whichever outputs are in use
        count = (scores > _MIN_SCORE).sum(1).max().clamp(min=1).item()
        best = scores.topk(cast(int, count), 1)
        index = best.indices[..., None]
        blocks = (self._weights_of(head, queries, describe) for queries in in_blocks(index, 1))
        weights = torch.where(best.values[..., None] > _MIN_SCORE, torch.cat(list(blocks), 1), 1)
        ones = torch.ones_like(logits, dtype=torch.float32)
        return ones.scatter(1, index.expand_as(weights), weights)

    def _weights_of(self, head: Head, queries: Tensor, describe: Describe) -> Tensor:
        described = cache(lambda name: full_block(describe(queries, name)))
        weights = self._probability_weights(head, described)
        # Far from its own domain, an expert's scores mean nothing.
        if least := head.record.min_similarity:
            means = self._statistics[head.record.statistics]["dinov2"].mean
            similarity = gate.pooled_similarity(head, means, described("dinov2"))
            weights = weights * gate.verdict(similarity.amax(-1, keepdim=True), least)
        return weights[:, : queries.shape[1]]

    def _probability_weights(self, head: Head, described: Callable[[str], Tensor]) -> Tensor:
        record, parts = head.record, []
        for name, share in self.descriptors.items():
            descriptors, own = described(name), self._own[record.id, name]
            each = (discriminant_logits(descriptors, d) for d in (self._shared[name], own))
            parts.append(share * torch.cat(list(each), -1))
        logits = torch.stack(parts).sum(0)
        labels = [o if group == record.statistics else _OTHER_TASK for group, o in self._classes]
        owners = torch.tensor(labels + record.extra_means, device=logits.device)
        is_false = owners == FALSE_POSITIVE
        probabilities = logits.masked_fill(is_false, -torch.inf).softmax(-1)
        outputs = owners[:, None] == torch.arange(record.outputs, device=logits.device)
        of_class = probabilities @ outputs.to(probabilities)
        weights = of_class.sum(-1, keepdim=True) ** TASK_POWER * of_class**CLASS_POWER
        if FALSE_POSITIVE not in record.extra_means:
            return weights
        # A box loses score only as far as it is nearer to a false positive than to any class.
        margin = logits[..., owners >= 0].amax(-1, True) - logits[..., is_false].amax(-1, True)
        return weights * (2 * margin.sigmoid()).clamp(max=1)


def _descriptors(heads: Sequence[Head]) -> dict[str, float]:
    """Those that every head has and that prediction computes in any case, with their weights."""
    if not any(head.expert for head in heads):
        return {"decoder": 1, "backbone": BACKBONE_SHARE}
    if heads[0].helper and len({head.helper and head.helper.sha256 for head in heads}) == 1:
        return {"dinov2": 1, "backbone": BACKBONE_SHARE}
    return {"backbone": 1}
