"""Where a detector errs: confusions, misses, false detections and possible gaps in the labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hf_iod.boxes import box_ioa, box_iou
from hf_iod.data.records import Box
from hf_iod.detections import Detections
from hf_iod.metrics import voc
from hf_iod.options import DEFAULT_THRESHOLD

SIZES = {"small": 32, "medium": 96, "large": np.inf}  # COCO's limits on a side, in pixels
CONFIDENT = 0.8


class ImageErrors(NamedTuple):
    missed: list[Box]
    false: Detections
    correct: Detections


class LabelGap(NamedTuple):
    image: int
    name: str
    score: float
    box_xyxy: list[float]


@dataclass
class Errors:
    """All but `curves` are at the default threshold. In `confusion`, None is the background."""

    curves: dict[str, voc.Curve]
    images: list[ImageErrors] = field(default_factory=list)
    confusion: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)
    by_size: Counter[tuple[str, bool]] = field(default_factory=Counter)  # (size, whether found)
    label_gaps: list[LabelGap] = field(default_factory=list)


def analyse_errors(
    detections: Sequence[Detections], objects: Sequence[Sequence[Box]], classes: Sequence[str]
) -> Errors:
    errors, names = Errors(voc.curves(detections, objects, classes)), set(classes)
    labelled = [name for name in classes if errors.curves[name].positives]  # others have no gaps
    for image, (found, truth) in enumerate(zip(detections, objects, strict=True)):
        found = found.best(len(found.scores))
        found = found.select((found.scores > DEFAULT_THRESHOLD) & np.isin(found.labels, classes))
        true, false = np.zeros((2, len(found.scores)), bool)
        for name in set(found.labels):
            own = found.labels == name
            true[own], false[own] = voc.match(
                found.boxes_xyxy[own], [b for b in truth if b.name == name]
            )
        wanted = [b for b in truth if b.name in names and not (b.difficult or b.crowd)]
        correct, wrong = found.select(true), found.select(false)
        hit = _matched(wanted, correct)
        missed = [box for index, box in enumerate(wanted) if index not in hit]
        errors.images.append(ImageErrors(missed, wrong, correct))
        errors.by_size.update((_size_of(box), i in hit) for i, box in enumerate(wanted))
        errors.confusion.update((name, name) for name in correct.labels)
        errors.confusion.update(_confusions(missed, wrong))
        unlabelled = box_ioa(wrong.boxes_xyxy, voc.boxes_xyxy_of(truth)).max(1, initial=0) < 0.5
        unlabelled &= box_iou(wrong.boxes_xyxy, voc.boxes_xyxy_of(truth)).max(1, initial=0) < 0.1
        gaps = wrong.select(
            unlabelled & (wrong.scores > CONFIDENT) & np.isin(wrong.labels, labelled)
        )
        rows = zip(gaps.labels, gaps.scores.tolist(), gaps.boxes_xyxy.tolist(), strict=True)
        errors.label_gaps += [LabelGap(image, *row) for row in rows]
    errors.label_gaps.sort(key=lambda gap: -gap.score)
    return errors


def _matched(objects: list[Box], correct: Detections) -> set[int]:
    """The objects that true positives took: each is its detection's nearest of that class."""
    if not len(correct.scores):
        return set()
    same_class = correct.labels[:, None] == np.array([box.name for box in objects], object)
    return set((box_iou(correct.boxes_xyxy, voc.boxes_xyxy_of(objects)) * same_class).argmax(1))


def _confusions(missed: list[Box], wrong: Detections) -> list[tuple[str | None, str | None]]:
    """(true class, detected class). A false detection on a missed object is one confusion."""
    iou, left = box_iou(wrong.boxes_xyxy, voc.boxes_xyxy_of(missed)), set(range(len(missed)))
    pairs: list[tuple[str | None, str | None]] = []
    for name, overlaps in zip(wrong.labels, iou, strict=True):
        under = [i for i in left if overlaps[i] > 0.5 and missed[i].name != name]
        nearest = max(under, key=overlaps.__getitem__, default=None)
        pairs.append((None if nearest is None else missed[nearest].name, name))
        left.discard(nearest)
    return pairs + [(missed[index].name, None) for index in left]


def _size_of(box: Box) -> str:
    return next(name for name, side in SIZES.items() if box.w * box.h < side**2)
