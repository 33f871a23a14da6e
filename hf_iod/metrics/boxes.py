"""What the metrics take: an image's detections and its objects, as corners in pixels."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from hf_iod.data.records import Box

Array = NDArray[Any]
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Detections:
    labels: Array  # [N] names
    scores: Array  # [N]
    boxes_xyxy: Array  # [N, 4]

    @classmethod
    def of(cls, labels: Iterable[str], scores: Any, boxes_xyxy: Any) -> Self:
        names = np.array(list(labels), dtype=object)
        return cls(names, np.asarray(scores, float), np.asarray(boxes_xyxy, float).reshape(-1, 4))

    @classmethod
    def from_json(cls, entries: Sequence[Mapping[str, Any]]) -> Self:
        boxes = [[entry["box"][corner] for corner in CORNERS] for entry in entries]
        return cls.of((e["label"] for e in entries), [e["score"] for e in entries], boxes)

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {"label": label, "score": score, "box": dict(zip(CORNERS, box, strict=True))}
            for label, score, box in zip(
                self.labels, self.scores.tolist(), self.boxes_xyxy.round(2).tolist(), strict=True
            )
        ]

    def select(self, keep: Array) -> Self:
        return type(self)(self.labels[keep], self.scores[keep], self.boxes_xyxy[keep])


def corners(objects: Iterable[Box]) -> Array:
    return np.array([box.xyxy for box in objects], float).reshape(-1, 4)


def overlaps(first: Array, second: Array, of_first: bool = False) -> Array:
    """IoU, [N, M]; or, with `of_first`, the share of each first box that each second one covers."""
    low = np.maximum(first[:, None, :2], second[:, :2])
    high = np.minimum(first[:, None, 2:], second[:, 2:])
    shared = (high - low).clip(min=0).prod(-1)
    area_first, area_second = ((b[:, 2:] - b[:, :2]).prod(-1) for b in (first, second))
    whole = area_first[:, None] if of_first else area_first[:, None] + area_second - shared
    return shared / np.maximum(whole, 1e-12)


def any_over_half(table: Array) -> Array:
    return table.max(1, initial=0) > 0.5


def covered(objects: Sequence[Box], boxes_xyxy: Array) -> Array:
    """For each object, whether any box has an IoU over 0.5 with it: class-agnostic recall."""
    return any_over_half(overlaps(corners(objects), boxes_xyxy))
