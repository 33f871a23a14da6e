"""From a model's output to detections: the one post-processor of every interface.

Each object gets one label. Nothing here depends on the threshold but the last cut, so a lower
threshold only ever adds detections.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from hf_iod.boxes import box_ioa, box_iou, cxcywh_to_xyxy
from hf_iod.options import DEFAULT_THRESHOLD

MAX_DETECTIONS = 300  # of known classes
MAX_UNKNOWNS, MAX_UNKNOWNS_SHOWN = 100, 10
UNKNOWN_LABEL = -1
SAME_OBJECT_IOU = 0.7  # between classes; lower would merge a rider with the bicycle
DUPLICATE_IOU = 0.55  # within a class
_CANDIDATES = 1200
_SUPPRESSED = 0.1  # a suppressed detection stays in the ranking, with at most this score


@dataclass(frozen=True)
class Predictions:
    scores: Tensor  # [N]
    labels: Tensor  # [N] columns, or UNKNOWN_LABEL
    boxes_xyxy: Tensor  # [N, 4], normalized

    def best(self, count: int | None = None, threshold: float = 0.0) -> "Predictions":
        order = self.scores.argsort(descending=True, stable=True)[:count]
        keep = order[self.scores[order] > threshold]
        return Predictions(self.scores[keep], self.labels[keep], self.boxes_xyxy[keep])


def postprocess(
    output: Mapping[str, Tensor], image: int, threshold: float = 0.0, unknown: bool = False
) -> Predictions:
    """The detections in one image of a batch, by falling score."""

    def read(key: str) -> Tensor:
        return output[key][image].detach().cpu().float()

    boxes = cxcywh_to_xyxy(read("pred_boxes")).clamp(0, 1)
    scores = read("logits").sigmoid() * read("score_weights")
    found = one_label_each(scores, boxes, read("is_base_class").bool()).best(MAX_DETECTIONS)
    if unknown:
        unknowns = _unknowns(read("unknown_logits").sigmoid(), boxes, found)
        found = Predictions(*(torch.cat([vars(found)[k], v]) for k, v in vars(unknowns).items()))
    return found.best(None, threshold)


def one_label_each(scores: Tensor, boxes_xyxy: Tensor, is_base_class: Tensor) -> Predictions:
    """Non-maximum suppression over (query, class) pairs, within and between classes."""
    top, pairs = scores.flatten().topk(min(_CANDIDATES, scores.numel()))
    top, pairs = top[top > 0], pairs[top > 0]
    queries, labels = pairs // scores.shape[1], pairs % scores.shape[1]
    boxes = boxes_xyxy[queries]
    if not len(top):
        return Predictions(top, labels, boxes)
    iou = box_iou(boxes, boxes)
    # A DETR suppresses its own duplicates, so the base's classes are left as it gives them.
    both_base = is_base_class[labels, None] & is_base_class[labels]
    same_object = torch.where(both_base, queries[:, None] == queries, iou > SAME_OBJECT_IOU)
    duplicates = (labels[:, None] == labels) & (iou > DUPLICATE_IOU) & ~both_base
    kept = _greedy_nms(top, same_object | duplicates)
    # p (1 - p) is at most 1/4, so the runner-up class of an object stays under _SUPPRESSED.
    runner_up = 4 * _SUPPRESSED * (1 - (same_object[:, kept] * top[kept]).amax(1))
    factor = torch.where(duplicates[:, kept].any(1), _SUPPRESSED / 2, runner_up)
    return Predictions(torch.where(kept, top, top * factor), labels, boxes)


def _greedy_nms(scores: Tensor, conflicts: Tensor) -> Tensor:
    """[N]: which are kept, for any symmetric relation [N, N] in place of an IoU threshold."""
    table = conflicts.numpy()
    suppressed, kept = torch.zeros(2, len(scores), dtype=torch.bool).numpy()
    for index in scores.argsort(descending=True, stable=True).tolist():
        if not suppressed[index]:
            kept[index] = True
            suppressed |= table[index]
    return torch.from_numpy(kept)


def _unknowns(scores: Tensor, boxes_xyxy: Tensor, known: Predictions) -> Predictions:
    """Few are left unsuppressed: one box for each object, and none on a known detection."""
    scores, queries = scores.topk(min(3 * MAX_UNKNOWNS, len(scores)))
    boxes = boxes_xyxy[queries]
    on_known = lies_on(boxes, known.boxes_xyxy)
    stronger = known.scores > scores.clamp(max=DEFAULT_THRESHOLD)[:, None]
    free = ~(on_known & stronger).any(1)
    overlapping = lies_on(boxes, boxes)
    shown = _greedy_nms(scores * free, overlapping | overlapping.T) & free
    shown &= shown.cumsum(0) <= MAX_UNKNOWNS_SHOWN
    scores = torch.where(shown, scores, scores * _SUPPRESSED)
    distinct = _greedy_nms(scores, box_iou(boxes, boxes) > DUPLICATE_IOU)
    labels = torch.full_like(queries, UNKNOWN_LABEL)
    return Predictions(scores * distinct, labels, boxes).best(MAX_UNKNOWNS)


def lies_on(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    """[N, M]: whether a box is the same object as another, or a part of it."""
    return (box_iou(first_xyxy, second_xyxy) > 0.4) | (box_ioa(first_xyxy, second_xyxy) > 0.7)
