"""Tells a file that `predict` wrote, which holds guesses, from one that a person has edited."""

import hashlib
import json
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import read_json
from hf_iod.data.records import Corpus
from hf_iod.errors import DatasetError

STEM, SUFFIX = "detections", ".coco.json"


def with_checksum(content: dict[str, Any]) -> dict[str, Any]:
    return {"info": {"checksum": _checksum(content)}, **content}


def is_unedited(path: Path) -> bool:
    if not path.match(f"{STEM}*{SUFFIX}"):
        return False
    try:
        content = read_json(path)
        return content.pop("info")["checksum"] == _checksum(content)
    except (DatasetError, KeyError, TypeError, AttributeError):
        return False


def require_human_labels(corpus: Corpus) -> None:
    if corpus.is_predicted:
        raise DatasetError(
            "These labels are the detections that `predict` wrote, and nobody has edited them, so "
            "a score against them would mean nothing. Correct them in a labelling tool first."
        )


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
