"""What the two `evaluate` modules share."""

from typing import Any

import datasets

from hf_iod.data.records import Box
from hf_iod.detections import CORNERS, Detections
from hf_iod.metrics.scores import Scores, score_detections


def module_info(description: str) -> dict[str, Any]:
    box = {corner: datasets.Value("float64") for corner in CORNERS}
    label, mark = datasets.Value("string"), datasets.Value("bool")
    features = {
        "predictions": [{"label": label, "score": datasets.Value("float64"), "box": box}],
        "references": {
            "category": [label],
            "bbox": [[datasets.Value("float64")]],
            "difficult": [mark],
            "iscrowd": [mark],
        },
    }
    return {"description": description, "citation": "", "features": datasets.Features(features)}


def compute(predictions: list[Any], references: list[Any], ap: str) -> Scores:
    """`predictions` are what a pipeline returns, and `references` are rows' `objects`."""
    objects = [list(_boxes(row)) for row in references]
    classes = sorted({box.name for boxes in objects for box in boxes} - {"unknown"})
    return score_detections(list(map(Detections.from_json, predictions)), objects, classes, ap)


class ReadsRows:
    """`evaluate` wants exactly the declared fields, and a row may have more, or lack the marks."""

    def add_batch(self, *, predictions: Any, references: Any) -> None:
        """Add the detections and the objects of several images."""
        references = list(map(_declared_fields, references))
        super().add_batch(predictions=predictions, references=references)  # type: ignore[misc]

    def add(self, *, prediction: Any, reference: Any) -> None:
        """Add the detections and the objects of one image."""
        self.add_batch(predictions=[prediction], references=[reference])


def _declared_fields(row: Any) -> dict[str, Any]:
    marks = {mark: row.get(mark) or [False] * len(row["bbox"]) for mark in ("difficult", "iscrowd")}
    return {"category": row["category"], "bbox": row["bbox"], **marks}


def _boxes(row: Any) -> list[Box]:
    return [
        Box(name, x, y, w, h, difficult, crowd)
        for name, (x, y, w, h), difficult, crowd in zip(
            row["category"], row["bbox"], row["difficult"], row["iscrowd"], strict=True
        )
    ]
