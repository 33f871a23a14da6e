"""What an inspection line is judged by: whole pictures passed or flagged, and counts."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from hf_iod.data.records import Box
from hf_iod.detections import Detections


def picture_scores(
    shown: Sequence[Detections], objects: Sequence[Sequence[Box]], classes: Sequence[str]
) -> dict[str, Any]:
    """For `any` of the classes, and for each under `per_class`. A box may lie anywhere."""

    def table(counters: list[Counter[str]]) -> np.ndarray:
        return np.array([[each[name] for name in classes] for each in counters])

    found = table([Counter(each.labels) for each in shown])
    wanted = table([Counter(b.name for b in boxes if b.must_be_found) for boxes in objects])
    present = table([Counter(box.name for box in boxes) for boxes in objects])
    columns = zip(classes, found.T, wanted.T, present.T, strict=True)
    return {
        "any": _scores(found.sum(1), wanted.sum(1), present.sum(1)),
        "per_class": {name: _scores(*each) for name, *each in columns if np.any(each)},
    }


def _scores(found: np.ndarray, wanted: np.ndarray, present: np.ndarray) -> dict[str, Any]:
    """Counts are compared where no object is difficult or a crowd."""
    errors = (found - wanted)[wanted == present]
    return {
        "with_objects": int((wanted > 0).sum()),
        "missed": int(((wanted > 0) & (found == 0)).sum()),
        "clean": int((present == 0).sum()),
        "flagged": int(((present == 0) & (found > 0)).sum()),
        "count_error": float(np.abs(errors).mean()) if len(errors) else None,
        "count_bias": float(errors.mean()) if len(errors) else None,
    }
