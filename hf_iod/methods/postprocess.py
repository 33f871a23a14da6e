"""From logits to detections: the one post-processor of `predict`, `evaluate` and `pipeline`.

An object gets one label. Where a newer class was taught to reject the older ones, which never met
it, it speaks first: an older class's score is scaled down by the newer one's.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from hf_iod.methods.losses import to_corners

MAX_DETECTIONS = 100
MAX_UNKNOWN_SHOWN = 10
UNKNOWN_LABEL = -1
_CANDIDATES = 400
_SAME_OBJECT = 0.7  # IoU; lower would merge a rider with the bicycle
_SAME_OBJECT_AND_CLASS = 0.55
_SAME_OBJECT_AS_BASE = 0.5
_REPEAT, _SECOND_GUESS = 0.05, 0.4
_ON_TOP_IOU, _ON_TOP_INSIDE = 0.4, 0.7


@dataclass(frozen=True)
class Found:
    scores: Tensor  # [N], falling
    labels: Tensor  # [N] columns, or UNKNOWN_LABEL
    boxes: Tensor  # [N, 4] corners, as fractions

    def __getitem__(self, keep: Tensor) -> "Found":
        return Found(self.scores[keep], self.labels[keep], self.boxes[keep])

    def best(self, count: int, threshold: float = 0.0) -> "Found":
        order = self.scores.argsort(descending=True, stable=True)[:count]
        return self[order[self.scores[order] > threshold]]


def detect(
    logits: Tensor,
    boxes: Tensor,
    class_tasks: Tensor,
    unknown_logits: Tensor | None = None,
    threshold: float = 0.0,
) -> Found:
    """One image's detections. `class_tasks` ranks the columns by age; 0 is a base's own class."""
    corners = to_corners(boxes.detach().float().cpu()).clamp(0, 1)
    scores = logits.detach().float().cpu().sigmoid()
    known = _one_label_each(scores, corners, class_tasks.cpu()).best(MAX_DETECTIONS, threshold)
    if unknown_logits is None:
        return known
    unknown_scores = unknown_logits.detach().float().cpu().flatten().sigmoid()
    unknown = _unknowns(unknown_scores, corners, known, threshold)
    both = (torch.cat([getattr(known, name), getattr(unknown, name)]) for name in vars(known))
    return Found(*both).best(MAX_DETECTIONS)


def _one_label_each(scores: Tensor, corners: Tensor, class_tasks: Tensor) -> Found:
    count = scores.shape[1]
    top, pairs = scores.flatten().topk(min(_CANDIDATES, scores.numel()))
    queries, labels = pairs // count, pairs % count
    tasks, iou = class_tasks[labels], box_iou(corners[queries], corners[queries]).nan_to_num()
    same_object = iou > _SAME_OBJECT
    is_base = tasks == 0
    # A base often draws its own, looser box around a thing that it has no right name for.
    contested = iou > torch.where(is_base[:, None], _SAME_OBJECT_AS_BASE, _SAME_OBJECT)
    newer = contested & (tasks[None] > tasks[:, None])
    # A newer class that hesitates takes little from a learned one. A base's class is always sure
    # of itself, and newer claims against it have passed a second look, so they count in full.
    top = top * (1 - (newer * torch.where(is_base[:, None], top, top**2)).amax(1))
    repeats = (labels[None] == labels[:, None]) & (iou > _SAME_OBJECT_AND_CLASS)
    # A base settles among its own queries by itself, as it does when it runs alone.
    both_base = is_base[None] & is_base[:, None]
    same_object = torch.where(both_base, queries[None] == queries[:, None], same_object)
    repeats &= ~both_base
    stands = _winners(top, same_object | repeats)
    # A beaten claim keeps a place in the ranking, and a score of 0.1 at most.
    second_guess = _SECOND_GUESS * (1 - (same_object * stands * top).amax(1))
    beaten = torch.where((repeats & stands).any(1), _REPEAT, second_guess)
    return Found(torch.where(stands, top, top * beaten), labels, corners[queries])


def _winners(scores: Tensor, rivals: Tensor) -> Tensor:
    """Greedy suppression: by falling score, a claim stands unless a standing one is its rival."""
    table = rivals.numpy()
    beaten, stands = torch.zeros(2, len(scores), dtype=torch.bool).numpy()
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not beaten[index]:
            stands[index] = True
            beaten |= table[index]
    return torch.from_numpy(stands)


def _unknowns(scores: Tensor, corners: Tensor, known: Found, threshold: float) -> Found:
    """With a threshold, these are for a person to see: few, and none on a known object shown."""
    found = Found(scores, torch.full((len(scores),), UNKNOWN_LABEL), corners)
    if len(known.scores):
        claimed = (on_top(corners, known.boxes) * known.scores).amax(1)
        left = claimed == 0 if threshold else torch.where(claimed > 0.5, 1 - claimed, 1)
        found = Found(scores * left, found.labels, corners)
    rivals = box_iou(corners, corners) > 0.5
    if threshold:
        rivals |= on_top(corners, corners) | on_top(corners, corners).T
    found = found[_winners(found.scores, rivals)]
    return found.best(MAX_UNKNOWN_SHOWN if threshold else MAX_DETECTIONS, threshold)


def on_top(boxes: Tensor, others: Tensor) -> Tensor:
    """[N, M]: whether a box overlaps another much, or is a part of it."""
    low = torch.maximum(boxes[:, None, :2], others[:, :2])
    shared = (torch.minimum(boxes[:, None, 2:], others[:, 2:]) - low).clamp(min=0).prod(-1)
    return (box_iou(boxes, others) > _ON_TOP_IOU) | (
        shared > _ON_TOP_INSIDE * box_area(boxes)[:, None]
    )
