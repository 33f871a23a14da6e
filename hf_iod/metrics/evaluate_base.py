"""What the two `evaluate` modules share."""

from typing import Any

import datasets

from hf_iod.data.records import Box
from hf_iod.metrics.boxes import CORNERS, Detections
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


def _boxes(row: Any) -> list[Box]:
    unmarked = [False] * len(row["bbox"])
    marks = row.get("difficult") or unmarked, row.get("iscrowd") or unmarked
    return [
        Box(name, x, y, w, h, difficult, crowd)
        for name, (x, y, w, h), difficult, crowd in zip(
            row["category"], row["bbox"], *marks, strict=True
        )
    ]
