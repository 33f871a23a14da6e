"""Where a detector errs: confusions, misses, false detections and possible gaps in the labels."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from hf_iod.boxes import box_ioa
from hf_iod.data.records import Box
from hf_iod.detections import Detections
from hf_iod.metrics import voc
from hf_iod.metrics.error_kinds import CORRECT, KINDS, judge

SIZES = {"small": 32, "medium": 96, "large": np.inf}  # COCO's limits on a side, in pixels
CONFIDENT = 0.8


class ImageErrors(NamedTuple):
    missed: list[Box]
    false: Detections
    correct: Detections
    kinds: Counter[str]
    confusions: list[tuple[str | None, str | None]]  # (true class, detected class)
    on_nothing: Detections


class LabelGap(NamedTuple):
    image: int
    name: str
    score: float
    box_xyxy: list[float]


@dataclass
class Errors:
    """All but `curves` are of shown detections. In `confusion`, None is the background."""

    curves: dict[str, voc.Curve]
    images: list[ImageErrors] = field(default_factory=list)
    confusion: Counter[tuple[str | None, str | None]] = field(default_factory=Counter)
    kinds: Counter[str] = field(default_factory=Counter)
    by_size: Counter[tuple[str, bool]] = field(default_factory=Counter)  # (size, whether found)
    label_gaps: list[LabelGap] = field(default_factory=list)


def analyse_errors(
    detections: Sequence[Detections],
    objects: Sequence[Sequence[Box]],
    classes: Sequence[str],
    thresholds: Mapping[str, float] | None = None,
) -> Errors:
    errors = Errors(voc.curves(detections, objects, classes))
    labelled = [name for name in classes if errors.curves[name].positives]  # others have no gaps
    for image, (found, truth) in enumerate(zip(detections, objects, strict=True)):
        errors.images.append(own := errors_in(found.shown(thresholds or {}), truth, classes))
        wanted = (box for box in truth if box.name in errors.curves and box.must_be_found)
        errors.by_size.update((_size_of(box), box not in own.missed) for box in wanted)
        errors.confusion.update(own.confusions)
        errors.kinds.update(own.kinds)
        false = own.on_nothing
        unlabelled = box_ioa(false.boxes_xyxy, voc.boxes_xyxy_of(truth)).max(1, initial=0) < 0.5
        gaps = false.select(
            unlabelled & (false.scores > CONFIDENT) & np.isin(false.labels, labelled)
        )
        rows = zip(gaps.labels, gaps.scores.tolist(), gaps.boxes_xyxy.tolist(), strict=True)
        errors.label_gaps += [LabelGap(image, *row) for row in rows]
    errors.label_gaps.sort(key=lambda gap: -gap.score)
    return errors


def errors_in(shown: Detections, truth: Sequence[Box], classes: Sequence[str]) -> ImageErrors:
    found, kinds, owners = judged = judge(shown.select(np.isin(shown.labels, classes)), truth)
    wanted = [i for i, box in enumerate(truth) if box.name in classes and box.must_be_found]
    hit, touched = judged.owners_of(CORRECT), judged.owners_of(CORRECT, "class", "localisation")
    confusions: list[tuple[str | None, str | None]] = [
        (truth[owner].name if owner in wanted else None, label)
        for label, kind, owner in zip(found.labels, kinds, owners.tolist(), strict=True)
        if kind in (CORRECT, "class", "background")
    ]
    untouched = [truth[index].name for index in wanted if index not in touched]
    return ImageErrors(
        missed=[truth[index] for index in wanted if index not in hit],
        false=found.select(np.isin(kinds, list(KINDS))),
        correct=found.select(kinds == CORRECT),
        kinds=Counter([*kinds, *["missed"] * len(untouched)]),
        confusions=confusions + [(name, None) for name in untouched],
        on_nothing=found.select(kinds == "background"),
    )


def _size_of(box: Box) -> str:
    return next(name for name, side in SIZES.items() if box.w * box.h < side**2)
