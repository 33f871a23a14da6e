"""What `evaluate --out` writes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from hf_iod.data.records import Sample
from hf_iod.detections import Detections
from hf_iod.display import plots
from hf_iod.display.pages import crop_uri, figure_uri, name_of, picture_uri, write_page
from hf_iod.media.images import load_image
from hf_iod.metrics.error_analysis import CONFIDENT, SIZES, Errors, ImageErrors, LabelGap
from hf_iod.metrics.error_kinds import KINDS
from hf_iod.metrics.scores import Scores

_WORST_IMAGES, _GAPS_DRAWN, _GAPS_LISTED = 12, 24, 500
_MAX_CAPTIONS = 10  # more would hide the objects
_PICTURE_SIDE = 720


def write_error_report(
    path: Path,
    title: str,
    scores: Scores,
    errors: Errors,
    samples: Sequence[Sample],
    classes: Sequence[str],
) -> None:
    curves = {name: curve for name, curve in errors.curves.items() if curve.positives}
    mistakes = [len(each.missed) + len(each.false.scores) for each in errors.images]
    worst = sorted(filter(mistakes.__getitem__, range(len(samples))), key=lambda i: -mistakes[i])
    write_page(
        path,
        "errors.html",
        title=f"Errors of {title}",
        kinds=KINDS,
        scores=scores,
        confident=CONFIDENT,
        best={name: curve.best_f1() for name, curve in curves.items()},
        confusion=figure_uri(plots.confusion_matrix(errors.confusion, classes)),
        curves=figure_uri(plots.precision_recall(curves)),
        sizes=[(size, errors.by_size[size, True], errors.by_size[size, False]) for size in SIZES],
        worst=[_image_entry(samples[i], errors.images[i]) for i in worst[:_WORST_IMAGES]],
        gap_count=len(errors.label_gaps),
        gaps=[
            _gap_entry(samples[gap.image], gap, drawn=rank < _GAPS_DRAWN)
            for rank, gap in enumerate(errors.label_gaps[:_GAPS_LISTED])
        ],
    )


def _image_entry(sample: Sample, errors: ImageErrors) -> dict[str, Any]:
    def captioned(kind: str, found: Detections) -> list[tuple[str, str, Any]]:
        rows = zip(found.labels, found.scores, found.boxes_xyxy, strict=True)
        return [(kind, f"{name} {score:.2f}" * (kind == "false"), box) for name, score, box in rows]

    boxes = [*captioned("correct", errors.correct), *captioned("false", errors.false)]
    for box in errors.missed:  # captioned at the bottom, clear of a false detection's on it
        boxes += [("missed", "", box.xyxy), ("missed", box.name, (box.x, box.y + box.h) * 2)]
    if len(errors.missed) + len(errors.false.scores) > _MAX_CAPTIONS:
        boxes = [(kind, "", box) for kind, _, box in boxes]
    return {
        "name": name_of(sample),
        "missed": len(errors.missed),
        "false": len(errors.false.scores),
        "uri": picture_uri(load_image(sample.image), boxes, _PICTURE_SIDE),
    }


def _gap_entry(sample: Sample, gap: LabelGap, drawn: bool) -> dict[str, Any]:
    uri = crop_uri(sample, "false", gap.box_xyxy) if drawn else None
    return {"file": name_of(sample), "gap": gap, "uri": uri}
