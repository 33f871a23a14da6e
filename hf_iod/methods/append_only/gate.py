"""The gate: a one-class check of detections, for classes that compete with the base's own.

The base's classes, and those of format version 1, have no statistics to arbitrate with. So a
detection is verified on a DINOv2 embedding of its crop. If it is like the class's examples, it
takes the object from them; if not, it is suppressed. Boxes are one image's, as normalized xyxy.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

from hf_iod.boxes import box_ioa, box_iou
from hf_iod.methods.append_only.heads import Head
from hf_iod.modeling.postprocess import SAME_OBJECT_IOU

MIN_SIMILARITY = 0.7  # to a prototype, where the class's typical example has 1
SHARPNESS = 20.0
MIN_SCORE = 0.05  # lower scores are not worth the time that a crop takes
CONFIDENT_SCORE = 0.25  # from here on, a verified detection takes the object in full

Embed = Callable[[Tensor], Tensor]  # from boxes to the unit embeddings of their crops


class BaseQueries(NamedTuple):
    """The queries of the base's classes, or of a task of format version 1."""

    boxes: Tensor  # [Q, 4]
    scores: Tensor  # [Q], of each query's best class
    weights: Tensor  # [Q, outputs]


def apply(
    head: Head,
    embed: Embed | None,
    boxes: Tensor,
    logits: Tensor,
    weights: Tensor,
    base: list[BaseQueries],
) -> None:
    """Change the head's score `weights` [Q, outputs], and the base's, in place."""
    probabilities = logits.float().sigmoid()
    scores = probabilities * weights
    if embed is None:  # nothing can be verified, so a score counts for no more than it is
        for other in base:
            other.weights.mul_(1 - _best_on(other.boxes, boxes, scores.amax(1))[:, None])
        return
    checked = scores.amax(1) > MIN_SCORE
    verified = torch.where(checked, 1, MIN_SCORE)[:, None].repeat(1, scores.shape[1])
    if head.expert:  # it has learned its own backgrounds, and may find hundreds of objects
        confident = torch.cat([other.boxes[other.scores > CONFIDENT_SCORE] for other in base])
        checked &= (box_iou(boxes, confident) > 0.1).any(1)
    verified[checked] = verify(head, embed, boxes[checked], scores[checked].amax(1))
    weights *= verified
    shares = (verified * (scores / CONFIDENT_SCORE).clamp(max=1)).amax(1)
    labels = (verified * scores).argmax(1, keepdim=True)
    distinct = nms(boxes, (verified * scores).amax(1), 0.5)
    for other in base:
        # The base's score passes to the class, so that the object is renamed and never lost.
        inherited = shares[distinct] * _best_on(boxes[distinct], other.boxes, other.scores)
        own = distinct, labels[distinct, 0]
        weights[own] = weights[own].maximum(inherited / probabilities[own].clamp(min=MIN_SCORE))
        taken = _best_on(other.boxes, boxes[distinct], shares[distinct])
        # A box on a part of such an object, or on a group of them, is verified by itself.
        covered = (box_ioa(other.boxes, boxes[distinct]) * shares[distinct]).sum(1) > 0.5
        asked = covered & (taken < 0.5) & (other.scores > CONFIDENT_SCORE)
        taken[asked] = verify(head, embed, other.boxes[asked], other.scores[asked]).amax(1)
        other.weights.mul_(1 - taken[:, None])


def verify(head: Head, embed: Embed, boxes: Tensor, scores: Tensor) -> Tensor:
    """[N, outputs], from 0 to 1. Boxes on the same object share one crop."""
    if not len(boxes):
        return scores.new_zeros(0, head.record.outputs)
    cropped = nms(boxes, scores, SAME_OBJECT_IOU)
    similarity = embed(boxes[cropped]) @ head.prototypes.float().T
    labels = torch.tensor(head.record.prototypes, device=boxes.device).expand_as(similarity)
    nearest = similarity.new_zeros(len(cropped), head.record.outputs)
    nearest.scatter_reduce_(1, labels, similarity, "amax")
    crop_of = box_iou(boxes, boxes[cropped]).argmax(1)
    return torch.sigmoid(SHARPNESS * (nearest - MIN_SIMILARITY))[crop_of]


def _best_on(boxes: Tensor, others: Tensor, values: Tensor) -> Tensor:
    """For each box, the highest value among the `others` on the same object."""
    return ((box_iou(boxes, others) > 0.5) * values).amax(1)
