"""An image's detections by class name, as `predict` returns them and the metrics take them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]
UNKNOWN = "unknown"  # the label of an object of no known class
DEFAULT_THRESHOLD = 0.5
CORNERS = ("xmin", "ymin", "xmax", "ymax")


@dataclass(frozen=True)
class Detections:
    labels: Array  # [N] names
    scores: Array  # [N]
    boxes_xyxy: Array  # [N, 4], in pixels
    views: int = 1  # the tiles that they come from, each of which counts as an image
    novelty: float | None = None  # of the whole picture; over 1, it is unfamiliar
    descriptor: Array | None = None  # of the whole picture, if that was asked for
    tracks: Array | None = None  # [N] ids, which a tracker adds last of all

    @property
    def unfamiliar(self) -> bool | None:
        return None if self.novelty is None else self.novelty > 1

    @classmethod
    def of(cls, labels: Iterable[str], scores: Any, boxes_xyxy: Any) -> Self:
        names = np.array(list(labels), dtype=object)
        return cls(names, np.asarray(scores, float), np.asarray(boxes_xyxy, float).reshape(-1, 4))

    @classmethod
    def from_json(cls, entries: Sequence[Mapping[str, Any]]) -> Self:
        boxes = [[entry["box"][corner] for corner in CORNERS] for entry in entries]
        return cls.of((e["label"] for e in entries), [e["score"] for e in entries], boxes)

    @classmethod
    def joined(cls, parts: Sequence["Detections"]) -> Self:
        columns = ((part.labels, part.scores, part.boxes_xyxy) for part in parts)
        labels, scores, boxes_xyxy = map(np.concatenate, zip(*columns, strict=True))
        return cls(labels, scores, boxes_xyxy)

    def to_json(self) -> list[dict[str, Any]]:
        entries: list[dict[str, Any]] = [
            {"label": label, "score": score, "box": dict(zip(CORNERS, box, strict=True))}
            for label, score, box in zip(
                self.labels, self.scores.tolist(), self.boxes_xyxy.round(2).tolist(), strict=True
            )
        ]
        if self.tracks is None:
            return entries
        return [
            each | {"track": id_} for each, id_ in zip(entries, self.tracks.tolist(), strict=True)
        ]

    def select(self, keep: Array) -> Self:
        return replace(
            self,
            labels=self.labels[keep],
            scores=self.scores[keep],
            boxes_xyxy=self.boxes_xyxy[keep],
        )

    def shown(self, thresholds: Mapping[str, float]) -> Self:
        limits = [thresholds.get(label, DEFAULT_THRESHOLD) for label in self.labels]
        return self.select(self.scores > np.array(limits))

    def best(self, count: int) -> Self:
        return self.select(np.argsort(-self.scores, kind="stable")[:count])
