"""Unknown objects: one logistic model over a few signals about each box.

An expert's objectness is not punished for unlabelled things, so it fires on objects of other
classes in its domain. Most other boxes that no class claims are missed known objects, groups of
them, or scenery; the remaining signals tell those apart. Boxes are one image's, normalized xyxy.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from hf_iod.boxes import box_area, box_ioa, box_iou
from hf_iod.modeling.logits import ABSENT
from hf_iod.modeling.postprocess import lies_on

# Fitted on training images by benchmarks/unknown_weights.py.
WEIGHTS = {
    "expert objectness": 0.5,
    "base objectness": 0.4,
    "unclaimed": 3.1,
    "holds no known object": 1.3,
    "size": 1.4,
    "sides on the frame": -0.9,
    "similarity": 5.6,
    "claimed but distant": 3.3,
    "bias": -1.0,
}
_CANDIDATES = 300


class Scene(NamedTuple):
    """All of a model's queries."""

    boxes: Tensor  # [Q, 4]
    objectness: Tensor  # [Q], from 0 to 1
    of_base: Tensor  # [Q], whether a query is the base's
    known: Tensor  # [Q], the best score of a known class


class Familiarity(NamedTuple):
    """Of boxes to the nearest class's mean. Both are 1 for a typical object of that class."""

    similarity: Tensor
    distance: Tensor


def unknown_logits(scene: Scene, familiarity: Callable[[Tensor], Familiarity | None]) -> Tensor:
    """[Q]"""
    if scene.of_base.all():  # with no expert, the base's objectness is all that there is to go by
        claimed = (lies_on(scene.boxes, scene.boxes) * scene.known).amax(1)
        return (scene.objectness * (1 - claimed)).logit(1e-6)
    chosen = candidates(scene)
    evidence = signals(scene, chosen, familiarity(scene.boxes[chosen]))
    logits = sum(WEIGHTS[name] * value for name, value in evidence.items())
    # Boxes on one object share most signals, so their own objectness breaks the tie.
    logits = logits + 0.01 * scene.objectness[chosen] * ~scene.of_base[chosen]
    return torch.full_like(scene.objectness, ABSENT).index_copy(0, chosen, logits)


def candidates(scene: Scene) -> Tensor:
    return scene.objectness.topk(min(_CANDIDATES, len(scene.objectness))).indices


def signals(scene: Scene, chosen: Tensor, familiarity: Familiarity | None) -> dict[str, Tensor]:
    boxes = scene.boxes[chosen]
    iou, on = box_iou(boxes, scene.boxes), lies_on(boxes, scene.boxes)
    support = (iou > 0.5) * iou * scene.objectness
    claimed = (on * scene.known).amax(1)
    held = ((box_ioa(scene.boxes, boxes).T > 0.7) * ~on * scene.known).amax(1)
    ones = torch.ones_like(claimed)
    similarity, distance = familiarity or (0.9 * ones, ones)
    return {
        "expert objectness": _log((support * ~scene.of_base).amax(1)),
        "base objectness": _log((support * scene.of_base).amax(1)),
        "unclaimed": _log(1 - claimed),
        "holds no known object": _log(1 - held),
        "size": _log(box_area(boxes).sqrt()),
        "sides on the frame": ((boxes < 0.01) | (boxes > 0.99)).sum(1).float(),
        "similarity": similarity.clamp(max=1.1),
        "claimed but distant": claimed * _log(distance),
        "bias": ones,
    }


def familiarity_of(descriptors: Tensor, means: Tensor) -> Familiarity:
    """For DINOv2 descriptors [N, width], whose two parts each have unit length."""
    last_layer = descriptors.shape[1] // 5
    own, theirs = descriptors[:, :last_layer], means[:, :last_layer]
    # For unit vectors, a class's mean alone gives its typical similarity and squared distance.
    similarity = own @ theirs.T / theirs.square().sum(1).clamp(min=1e-6)
    spread = (2 - means.square().sum(1)).clamp(min=0.3)
    return Familiarity(similarity.amax(1), (torch.cdist(descriptors, means) ** 2 / spread).amin(1))


def _log(value: Tensor) -> Tensor:
    return value.clamp(min=0.01).log()
