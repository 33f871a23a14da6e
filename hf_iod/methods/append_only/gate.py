"""The gate: against rivals that have no statistics, a class claims only what is like its examples.

A classifier that was taught raccoons alone calls cats raccoons, and the base calls raccoons cats.
So a claim is checked on a DINOv2 embedding of the box's crop, and where it stands, the base's
classes (and those of format version 1) yield. Boxes here are one image's, as normalized xyxy.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

from hf_iod.boxes import box_ioa, box_iou
from hf_iod.methods.append_only.heads import Head
from hf_iod.modeling.postprocess import SAME_OBJECT_IOU

MIN_SIMILARITY = 0.65  # to a prototype, where the class's typical example has 1
SHARPNESS = 20.0
FAINT_SCORE = 0.05  # lower scores are not worth a crop
SURE_SCORE = 0.25  # a claim that passes the gate with this score silences its rivals

Embed = Callable[[Tensor], Tensor]  # from boxes to the unit embeddings of their crops


class Rival(NamedTuple):
    """The queries of a head that has no statistics."""

    boxes: Tensor  # [Q, 4]
    scores: Tensor  # [Q], of each query's best class
    weights: Tensor  # [Q, outputs]


def resemblance(head: Head, embed: Embed, boxes: Tensor, scores: Tensor) -> Tensor:
    """[N, outputs], from 0 to 1. Boxes on the same object share one crop."""
    if not len(boxes):
        return scores.new_zeros(0, head.record.outputs)
    cropped = nms(boxes, scores, SAME_OBJECT_IOU)
    similarity = embed(boxes[cropped]) @ head.prototypes.float().T
    labels = torch.tensor(head.record.prototypes, device=boxes.device).expand_as(similarity)
    nearest = similarity.new_zeros(len(cropped), head.record.outputs)
    nearest.scatter_reduce_(1, labels, similarity, "amax")
    return torch.sigmoid(SHARPNESS * (nearest - MIN_SIMILARITY))[
        box_iou(boxes, boxes[cropped]).argmax(1)
    ]


def apply(
    head: Head,
    embed: Embed | None,
    boxes: Tensor,
    logits: Tensor,
    weights: Tensor,
    rivals: list[Rival],
) -> None:
    """Lower the head's `weights` [Q, outputs], and then its rivals', in place.

    With no `embed`, every claim stands.
    """
    scores = logits.float().sigmoid() * weights
    likeness = torch.ones_like(scores)
    if embed is not None:
        checked = scores.amax(1) > FAINT_SCORE
        likeness[~checked] = FAINT_SCORE  # or unchecked boxes would outrank rejected ones
        if head.expert:  # it has learned its own backgrounds, and may find hundreds of objects
            contested = torch.cat([r.boxes[r.scores > SURE_SCORE] for r in rivals])
            checked &= (box_iou(boxes, contested) > 0.1).any(1)
        likeness[checked] = resemblance(head, embed, boxes[checked], scores[checked].amax(1))
        weights *= likeness
    strengths = (likeness * (scores / SURE_SCORE).clamp(max=1) ** 2).amax(1)
    claims = nms(boxes, strengths, SAME_OBJECT_IOU) if rivals else []
    for rival in rivals:
        share = ((box_iou(rival.boxes, boxes) > 0.5) * strengths).amax(1)
        if embed is not None:
            # A box on a part of a claimed object, or on a group of them, yields if it looks alike.
            covered = (box_ioa(rival.boxes, boxes[claims]) * strengths[claims]).sum(1) > 0.5
            asked = covered & (share < 0.5) & (rival.scores > SURE_SCORE)
            share[asked] = resemblance(head, embed, rival.boxes[asked], rival.scores[asked]).amax(1)
        rival.weights.mul_(1 - share[:, None])
