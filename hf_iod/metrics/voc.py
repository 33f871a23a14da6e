"""Pascal VOC's matching and average precision, at an IoU of 0.5."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from hf_iod.data.records import UNKNOWN, Box
from hf_iod.metrics.boxes import Array, Detections, any_over_half, corners, overlaps


@dataclass(frozen=True)
class Curve:
    """One class's running totals, by falling score."""

    true: Array
    false: Array
    on_unknown: Array  # detections that lie on an unknown object
    positives: int

    @property
    def recall(self) -> Array:
        return self.true / max(self.positives, 1)

    def average_precision(self, eleven_point: bool = False) -> float:
        precision = self.true / np.maximum(self.true + self.false, 1e-12)
        envelope = np.maximum.accumulate(precision[::-1])[::-1]
        if not eleven_point:
            return float(np.diff(self.recall, prepend=0) @ envelope)
        reached = np.searchsorted(self.recall, np.arange(11) / 10 - 1e-12)
        return float(np.append(envelope, 0)[reached].mean())


def curves(
    detections: Sequence[Detections], objects: Sequence[Sequence[Box]], classes: Sequence[str]
) -> dict[str, Curve]:
    rows: dict[str, list[Array]] = defaultdict(lambda: [np.zeros((0, 4))])
    for found, truth in zip(detections, objects, strict=True):
        found = found.select(np.argsort(-found.scores, kind="stable"))
        unknown = corners(box for box in truth if box.name == UNKNOWN)
        on_unknown = any_over_half(overlaps(found.boxes_xyxy, unknown))
        for name in set(found.labels).intersection(classes):
            mine = found.labels == name
            true, false = _match(found.boxes_xyxy[mine], [b for b in truth if b.name == name])
            rows[name].append(np.stack([found.scores[mine], true, false, on_unknown[mine]], 1))
    counts = Counter(b.name for truth in objects for b in truth if not (b.difficult or b.crowd))
    result = {}
    for name in classes:
        table = np.concatenate(rows[name])
        totals = table[np.argsort(-table[:, 0], kind="stable"), 1:].cumsum(0)
        result[name] = Curve(totals[:, 0], totals[:, 1], totals[:, 2], counts[name])
    return result


def _match(boxes: Array, truth: list[Box]) -> tuple[Array, Array]:
    """True and false positives among one class's boxes, best first. A box may be neither."""
    single = [box for box in truth if not box.crowd]
    crowds = corners(box for box in truth if box.crowd)
    true = np.zeros(len(boxes), bool)
    false = ~any_over_half(overlaps(boxes, crowds, of_first=True))
    iou, taken = overlaps(boxes, corners(single)), set()
    for index in np.flatnonzero(any_over_half(iou)):
        best = int(iou[index].argmax())
        if single[best].difficult:
            false[index] = False
        elif best not in taken:
            taken.add(best)
            true[index], false[index] = True, False
    return true, false
