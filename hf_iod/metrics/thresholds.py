"""Choosing a class's threshold from its curve."""

from typing import Any

import numpy as np

from hf_iod.metrics.voc import Curve

MIN_OBJECTS, ENOUGH_OBJECTS = 5, 30  # for any threshold; for one that is more than a rough guide
LOWEST = 0.01


def choose_threshold(
    curve: Curve, min_precision: float | None, min_recall: float | None
) -> dict[str, Any]:
    """`threshold`, or None with a `note` that says why; and the `precision` and `recall` there."""
    result: dict[str, Any] = {"objects": curve.positives, "threshold": None, "note": ""}
    if curve.positives < MIN_OBJECTS:
        return result | {"note": f"too few objects to tell; it takes {MIN_OBJECTS}"}
    steps = np.unique([LOWEST, *curve.scores[curve.scores > LOWEST]])
    candidates = ((steps[1:] + steps[:-1]) / 2).round(4)  # between scores, and so on none
    true, false = np.array([curve.counts_over(each) for each in candidates]).reshape(-1, 2).T
    if not true.any():
        return result | {"note": "the model finds none of its objects"}
    precision, recall = true / np.maximum(true + false, 1), true / curve.positives
    merit, note = 2 * true / (true + false + curve.positives), ""
    if min_precision:
        merit = np.where(precision >= min_precision, recall + 1e-6 * precision, 0)
        note = f"the target cannot be met: its precision is {precision.max():.0%} at best"
    elif min_recall:
        merit = np.where(recall >= min_recall, precision + 1e-6 * recall, 0)
        note = f"the target cannot be met: its recall is {recall.max():.0%} at best"
    if not merit.any():
        return result | {"note": note}
    best = merit.argmax()
    return result | {
        "threshold": float(candidates[best]),
        "precision": 100 * float(precision[best]),
        "recall": 100 * float(recall[best]),
        "note": "a rough guide, from few objects" * (curve.positives < ENOUGH_OBJECTS),
    }
