"""The figures that `evaluate`, `score` and `benchmark` report."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np

from hf_iod.data.records import Box
from hf_iod.detections import DEFAULT_THRESHOLD, UNKNOWN, Detections
from hf_iod.metrics import voc

Scores = dict[str, Any]
WI_RECALL = 0.8
MAX_SCORED = 100  # detections per image, as in COCO and the open-world benchmarks


def score_detections(
    detections: Sequence[Detections],
    objects: Sequence[Sequence[Box]],
    known: Sequence[str],
    ap: str = "voc",
    unknown: bool = False,
    thresholds: Mapping[str, float] | None = None,
) -> Scores:
    """AP in percent for each known class that has an object. All other objects are unknown."""
    at_threshold = _as_shown(detections, objects, known, thresholds or {})
    names, detections = set(known), [found.best(MAX_SCORED * found.views) for found in detections]
    objects = [[b if b.name in names else b._replace(name=UNKNOWN) for b in bs] for bs in objects]
    curves = voc.curves(detections, objects, [*known, UNKNOWN])
    unknown_curve = curves.pop(UNKNOWN)
    present = [name for name in known if curves[name].positives]
    scores: Scores = {"ap": ap}
    if ap == "coco" and present:
        from hf_iod.metrics import coco  # slow to import

        table = {k: 100 * v for k, v in coco.precisions(detections, objects, present).items()}
        per_class = {name: float(row[0]) for name, row in table.items()}
        scores["map"] = fmean(row.mean() for row in table.values())
        scores["map75"] = fmean(row[5] for row in table.values())
    else:
        per_class = {name: 100 * curves[name].average_precision(ap == "voc07") for name in present}
    scores |= {"map50": mean_ap(per_class, known), "per_class": per_class}
    scores |= {"images": len(objects), **at_threshold}
    return scores | _open_world(curves, unknown_curve, ap) if unknown else scores


def _as_shown(
    detections: Sequence[Detections],
    objects: Sequence[Sequence[Box]],
    known: Sequence[str],
    thresholds: Mapping[str, float],
) -> Scores:
    """Precision and recall of what a user sees, and each class's number of objects."""
    shown = [found.shown(thresholds) for found in detections]
    figures: Scores = {"precision": {}, "recall": {}, "support": {}}
    figures["thresholds"] = {name: thresholds.get(name, DEFAULT_THRESHOLD) for name in known}
    for name, curve in voc.curves(shown, objects, known).items():
        true, false = curve.counts_over(0)
        figures["support"][name] = curve.positives
        if curve.positives or false:
            figures["precision"][name] = 100 * true / (true + false) if true else 0.0
        if curve.positives:
            figures["recall"][name] = 100 * true / curve.positives
    return figures


def mean_ap(per_class: Mapping[str, float], classes: Sequence[str]) -> float | None:
    values = [per_class[name] for name in classes if name in per_class]
    return fmean(values) if values else None


def forgetting(history: Sequence[Mapping[str, float]]) -> float | None:
    """Best earlier AP minus present AP, averaged over old classes. `history` ends with today."""
    *earlier, present = history
    drops = [
        max(past[name] for past in earlier if name in past) - value
        for name, value in present.items()
        if any(name in past for past in earlier)
    ]
    return fmean(drops) if drops else None


def _open_world(known: Mapping[str, voc.Curve], unknown: voc.Curve, ap: str) -> Scores:
    ranked = [curve for curve in known.values() if len(curve.true)]
    cuts = [(curve, int(np.abs(curve.recall - WI_RECALL).argmin())) for curve in ranked]
    claimed = sum(curve.true[rank] + curve.false[rank] for curve, rank in cuts)
    any_unknown = unknown.positives > 0
    return {
        "u_recall": 100 * float(unknown.recall.max(initial=0)) if any_unknown else None,
        "unknown_ap": 100 * unknown.average_precision(ap == "voc07") if any_unknown else None,
        "wi": float(sum(curve.on_unknown[rank] for curve, rank in cuts) / max(claimed, 1)),
        "a_ose": int(sum(curve.on_unknown[-1] for curve in ranked)),
    }
