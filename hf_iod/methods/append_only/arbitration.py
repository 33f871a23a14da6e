"""Arbitration: where boxes of two heads lie on one object, class statistics say whose it is.

It is the one step that knows of several heads. It never raises a score, and lowers one only where
another head shows the object, or scores it higher.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor

from hf_iod.boxes import box_iou
from hf_iod.detections import DEFAULT_THRESHOLD
from hf_iod.methods.append_only.heads.interface import ClassMeans, Head, Proposals
from hf_iod.methods.append_only.statistics import SharedCovariance, discriminant_logits

CONTESTED_IOU = 0.5
_TAKEN = 0.05  # the weight of a box that lost, which stays in the ranking


class Arbiter:
    """A head judges its boxes with its own covariance, so no third head sways a contest."""

    def __init__(self, heads: Sequence[Head]) -> None:
        self._means: dict[tuple[str, object], dict[Head, ClassMeans]] = {}
        for head in heads:
            for name, means in head.class_means().items():
                self._means.setdefault(_kind_of(head, name), {})[head] = means
        self._discriminants: dict[tuple[Head, str], Tensor] = {}
        for head, name in ((each, name) for each in heads for name in each.descriptors):
            if len(table := self._means[_kind_of(head, name)]) > 1:
                covariance = SharedCovariance(table[head].scatter)
                self._discriminants[head, name] = covariance.discriminant(
                    self.means_like(head, name)
                )

    def means_like(self, head: Head, name: str) -> Tensor:
        """Those of all classes that have this descriptor of a head."""
        return torch.cat([each.means for each in self._means[_kind_of(head, name)].values()])

    def arbitrate(self, proposals: list[Proposals]) -> None:
        """Lowers their weights."""
        for each in proposals:
            each.head.overrule(each, [p for p in proposals if p.head.id in each.head.peers])
        heads = [each.head for each in proposals]
        rivals = [[_are_rivals(first, second) for second in heads] for first in heads]
        if not any(map(any, rivals)):
            return
        boxes = [each.of_candidates(each.corners) for each in proposals]
        scores = [each.of_candidates(each.scores).amax(2) for each in proposals]
        evidence = [self._evidence(each, heads) for each in proposals]
        owner = torch.cat(
            [torch.full_like(s[0], i, dtype=torch.long) for i, s in enumerate(scores)]
        )
        is_rival = torch.tensor(rivals, device=owner.device)[owner][:, owner]
        pictures = zip(*(torch.cat(each, 1) for each in (boxes, scores, evidence)), strict=True)
        taken = torch.stack([_taken(b, s, e, owner, is_rival) for b, s, e in pictures])
        ends = pairwise(accumulate((each.shape[1] for each in scores), initial=0))
        for each, (start, stop) in zip(proposals, ends, strict=True):
            each.weigh_candidates(torch.where(taken[:, start:stop, None], _TAKEN, 1.0))

    def _evidence(self, proposals: Proposals, heads: list[Head]) -> Tensor:
        """[B, N, heads]: how much more like another head's classes each box is than like its own.

        A head with no statistics yields: those that have some were checked against its classes.
        """
        own, zeros = proposals.head, torch.zeros_like(proposals.candidates[..., 0]).float()
        evidence = [zeros + (bool(other.descriptors) - bool(own.descriptors)) for other in heads]
        for name, share in own.descriptors.items():
            if (discriminant := self._discriminants.get((own, name))) is not None:
                table = self._means[_kind_of(own, name)]
                logits = discriminant_logits(proposals.described(name), discriminant)
                parts = logits.split([len(each.means) for each in table.values()], -1)
                best = {head: part.amax(-1) for head, part in zip(table, parts, strict=True)}
                for index in (index for index, other in enumerate(heads) if other in best):
                    evidence[index] = evidence[index] + share * (best[heads[index]] - best[own])
        return torch.stack(evidence, -1)


def _taken(
    boxes: Tensor, scores: Tensor, evidence: Tensor, owner: Tensor, is_rival: Tensor
) -> Tensor:
    """[N]: which of one picture's boxes another head takes. A box that loses itself takes none."""
    towards, shown = evidence[:, owner], scores.clamp(max=DEFAULT_THRESHOLD)
    yields = (towards >= 0) & (towards > towards.T) & (shown >= shown[:, None])
    loses_to = yields & is_rival & (box_iou(boxes, boxes) > CONTESTED_IOU)
    return (loses_to & ~loses_to.any(1)).any(1)


def _are_rivals(first: Head, second: Head) -> bool:
    return not (first is second or first.id in second.peers or second.id in first.peers)


def _kind_of(head: Head, descriptor: str) -> tuple[str, object]:
    """Two DINOv2 models' descriptors cannot be compared."""
    return descriptor, descriptor == "dinov2" and head.helper and head.helper.sha256
