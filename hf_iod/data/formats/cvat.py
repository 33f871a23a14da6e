"""CVAT's own XML ("CVAT for images")."""

import re
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import blaming, bounds, declared_size, number, rotated_bounds
from hf_iod.data.records import Box, Reading
from hf_iod.data.tree import Tree, split_named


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
        for shape in image.iterchildren("box", "polygon"):
            with blaming(record, place := f"line {shape.sourceline}"):
                reading.notes["polygons replaced by their bounds"] += shape.tag == "polygon"
                record.boxes.append(Box(shape.attrib["label"], *_bounds(shape), place=place))
        reading.notes["shapes that are neither box nor polygon, left out"] += len(
            list(image.iterchildren("polyline", "points", "ellipse", "mask", "cuboid", "skeleton"))
        )


def _bounds(shape: Any) -> tuple[float, float, float, float]:
    if shape.tag == "polygon":
        return bounds(re.split("[,;]", shape.attrib["points"]))
    x, y, w, h = bounds([shape.attrib[key] for key in ("xtl", "ytl", "xbr", "ybr")])
    return rotated_bounds(x, y, w, h, number(shape.get("rotation", 0)))
