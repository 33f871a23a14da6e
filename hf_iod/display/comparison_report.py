"""What `compare --out` writes: the scores, and the objects and false detections that changed."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from hf_iod.boxes import box_iou
from hf_iod.data.records import Sample
from hf_iod.data.splits import subsample
from hf_iod.display.pages import crop_uri, name_of, write_page
from hf_iod.display.tables import comparison_verdict
from hf_iod.metrics.comparison import MEASURES, Side
from hf_iod.metrics.error_analysis import ImageErrors, errors_in

_MAX_DRAWN = 48  # in each section
_SECTIONS = {
    "Objects lost": "missed",
    "Objects gained": "correct",
    "New false detections": "false",
    "False detections gone": "false",
}


def write_comparison_report(
    path: Path,
    model: str,
    result: Mapping[str, Any],
    sides: Sequence[Side],
    samples: Sequence[Sample],
) -> None:
    changes: dict[str, list[Any]] = {title: [] for title in _SECTIONS}
    classes = list(result["classes"])
    for index, sample in enumerate(samples):
        old, new = (
            errors_in(s.detections[index].shown(s.thresholds), sample.boxes, classes) for s in sides
        )
        parts = (
            _only_missed(new, old),
            _only_missed(old, new),
            _only_false(new, old),
            _only_false(old, new),
        )
        for entries, part in zip(changes.values(), parts, strict=True):
            entries += [(sample, *entry) for entry in part]
    sections = {
        title: {
            "count": len(entries),
            "crops": [
                {
                    "uri": crop_uri(sample, _SECTIONS[title], box),
                    "name": name,
                    "file": name_of(sample),
                }
                for sample, name, box in subsample(entries, _MAX_DRAWN)
            ],
        }
        for title, entries in changes.items()
    }
    title = f"{model}: {' against '.join(reversed(result['revisions']))}"
    values = {"result": result, "verdict": comparison_verdict(result), "measures": MEASURES}
    write_page(path, "comparison.html", title=title, sections=sections, **values)


def _only_missed(first: ImageErrors, second: ImageErrors) -> list[tuple[str, Any]]:
    return [(box.name, box.xyxy) for box in first.missed if box not in second.missed]


def _only_false(first: ImageErrors, second: ImageErrors) -> list[tuple[str, Any]]:
    own, theirs = first.false, second.false
    shared = (box_iou(own.boxes_xyxy, theirs.boxes_xyxy) > 0.5) & (
        own.labels[:, None] == theirs.labels
    )
    only = own.select(~shared.any(1))
    return list(zip(only.labels, only.boxes_xyxy.tolist(), strict=True))
