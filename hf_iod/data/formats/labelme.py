"""LabelMe and X-AnyLabeling: a JSON file an image, with shapes in pixels."""

import math
from itertools import chain
from pathlib import Path
from typing import Any

from hf_iod.data.formats import sidecars
from hf_iod.data.parsing import blaming, bounds, declared_size, flag, joined, number, text
from hf_iod.data.records import Box, Reading
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError

NAME = "LabelMe JSON"
_BOXES = ("rectangle", "mask")  # a mask's points are the corners of its box
_OUTLINES = ("polygon", "rotation", "oriented_rectangle", "quadrilateral", "cuboid", "circle")
_NO_CLASS = ("__ignore__", "_background_")
_NO_AREA = ("point", "points", "line", "linestrip")


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "shapes" in document and "imagePath" in document


def read(document: Any, path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    record = reading.add(path, split)
    with blaming(record):
        written = sidecars.image_name(text(document["imagePath"] or ""), path, tree)
        record.image = tree.find_image(written, path, split)
        record.declared_size = declared_size(
            document.get("imageWidth"), document.get("imageHeight")
        )
    objects: dict[object, Box] = {}
    for index, shape in enumerate(document["shapes"]):
        with blaming(record, place := f"shapes[{index}]"):
            kind, name = shape.get("shape_type") or "polygon", text(shape["label"])
            if kind in _NO_AREA:
                reading.notes["shapes that are neither box nor polygon, left out"] += 1
                continue
            if name in _NO_CLASS:
                reading.notes["regions that are marked as ignored or as background, left out"] += 1
                continue
            reading.notes["polygons replaced by their bounds"] += kind in _OUTLINES
            # Polygons of one label and one group are the visible parts of one object.
            is_part = kind == "polygon" and shape.get("group_id") is not None
            key = (name, shape["group_id"]) if is_part else index
            flags = shape.get("flags") or {}
            marks = shape.get("difficult"), flags.get("difficult"), flags.get("ignore")
            box = Box(name, *bounds(_points(shape, kind)), any(map(flag, marks)), place=place)
            objects[key] = joined(objects[key], box) if key in objects else box
    record.boxes += objects.values()


def _points(shape: Any, kind: str) -> list[float]:
    """x1, y1, x2, y2, ... of points that have the shape's bounds."""
    if kind not in _BOXES + _OUTLINES:
        raise DatasetError(f"the shape type '{kind}' is not read")
    points = [(number(x), number(y)) for x, y in shape["points"]]
    if kind == "circle":  # its centre, and a point on it
        (x, y), radius = points[0], math.dist(points[0], points[1])
        return [x - radius, y - radius, x + radius, y + radius]
    return list(chain(*points))
