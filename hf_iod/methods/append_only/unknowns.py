"""Unknown objects: one logistic model over a few signals about each box.

An expert's objectness loss ignores likely unlabelled objects, so it fires on objects of other
classes in its domain. Most other boxes with no known class are missed known objects, groups of
them, or scenery; the remaining signals tell those apart. Boxes are one image's, normalized xyxy.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor
from torchvision.ops import nms

from hf_iod.boxes import box_area, box_ioa, box_iou, xyxy_to_cxcywh
from hf_iod.methods.append_only.arbitration import Arbiter
from hf_iod.methods.append_only.heads.interface import BASE_BOXES, Proposals
from hf_iod.methods.append_only.pooling import dinov2_similarity
from hf_iod.modeling.logits import ABSENT
from hf_iod.modeling.postprocess import lies_on

# Fitted on training images by benchmarks/unknown_weights.py.
WEIGHTS = {
    "expert objectness": 0.9,
    "base objectness": 0.6,
    "known score": 2.1,
    "known score inside": 0.7,
    "size": 1.6,
    "sides on the frame": -1.1,
    "similarity": 5.8,
    "known score x distance": 4.8,
    "bias": -0.2,
}
SAME_UNKNOWN_IOU = 0.35
_BASE_PRIORITY = 0.2  # in an expert's domain, its boxes are tighter than the base's
_CANDIDATES, _CROPPED, _FAINT_LOGIT = 100, 10, -2.2


class ImageQueries(NamedTuple):
    """All of a model's queries."""

    boxes: Tensor  # [Q, 4]
    objectness: Tensor  # [Q], from 0 to 1
    of_base: Tensor  # [Q], whether a query is the base's
    known: Tensor  # [Q], the best score of a known class


class Proximity(NamedTuple):
    """Of boxes to the nearest class's mean. Both are 1 for a typical object of that class."""

    similarity: Tensor
    distance: Tensor


def unknown_logits(
    sources: list[Proposals], proposals: list[Proposals], known: Tensor, arbiter: Arbiter
) -> Tensor:
    """[B, Q], for the queries of `sources`, whose best scores of a known class are `known`."""
    boxes = torch.cat([each.corners for each in sources], 1)
    objectness = torch.cat([each.objectness.float().sigmoid() for each in sources], 1)
    marks = (torch.full(s.boxes.shape[1:2], s.head.source == BASE_BOXES) for s in sources)
    of_base, results = torch.cat(list(marks)).to(boxes.device), []
    reader = next((each for each in proposals if "dinov2" in each.head.descriptors), None)

    def proximity(image: int, boxes_xyxy: Tensor) -> Proximity | None:
        if reader is None:
            return None
        batch = xyxy_to_cxcywh(boxes_xyxy).expand(len(boxes), -1, -1)
        descriptors = reader.head.describe("dinov2", reader.features, batch)[image]
        return _proximity_of(descriptors, arbiter.means_like(reader.head, "dinov2").to(descriptors))

    for image, own in enumerate(boxes):
        queries = ImageQueries(own, objectness[image], of_base, known[image])
        logits = _logits_of(queries, partial(proximity, image))
        results.append(logits + _log_novelty(proposals, image, own, logits))
    return torch.stack(results)


def _log_novelty(proposals: list[Proposals], image: int, boxes: Tensor, logits: Tensor) -> Tensor:
    """From the heads that can tell it of the best boxes."""
    best = nms(boxes, logits, 0.5)[:_CROPPED]
    best = best[logits[best] > _FAINT_LOGIT]
    asked = (
        each.head.novelty(each.features, image, boxes[best]) for each in proposals if len(best)
    )
    if not (answers := [each for each in asked if each is not None]):
        return torch.zeros_like(logits)
    iou, nearest = box_iou(boxes, boxes[best]).max(1)
    return torch.where(iou > 0.5, _log((2 * torch.stack(answers).amin(0)[nearest]).clamp(max=1)), 0)


def _logits_of(queries: ImageQueries, proximity: Callable[[Tensor], Proximity | None]) -> Tensor:
    """[Q]"""
    if queries.of_base.all():  # with no expert, the base's objectness is all that there is to go by
        known = (lies_on(queries.boxes, queries.boxes) * queries.known).amax(1)
        return (queries.objectness * (1 - known)).logit(1e-6)
    # The tightest box on each object is scored. The others rank below it, for recall's sake.
    own = queries.objectness * torch.where(queries.of_base, _BASE_PRIORITY, 1)
    chosen = nms(queries.boxes, own, SAME_UNKNOWN_IOU)[:_CANDIDATES]
    evidence = signals(queries, chosen, proximity(queries.boxes[chosen]))
    logits = torch.stack([WEIGHTS[name] * value for name, value in evidence.items()]).sum(0)
    iou, nearest = box_iou(queries.boxes, queries.boxes[chosen]).max(1)
    others = torch.where(iou > SAME_UNKNOWN_IOU, logits[nearest] + own.log() - 4, ABSENT)
    return others.clamp(min=ABSENT).index_copy(0, chosen, logits)


def signals(
    queries: ImageQueries, chosen: Tensor, proximity: Proximity | None
) -> dict[str, Tensor]:
    boxes = queries.boxes[chosen]
    iou, on = box_iou(boxes, queries.boxes), lies_on(boxes, queries.boxes)
    support = (iou > 0.5) * iou * queries.objectness
    known = (on * queries.known).amax(1)
    inside = ((box_ioa(queries.boxes, boxes).T > 0.7) * ~on * queries.known).amax(1)
    ones = torch.ones_like(known)
    similarity, distance = proximity or (0.9 * ones, ones)
    return {
        "expert objectness": _log((support * ~queries.of_base).amax(1)),
        "base objectness": _log((support * queries.of_base).amax(1)),
        "known score": _log(1 - known),
        "known score inside": _log(1 - inside),
        "size": _log(box_area(boxes).sqrt()),
        "sides on the frame": ((boxes < 0.01) | (boxes > 0.99)).sum(1).float(),
        "similarity": similarity.clamp(max=1.1),
        "known score x distance": known * _log(distance),
        "bias": ones,
    }


def _proximity_of(descriptors: Tensor, means: Tensor) -> Proximity:
    """For DINOv2 descriptors [N, width], whose two parts each have unit length."""
    similarity = dinov2_similarity(descriptors, means)
    # For unit vectors, a class's mean alone gives its typical squared distance.
    spread = (2 - means.square().sum(1)).clamp(min=0.3)
    return Proximity(similarity.amax(1), (torch.cdist(descriptors, means) ** 2 / spread).amin(1))


def _log(value: Tensor) -> Tensor:
    return value.clamp(min=0.01).log()
