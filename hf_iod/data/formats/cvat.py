"""CVAT's own XML ("CVAT for images")."""

import math
import re
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import blaming, bounds, declared_size, flag, joined, number, rotated_bounds
from hf_iod.data.records import Box, Reading
from hf_iod.data.tree import Tree, split_named

_WITH_AREA = "box", "polygon", "mask", "ellipse"
_MARKS = "difficult", "ignore"


def read(root: Any, path: Path, tree: Tree, reading: Reading) -> None:
    reading.format = "CVAT XML"
    reading.declared_classes += [name.text or "" for name in root.findall(".//labels/label/name")]
    if root.find("track") is not None:
        reading.add(path, None).complain("video tracks are not read; export as 'CVAT for images'")
    for image in root.findall("image"):
        split = split_named(image.get("subset", "")) or tree.split_of(path)
        record = reading.add(path, split)
        with blaming(record, f"line {image.sourceline}"):
            record.image = tree.find_image(image.attrib["name"], path, split)
            record.declared_size = declared_size(image.get("width"), image.get("height"))
        objects: dict[object, Box] = {}
        for shape in image.iterchildren(*_WITH_AREA):
            with blaming(record, place := f"line {shape.sourceline}"):
                reading.notes["polygons replaced by their bounds"] += shape.tag != "box"
                name, group = shape.attrib["label"], number(shape.get("group_id") or 0)
                # Outlines of one label and one group are the visible parts of one object.
                key = (name, group) if group and shape.tag != "box" else len(objects)
                box = Box(name, *_bounds(shape), _is_difficult(shape), place=place)
                objects[key] = joined(objects[key], box) if key in objects else box
        record.boxes += objects.values()
        reading.notes["shapes that are neither box nor polygon, left out"] += len(
            list(image.iterchildren("polyline", "points", "cuboid", "skeleton"))
        )


def _is_difficult(shape: Any) -> bool:
    marks = (each for each in shape.iterchildren("attribute") if each.get("name") in _MARKS)
    return any(flag(each.text) for each in marks)


def _bounds(shape: Any) -> tuple[float, float, float, float]:
    if shape.tag == "polygon":
        return bounds(re.split("[,;]", shape.attrib["points"]))
    if shape.tag == "mask":
        x, y, w, h = (number(shape.attrib[key]) for key in ("left", "top", "width", "height"))
        return x, y, w, h
    if shape.tag == "ellipse":
        x, y, a, b = (number(shape.attrib[key]) for key in ("cx", "cy", "rx", "ry"))
        angle = math.radians(number(shape.get("rotation", 0)))
        cos, sin = math.cos(angle), math.sin(angle)
        a, b = math.hypot(a * cos, b * sin), math.hypot(a * sin, b * cos)
        return x - a, y - b, 2 * a, 2 * b
    x, y, w, h = bounds([shape.attrib[key] for key in ("xtl", "ytl", "xbr", "ybr")])
    return rotated_bounds(x, y, w, h, number(shape.get("rotation", 0)))
