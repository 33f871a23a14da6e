"""Results as the page shows them. Every name goes through `escape`, so that it stays text."""

import io
import re
from collections.abc import Iterable, Sequence
from html import escape

from PIL import Image

from hf_iod.display.plots import ap_matrix
from hf_iod.hub.manifest import Manifest
from hf_iod.hub.records import ap_by_revision, describe_revisions
from hf_iod.webapp.visitors import Job, Report

_CLASSES_SHOWN = 12


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """Cells are HTML already."""
    head = "".join(f"<th>{title}</th>" for title in header)
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    return f"<div class='iod'><table><tr>{head}</tr>{body}</table></div>"


def problem(message: object) -> str:
    return f"<div class='iod'><div class='problem' role='alert'>{escape(str(message))}</div></div>"


def side_by_side(parts: Sequence[str]) -> str:
    cells = "".join(f"<div>{part}</div>" for part in parts)
    return f"<div class='iod side-by-side' style='--count: {len(parts)}'>{cells}</div>"


def known_classes(classes: Sequence[str]) -> str:
    if len(classes) <= _CLASSES_SHOWN:
        return f"<p>It knows: {escape(', '.join(classes))}.</p>"
    first, rest = (
        escape(", ".join(p)) for p in (classes[-_CLASSES_SHOWN:], classes[:-_CLASSES_SHOWN])
    )
    summary = f"It knows {len(classes)} classes: {first}, and more"
    return f"<details><summary>{summary}</summary>{rest}</details>"


def _for_visitors(note: str) -> str:
    """Without the sentences that advise a command or an option."""
    sentences = re.split(r"(?<=\.) ", note)
    return " ".join(each for each in sentences if not re.search(r"(^| )--\w|`", each))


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


def progress(job: Job) -> str:
    stage = "cancelling" if job.cancelled else job.stage
    count, bar = "", "<progress></progress>"
    if job.count:
        done, total = job.count
        count, bar = f": {done + 1} of {total}", f"<progress value={done} max={total}></progress>"
    return f"<div class='iod' role='status'>{escape(stage.capitalize())}{count}{bar}</div>"


def task_report(report: Report) -> str:
    metrics, verb = report["metrics"], "Improved" if report["updated"] else "Learned"
    html = f"<p><b>{verb} {escape(', '.join(report['classes']))} as {report['revision']}.</b></p>"
    if rows := [
        (escape(name), f"{ap:.1f}", str(metrics["support"][name]))
        for name, ap in metrics["per_class"].items()
    ]:
        html += f"{table(['class', 'AP50', 'objects'], rows)}<p>Scored on {_counts(metrics)}.</p>"
    if notes := "".join(
        f"<li>{escape(note)}</li>" for note in map(_for_visitors, report["notes"]) if note
    ):
        html += f"<details><summary>Training notes</summary><ul>{notes}</ul></details>"
    return f"<section>{html}</section>"
