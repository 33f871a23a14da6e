"""Kinds of error and what each costs, after TIDE (Bolya et al., 2020).

A cost is the AP50 that putting only that kind right would gain, so costs do not add up. TIDE's
"both", a loose box of another class, counts as localisation here.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hf_iod.boxes import box_ioa, box_iou
from hf_iod.data.records import Box
from hf_iod.detections import Array, Detections
from hf_iod.metrics import voc
from hf_iod.metrics.scores import MAX_SCORED, score_detections

KINDS = {
    "class": "a good box with the wrong class",
    "localisation": "a loose box on a real object, or one on a part of it",
    "duplicate": "a further box on an object that is already found",
    "background": "a box on no labelled object",
    "missed": "an object with no box at all",
}
CORRECT, IGNORED = "correct", "ignored"
BACKGROUND_IOU = 0.1


class Judged(NamedTuple):
    """One image's detections, by falling score."""

    found: Detections
    kinds: Array  # [N]: one of KINDS, CORRECT or IGNORED
    owners: Array  # [N]: the index of the object that each is on, or -1

    def owners_of(self, *kinds: str) -> set[int]:
        return set(self.owners[np.isin(self.kinds, kinds)].tolist())


def judge(found: Detections, truth: Sequence[Box]) -> Judged:
    found = found.best(len(found.scores))
    kinds, owners = np.full(len(found.scores), IGNORED, object), np.full(len(found.scores), -1)
    true, false = np.zeros((2, len(found.scores)), bool)
    for name in set(found.labels):
        own = found.labels == name
        true[own], false[own] = voc.match(
            found.boxes_xyxy[own], [b for b in truth if b.name == name]
        )
    kinds[false] = "background"
    if truth:
        boxes, is_single = voc.boxes_xyxy_of(truth), np.array([not box.crowd for box in truth])
        iou = box_iou(found.boxes_xyxy, boxes) * is_single
        same = found.labels[:, None] == np.array([box.name for box in truth], object)
        is_part = same & is_single & (box_ioa(found.boxes_xyxy, boxes) > 0.7)
        for kind, among, overlaps, least in (  # a later one takes the place of an earlier
            ("localisation", false, iou + is_part, BACKGROUND_IOU),
            ("class", false, iou * ~same, 0.5),
            ("duplicate", false, iou * same, 0.5),
            (CORRECT, true, iou * same, 0.5),
        ):
            rows = among & (overlaps.max(1) > least)
            kinds[rows], owners[rows] = kind, overlaps.argmax(1)[rows]
    return Judged(found, kinds, owners)


def costs_of(
    detections: Sequence[Detections],
    objects: Sequence[Sequence[Box]],
    classes: Sequence[str],
    ap: str,
) -> dict[str, float]:
    ranked = (each.best(MAX_SCORED * each.views) for each in detections)
    known = (each.select(np.isin(each.labels, classes)) for each in ranked)
    judged = list(map(judge, known, objects))

    def ap50_without(kind: str) -> float:
        found, truth = zip(
            *(_put_right(*pair, kind) for pair in zip(judged, objects, strict=True)), strict=True
        )
        return score_detections(found, truth, classes, ap)["map50"] or 0.0

    usual = ap50_without("")
    return {kind: max(ap50_without(kind) - usual, 0.0) for kind in KINDS}


def _put_right(judged: Judged, truth: Sequence[Box], kind: str) -> tuple[Detections, list[Box]]:
    """An error becomes its object's box if that is not found yet, and else goes."""
    found, kinds, owners = judged
    if kind == "missed":
        touched = judged.owners_of(CORRECT, "class", "localisation")
        return found, [b for i, b in enumerate(truth) if i in touched or not b.must_be_found]
    found = replace(found, labels=found.labels.copy(), boxes_xyxy=found.boxes_xyxy.copy())
    taken, keep = judged.owners_of(CORRECT) | {-1}, kinds != kind
    for row in np.flatnonzero(~keep):
        if (owner := int(owners[row])) not in taken:
            taken.add(owner)
            found.labels[row], found.boxes_xyxy[row] = truth[owner].name, truth[owner].xyxy
            keep[row] = True
    return found.select(keep), list(truth)
