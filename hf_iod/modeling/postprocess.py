"""From a model's output to detections: the one post-processor of every interface.

Each object gets one label. Nothing here depends on the threshold but the last cut, so a lower
threshold only ever adds detections.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from hf_iod.boxes import box_ioa, box_iou, cxcywh_to_xyxy
from hf_iod.detections import DEFAULT_THRESHOLD
from hf_iod.modeling.nms import exports_fixed_shapes, greedy_nms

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
        # ONNX's sort is always stable, and its exporter takes no such argument.
        stable = {} if torch.compiler.is_exporting() else {"stable": True}
        order = self.scores.sort(descending=True, **stable).indices[:count]
        return self._rows(order).where(self.scores[order] > threshold)

    def where(self, mask: Tensor) -> "Predictions":
        """With fixed shapes, the others come last, and have a score of 0."""
        if not exports_fixed_shapes():
            return self._rows(mask)
        scores, order = (self.scores * mask).topk(len(mask))
        return replace(self._rows(order), scores=scores)

    def _rows(self, index: Tensor) -> "Predictions":
        return Predictions(self.scores[index], self.labels[index], self.boxes_xyxy[index])


def postprocess(
    output: Mapping[str, Tensor], image: int, threshold: float = 0.0, unknown: bool = False
) -> Predictions:
    """The detections in one image of a batch, by falling score."""

    def read(key: str) -> Tensor:
        return output[key][image].detach().cpu().float()

    boxes = cxcywh_to_xyxy(read("pred_boxes")).clamp(0, 1)
    scores = read("logits").sigmoid() * read("score_weights")
    # A score up to the floor changes no detection above the threshold.
    floor = threshold if threshold >= _SUPPRESSED and not unknown else 0
    found = one_label_each(scores, boxes, read("is_base_class").bool(), floor).best(MAX_DETECTIONS)
    if unknown:
        unknowns = _unknowns(read("unknown_logits").sigmoid(), boxes, found)
        found = Predictions(*(torch.cat([vars(found)[k], v]) for k, v in vars(unknowns).items()))
    return found.best(None, threshold)


def best_pairs(output: Mapping[str, Tensor], image: int, count: int, unknown: bool) -> Predictions:
    """The papers' post-processing: the best (query, class) pairs, with nothing suppressed."""
    scores = output["logits"][image].float().sigmoid() * output["score_weights"][image]
    classes = scores.shape[1]
    if unknown:
        scores = torch.cat([scores, output["unknown_logits"][image, :, None].float().sigmoid()], 1)
    top, pairs = scores.cpu().flatten().topk(min(count, scores.numel()))
    queries, labels = pairs // scores.shape[1], pairs % scores.shape[1]
    boxes = cxcywh_to_xyxy(output["pred_boxes"][image].cpu().float()).clamp(0, 1)[queries]
    return Predictions(top, labels.masked_fill(labels == classes, UNKNOWN_LABEL), boxes)


def one_label_each(
    scores: Tensor, boxes_xyxy: Tensor, is_base_class: Tensor, floor: float = 0.0
) -> Predictions:
    """Non-maximum suppression over (query, class) pairs, within and between classes."""
    top, pairs = scores.flatten().topk(min(_CANDIDATES, scores.numel()))
    if not torch.compiler.is_exporting():
        count = max(int((top > floor).sum()), 1)
        top, pairs = top[:count], pairs[:count]
    queries = pairs.div(scores.shape[1], rounding_mode="trunc")  # OpenCV cannot run what // exports
    labels = pairs - queries * scores.shape[1]
    boxes = boxes_xyxy[queries]
    iou = box_iou(boxes, boxes)
    # A DETR suppresses its own duplicates, so the base's classes are left as it gives them.
    both_base = is_base_class[labels, None] & is_base_class[labels]
    same_object = (queries[:, None] == queries) & both_base | (iou > SAME_OBJECT_IOU) & ~both_base
    duplicates = (labels[:, None] == labels) & (iou > DUPLICATE_IOU) & ~both_base
    kept = greedy_nms(top, same_object | duplicates)
    # p (1 - p) is at most 1/4, so the runner-up class of an object stays under _SUPPRESSED.
    runner_up = 4 * _SUPPRESSED * (1 - ((same_object & kept) * top).amax(1))
    factor = torch.where((duplicates & kept).any(1), _SUPPRESSED / 2, runner_up)
    return Predictions(torch.where(kept, top, top * factor), labels, boxes)


def _unknowns(scores: Tensor, boxes_xyxy: Tensor, known: Predictions) -> Predictions:
    """Few are left unsuppressed: one box for each object, and none on a known detection."""
    scores, queries = scores.topk(min(3 * MAX_UNKNOWNS, len(scores)))
    boxes = boxes_xyxy[queries]
    on_known = lies_on(boxes, known.boxes_xyxy)
    stronger = known.scores > scores.clamp(max=DEFAULT_THRESHOLD)[:, None]
    free = ~(on_known & stronger).any(1)
    overlapping = lies_on(boxes, boxes)
    shown = greedy_nms(scores * free, overlapping | overlapping.T)
    shown &= shown.cumsum(0) <= MAX_UNKNOWNS_SHOWN
    # Scores that are already low hardly move, so they keep their rank among the known classes'.
    scores = torch.where(shown, scores, scores / (1 + scores / _SUPPRESSED))
    distinct = greedy_nms(scores, box_iou(boxes, boxes) > DUPLICATE_IOU)
    labels = torch.full_like(queries, UNKNOWN_LABEL)
    return Predictions(scores * distinct, labels, boxes).best(MAX_UNKNOWNS)


def lies_on(first_xyxy: Tensor, second_xyxy: Tensor) -> Tensor:
    """[N, M]: whether a box is the same object as another, or a part of it."""
    return (box_iou(first_xyxy, second_xyxy) > 0.4) | (box_ioa(first_xyxy, second_xyxy) > 0.7)
