"""CreateML JSON, as Apple, LabelImg and Roboflow write it: boxes by their centre, in pixels."""

from pathlib import Path
from typing import Any

from hf_iod.data.parsing import blaming, number, text
from hf_iod.data.records import Box, Reading
from hf_iod.data.tree import Tree

NAME = "CreateML JSON"
_SYNONYMS = {"imagefilename": "image", "annotation": "annotations"}


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and {"image", "annotations"} <= _fields(first).keys()


def _fields(entry: Any) -> dict[str, Any]:
    return {_SYNONYMS.get(key.lower(), key): value for key, value in entry.items()}


def read(document: Any, path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    for index, entry in enumerate(document):
        record = reading.add(path, split)
        with blaming(record, place := f"entry {index}"):
            fields = _fields(entry)
            record.image = tree.find_image(text(fields["image"]), path, split)
            for item in fields["annotations"]:
                x, y, w, h = (number(item["coordinates"][k]) for k in ("x", "y", "width", "height"))
                record.boxes.append(
                    Box(text(item["label"]), x - w / 2, y - h / 2, w, h, place=place)
                )
