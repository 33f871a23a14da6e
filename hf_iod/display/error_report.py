"""What `evaluate --out` writes: one HTML page that needs no other file."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from PIL import Image

from hf_iod.data.records import Sample
from hf_iod.detections import Detections
from hf_iod.display import plots
from hf_iod.display.pictures import draw_boxes
from hf_iod.images import load_image
from hf_iod.metrics.error_analysis import CONFIDENT, SIZES, Errors, ImageErrors, LabelGap
from hf_iod.metrics.scores import Scores
from hf_iod.options import DEFAULT_THRESHOLD

_COLOURS = {"correct": (60, 200, 90), "missed": (255, 200, 0), "false": (255, 105, 180)}
_WORST_IMAGES, _GAPS_DRAWN, _GAPS_LISTED = 12, 24, 500
_MAX_CAPTIONS = 10  # more would hide the objects
_PICTURE_SIDE, _CROP_SIDE = 720, 220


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
    environment = Environment(loader=PackageLoader("hf_iod.display", "."), autoescape=True)
    page = environment.get_template("error_report.html").render(
        title=title,
        scores=scores,
        threshold=DEFAULT_THRESHOLD,
        confident=CONFIDENT,
        colours=_COLOURS,
        best={name: curve.best_f1() for name, curve in curves.items()},
        confusion=_figure_uri(plots.confusion_matrix(errors.confusion, classes)),
        curves=_figure_uri(plots.precision_recall(curves)),
        sizes=[(size, errors.by_size[size, True], errors.by_size[size, False]) for size in SIZES],
        worst=[_image_entry(samples[i], errors.images[i]) for i in worst[:_WORST_IMAGES]],
        gap_count=len(errors.label_gaps),
        gaps=[
            _gap_entry(samples[gap.image], gap, drawn=rank < _GAPS_DRAWN)
            for rank, gap in enumerate(errors.label_gaps[:_GAPS_LISTED])
        ],
    )
    path.write_text(page, encoding="utf-8", errors="backslashreplace")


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
        "name": _name_of(sample),
        "missed": len(errors.missed),
        "false": len(errors.false.scores),
        "uri": _picture_uri(load_image(sample.image), boxes, _PICTURE_SIDE),
    }


def _gap_entry(sample: Sample, gap: LabelGap, drawn: bool) -> dict[str, Any]:
    entry = {"file": _name_of(sample), "gap": gap, "uri": None}
    if drawn:
        x0, y0, x1, y1 = gap.box_xyxy
        margin = max(x1 - x0, y1 - y0, 16) / 2
        left, top = int(max(x0 - margin, 0)), int(max(y0 - margin, 0))
        right, bottom = min(x1 + margin, sample.size_wh[0]), min(y1 + margin, sample.size_wh[1])
        crop = load_image(sample.image).crop((left, top, right, bottom))
        box = x0 - left, y0 - top, x1 - left, y1 - top
        entry["uri"] = _picture_uri(crop, [("false", "", box)], _CROP_SIDE)
    return entry


def _name_of(sample: Sample) -> str:
    return Path(str(sample.image)).name


def _picture_uri(image: Image.Image, boxes: list[tuple[str, str, Any]], side: int) -> str:
    scale = side / max(image.size)
    scaled = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    moved = [(kind, caption, [value * scale for value in box]) for kind, caption, box in boxes]
    draw_boxes(scaled, moved, _COLOURS.__getitem__).save(
        content := io.BytesIO(), "JPEG", quality=85
    )
    return _uri("jpeg", content)


def _figure_uri(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="png")
    return _uri("png", content)


def _uri(kind: str, content: io.BytesIO) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content.getbuffer()).decode()}"
