"""Pascal VOC's matching and average precision, at an IoU of 0.5."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from hf_iod.boxes import box_ioa, box_iou
from hf_iod.data.records import Box
from hf_iod.detections import UNKNOWN, Array, Detections


@dataclass(frozen=True)
class Curve:
    """One class's running totals, by falling score."""

    scores: Array
    true: Array
    false: Array
    on_unknown: Array  # detections that lie on an unknown object
    positives: int
    images: Array  # the index of each detection's

    def resampled(self, draws: Array, positives: int) -> "Curve":
        """With each image as many times as `draws` says, which then have `positives` objects."""
        true, false = (
            (np.diff(each, prepend=0) * draws[self.images]).cumsum()
            for each in (self.true, self.false)
        )
        return replace(self, true=true, false=false, positives=positives)

    @property
    def recall(self) -> Array:
        return self.true / max(self.positives, 1)

    @property
    def precision(self) -> Array:
        return self.true / np.maximum(self.true + self.false, 1e-12)

    def counts_over(self, threshold: float) -> tuple[int, int]:
        """True and false positives."""
        shown = np.count_nonzero(self.scores > threshold)
        return (int(self.true[shown - 1]), int(self.false[shown - 1])) if shown else (0, 0)

    def best_f1(self) -> tuple[float, float]:
        """The highest F1, and a threshold that gives it: midway to the next lower score."""
        f1 = 2 * self.true / np.maximum(self.true + self.false + self.positives, 1)
        if not f1.any():
            return 0.0, 1.0
        rank = f1.argmax()
        return float(f1[rank]), float(np.append(self.scores, 0)[rank : rank + 2].mean())

    def average_precision(self, eleven_point: bool = False) -> float:
        envelope = np.maximum.accumulate(self.precision[::-1])[::-1]
        if not eleven_point:
            return float(np.diff(self.recall, prepend=0) @ envelope)
        reached = np.searchsorted(self.recall, np.arange(11) / 10 - 1e-12)
        return float(np.append(envelope, 0)[reached].mean())


def curves(
    detections: Sequence[Detections], objects: Sequence[Sequence[Box]], classes: Sequence[str]
) -> dict[str, Curve]:
    rows: dict[str, list[Array]] = defaultdict(lambda: [np.zeros((0, 5))])
    for image, (found, truth) in enumerate(zip(detections, objects, strict=True)):
        found = found.select(np.argsort(-found.scores, kind="stable"))
        unknown = boxes_xyxy_of(box for box in truth if box.name == UNKNOWN)
        on_unknown = _any_over_half(box_iou(found.boxes_xyxy, unknown))
        for name in set(found.labels).intersection(classes):
            mine = found.labels == name
            true, false = match(found.boxes_xyxy[mine], [b for b in truth if b.name == name])
            columns = found.scores[mine], true, false, on_unknown[mine], np.full(len(true), image)
            rows[name].append(np.stack(columns, 1))
    counts = Counter(b.name for truth in objects for b in truth if b.must_be_found)
    result = {}
    for name in classes:
        table = np.concatenate(rows[name])
        table = table[np.argsort(-table[:, 0], kind="stable")]
        true, false, on_unknown = table[:, 1:4].cumsum(0).T
        result[name] = Curve(
            table[:, 0], true, false, on_unknown, counts[name], table[:, 4].astype(int)
        )
    return result


def match(boxes: Array, truth: list[Box]) -> tuple[Array, Array]:
    """True and false positives among one class's boxes, best first. A box may be neither."""
    single = [box for box in truth if not box.crowd]
    crowds = boxes_xyxy_of(box for box in truth if box.crowd)
    true = np.zeros(len(boxes), bool)
    false = ~_any_over_half(box_ioa(boxes, crowds))
    iou, taken = box_iou(boxes, boxes_xyxy_of(single)), set()
    for index in np.flatnonzero(_any_over_half(iou)):
        best = int(iou[index].argmax())
        if single[best].difficult:
            false[index] = False
        elif best not in taken:
            taken.add(best)
            true[index], false[index] = True, False
    return true, false


def boxes_xyxy_of(objects: Iterable[Box]) -> Array:
    return np.array([box.xyxy for box in objects], float).reshape(-1, 4)


def _any_over_half(overlaps: Array) -> Array:
    return overlaps.max(1, initial=0) > 0.5
