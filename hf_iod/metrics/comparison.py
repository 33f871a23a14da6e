"""Two models on the same images, with intervals from a paired bootstrap over the images."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from hf_iod.data.records import Box
from hf_iod.detections import Array, Detections
from hf_iod.metrics import voc
from hf_iod.metrics.scores import MAX_SCORED

RESAMPLES = 400
MEASURES = "ap50", "precision", "recall"


class Side(NamedTuple):
    detections: Sequence[Detections]
    thresholds: Mapping[str, float]  # for each of its classes


def compare_sides(
    before: Side, after: Side, objects: Sequence[Sequence[Box]], classes: Sequence[str]
) -> dict[str, dict[str, Any]]:
    """For each class that has an object: each measure's `before`, `after`, `change` and `interval`.

    A class that is new has only `after`. One that is gone counts as finding nothing.
    """
    count, random = len(objects), np.random.default_rng(0)
    draws = np.vstack([np.ones(count), random.multinomial(count, [1 / count] * count, RESAMPLES)])
    curves = [
        [voc.curves(each, objects, classes) for each in _ranked_and_shown(side)]
        for side in (before, after)
    ]
    result = {}
    for name in (name for name in classes if curves[0][0][name].positives):
        positives = draws @ [sum(b.name == name and b.must_be_found for b in bs) for bs in objects]
        usable, positives = draws[positives > 0], positives[positives > 0]
        old, new = (_measures(each[name], shown[name], usable, positives) for each, shown in curves)
        result[name] = {"objects": curves[0][0][name].positives} | {
            measure: _change(first if name in before.thresholds else None, second)
            for measure, first, second in zip(MEASURES, old, new, strict=True)
        }
    return result


def _ranked_and_shown(side: Side) -> tuple[list[Detections], list[Detections]]:
    ranked = [found.best(MAX_SCORED * found.views) for found in side.detections]
    return ranked, [found.shown(side.thresholds) for found in side.detections]


def _measures(ranked: voc.Curve, shown: voc.Curve, draws: Array, positives: Array) -> Array:
    """[measures, draws], in percent."""
    rows = []
    for draw, total in zip(draws, positives, strict=True):
        true, false = shown.resampled(draw, total).counts_over(0)
        ap = ranked.resampled(draw, total).average_precision()
        rows.append([ap, true / max(true + false, 1), true / total])
    return 100 * np.array(rows).T


def _change(before: Array | None, after: Array) -> dict[str, Any]:
    """The first of each is on the images as they are."""
    if before is None:
        return {"before": None, "after": float(after[0]), "change": None, "interval": None}
    changes = after - before
    return {
        "before": float(before[0]),
        "after": float(after[0]),
        "change": float(changes[0]),
        "interval": np.percentile(changes[1:], [2.5, 97.5]).tolist(),
    }


def verdict_of(measure: Mapping[str, Any]) -> str:
    if measure["interval"] is None:
        return "new"
    low, high = np.round(measure["interval"], 1)  # as it is shown
    return (
        "better" if low > 0 else "worse" if high < 0 else "within noise" if low < high else "same"
    )
