"""Tells a file that `predict` wrote, which holds guesses, from one that a person has edited."""

import hashlib
import json
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import read_json
from hf_iod.data.records import Corpus
from hf_iod.errors import DatasetError

STEM, SUFFIX = "detections", ".coco.json"
_MARK = ".hf-iod-predicted"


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


def mark_dataset(folder: Path) -> None:
    (folder / _MARK).write_text(_labels_checksum(folder))


def is_unedited_dataset(folder: Path) -> bool:
    """Whether `predict --labels` wrote this folder, and its label files are still the same."""
    mark = folder / _MARK
    return mark.is_file() and mark.read_bytes() == _labels_checksum(folder).encode()


def _labels_checksum(folder: Path) -> str:
    files = (path for path in folder.rglob("*") if path.suffix in (".json", ".txt", ".xml", ".csv"))
    texts = {p.relative_to(folder).as_posix(): p.read_bytes().hex() for p in files if p.is_file()}
    return _checksum(texts)


def require_human_labels(corpus: Corpus) -> None:
    if corpus.is_predicted:
        raise DatasetError(
            "These labels are the detections that `predict` wrote, and nobody has edited them, so "
            "a score against them would mean nothing. Correct them in a labelling tool first."
        )


def _checksum(content: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
