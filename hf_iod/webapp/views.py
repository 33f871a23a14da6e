"""Results as the page shows them. Every name goes through `escape`, so that it stays text."""

import io
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from PIL import Image

from hf_iod.detections import UNKNOWN
from hf_iod.display.pictures import colour_of, draw_detections
from hf_iod.display.plots import ap_matrix
from hf_iod.errors import DatasetError
from hf_iod.hub.manifest import Manifest
from hf_iod.hub.records import ap_by_revision, describe_revisions
from hf_iod.images import load_image
from hf_iod.inference.detection import detect_in_image
from hf_iod.modeling.base import IncrementalDetector

SHOWN_SIDE = 1280
CSS = """
.iod table { width: 100%; border-collapse: collapse; }
.iod table, .iod tr, .iod td, .iod th { border: none !important; }
.iod tr { border-bottom: 1px solid var(--border-color-primary) !important; }
.iod td, .iod th { padding: 4px 8px; text-align: left; overflow-wrap: anywhere; }
.iod th { white-space: nowrap; }
.iod .swatch { display: inline-block; width: .8em; height: .8em; margin-right: .5em; }
.iod .unknown { border: 2px dashed var(--body-text-color); background: none !important; }
.iod .problem { white-space: pre-wrap; overflow-wrap: anywhere; padding: 8px 12px;
    border-left: 4px solid #d33; background: var(--background-fill-secondary); }
"""


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are HTML already."""
    head = "".join(f"<th>{title}</th>" for title in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<div class='iod'><table><tr>{head}</tr>{body}</table></div>"


def problem(message: object) -> str:
    return f"<div class='iod'><div class='problem' role='alert'>{escape(str(message))}</div></div>"


def detections(
    model: IncrementalDetector, upload: str | None, threshold: float, unknown: bool
) -> tuple[Image.Image | None, str]:
    if not upload:
        return None, ""
    try:
        image = load_image(Path(upload))
    except DatasetError as error:
        return None, problem(str(error).replace(upload, Path(upload).name))
    found = detect_in_image(model, Path(upload), threshold, unknown)
    classes = model.history.manifest.classes
    rows = [
        (_class_cell(name, classes), f"{score:.2f}", ", ".join(f"{side:.0f}" for side in box))
        for name, score, box in zip(found.labels, found.scores, found.boxes_xyxy, strict=True)
    ]
    scale = SHOWN_SIDE / max(image.size)  # captions are drawn at one size, whatever was uploaded
    shown = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    picture = draw_detections(
        shown, found.of(found.labels, found.scores, found.boxes_xyxy * scale), classes
    )
    nothing = "<p>Nothing was found at this threshold.</p>"
    return picture, table(["class", "score", "box"], rows) if rows else nothing


def _class_cell(name: str, classes: Sequence[str]) -> str:
    kind, colour = "unknown" if name == UNKNOWN else "", colour_of(name, classes)
    return f"<span class='swatch {kind}' style='background: rgb{colour}'></span>{escape(name)}"


def history(manifest: Manifest) -> str:
    rows = [("base", escape(", ".join(manifest.base_classes)), "", "")] * bool(
        manifest.base_classes
    )
    for (revision, change), task in zip(
        describe_revisions(manifest).items(), manifest.tasks, strict=True
    ):
        metrics = task.metrics or {}
        mean = "" if metrics.get("map50") is None else f"{metrics['map50']:.1f}"
        rows.append((revision, escape(change), mean, _counts(metrics) if mean else ""))
    return table(["revision", "change", "mAP50", "scored on"], rows)


def _counts(metrics: dict) -> str:
    if "images" not in metrics:  # format version 1 recorded none
        return ""
    return f"{metrics['images']} images, {sum(metrics['support'].values())} objects"


def history_plot(manifest: Manifest) -> Image.Image:
    ap_matrix(ap_by_revision(manifest), manifest.classes).savefig(
        png := io.BytesIO(), format="png", dpi=160
    )
    return Image.open(png)


def task_report(report: dict) -> str:
    notes = "".join(f"<li>{escape(note)}</li>" for note in report["notes"])
    metrics = report["metrics"]
    rows = [
        (escape(name), f"{ap:.1f}", str(metrics["support"][name]))
        for name, ap in metrics["per_class"].items()
    ]
    heading = f"<p>Learned {escape(', '.join(report['classes']))} as {report['revision']}.</p>"
    scores = f"{table(['class', 'AP50', 'objects'], rows)}<p>Scored on {_counts(metrics)}.</p>"
    return f"{heading}<ul>{notes}</ul>{scores if rows else ''}"
