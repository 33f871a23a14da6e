"""Label Studio's own JSON export: rectangles and polygons in percent of the image."""

import math
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from hf_iod.data.parsing import blaming, bounds, declared_size, number, text
from hf_iod.data.records import Box, Reading, Record
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError

NAME = "Label Studio JSON"


def recognises(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and "data" in first and "annotations" in first


def read(document: Any, path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    for index, task in enumerate(document):
        finished = [each for each in task["annotations"] if not each.get("was_cancelled")]
        if not finished:
            reading.notes["images that were never labelled, left out"] += 1
            continue
        record = reading.add(path, split)
        with blaming(record, place := f"task {task.get('id', index)}"):
            address = task["data"].get("image") or next(iter(task["data"].values()), "")
            record.image = tree.find_image(unquote(text(address)).split("?d=")[-1], path, split)
            _read_regions(finished[-1]["result"], record, place, reading)


def _read_regions(results: list[Any], record: Record, place: str, reading: Reading) -> None:
    """A shape carries its name, or shares its id with a result that does."""
    names = {
        each.get("id"): each["value"]["labels"] for each in results if each["type"] == "labels"
    }
    for result in results:
        if (kind := result["type"]).removesuffix("labels") not in ("rectangle", "polygon"):
            is_shape = kind.startswith(("brush", "ellipse", "keypoint"))
            reading.notes["shapes that are neither box nor polygon, left out"] += is_shape
            continue
        record.declared_size = declared_size(result["original_width"], result["original_height"])
        if record.declared_size is None:
            raise DatasetError("the image's original size is missing")
        if not (labels := result["value"].get(kind) or names.get(result.get("id"))):
            raise DatasetError(f"a {kind.removesuffix('labels')} has no label")
        box = _bounds(result["value"], *record.declared_size)
        record.boxes.append(Box(text(labels[0]), *box, place=place))


def _bounds(value: Any, width: float, height: float) -> tuple[float, float, float, float]:
    def pixels(x: Any, y: Any) -> complex:
        return complex(number(x) * width / 100, number(y) * height / 100)

    if "points" in value:
        points = [pixels(*point) for point in value["points"]]
    else:  # a rectangle turns about its first corner
        angle = math.radians(number(value.get("rotation", 0)))
        corner, size = pixels(value["x"], value["y"]), pixels(value["width"], value["height"])
        turn = complex(math.cos(angle), math.sin(angle))
        points = [corner + side * turn for side in (0, size.real, size, size.imag * 1j)]
    return bounds([part for point in points for part in (point.real, point.imag)])
