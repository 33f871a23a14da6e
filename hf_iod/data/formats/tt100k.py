"""TT100K's annotations.json."""

from pathlib import Path
from typing import Any

from hf_iod.data.parsing import blaming, bounds, text
from hf_iod.data.records import Box, Reading
from hf_iod.data.tree import Tree, path_parts, split_named

NAME = "TT100K"


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "imgs" in document and "types" in document


def read(document: Any, path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    reading.declared_classes += map(text, document["types"])
    for key, entry in document["imgs"].items():
        split = split_named(path_parts(entry["path"])[0])
        if split is None:
            reading.notes["images outside train/ and test/, left out"] += 1
            continue
        record = reading.add(path, split)
        with blaming(record, place := f"imgs[{key}]"):
            record.image = tree.find_image(entry["path"], path, split)
            for item in entry["objects"]:
                box = bounds([item["bbox"][side] for side in ("xmin", "ymin", "xmax", "ymax")])
                record.boxes.append(Box(text(item["category"]), *box, place=place))
