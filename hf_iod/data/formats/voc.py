"""Pascal VOC: an XML file an image, in a VOCdevkit or in plain folders."""

import math
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

from hf_iod.data.formats import cvat, sidecars
from hf_iod.data.parsing import (
    blaming,
    bounds,
    declared_size,
    flag,
    number,
    read_lines,
    read_xml,
    rotated_bounds,
)
from hf_iod.data.records import FRACTION_LIMIT, Box, Reading, Record
from hf_iod.data.tree import SPLIT_WORDS, Tree, fold, is_image, path_parts, split_named
from hf_iod.errors import DatasetError

NAME = "Pascal VOC"
# An id belongs to the first list that has it.
_LIST_NAMES = (*(word for word in SPLIT_WORDS if word != "trainval"), "trainval", "default")


def read(tree: Tree, file: Path | None) -> list[Reading]:
    """The VOC files, and apart from them CVAT's own."""
    reading, from_cvat = Reading(""), Reading("")
    lists = _image_sets(tree) if file is None else {}
    unmet = {(home, key) for home, splits in lists.items() for key in splits}
    home_of = cache(lambda folder: next(filter(lists.get, [folder, *folder.parents]), None))
    for path in [file] if file else tree.with_suffix(".xml"):
        if path.suffix.lower() != ".xml":
            continue
        split = tree.split_of(path)
        if home := home_of(path.parent):
            nested = fold("/".join(path.with_suffix("").relative_to(home).parts[1:]))
            key = nested if nested in lists[home] else fold(path.stem)
            if key not in lists[home]:
                reading.notes["label files in no ImageSets list, left out"] += 1
                continue
            split = lists[home][key]
            unmet.discard((home, key))
        _read_file(path, split, tree, reading, from_cvat)
    if from_cvat.records and not reading.format:
        from_cvat.records += reading.records  # files that could not be parsed
        return [from_cvat]
    if not reading.records and not (unmet and any(reading.notes.values())):
        return []
    sidecars.refuse_borrowed_images(reading.records)
    for home, key in sorted(unmet):
        reading.add(home / "ImageSets", None).complain(f"'{key}' is listed, but has no XML file")
    if file is None and not lists:
        reading.left_out = dict.fromkeys(tree.images, "images with no label file, left out")
    reading.declared_classes += _label_map(tree)
    return [reading, from_cvat] if from_cvat.records else [reading]


def _image_sets(tree: Tree) -> dict[Path, dict[str, str]]:
    """For each folder that has ImageSets, the split of every id."""
    lists: dict[Path, dict[str, str]] = {}
    homes = {
        path: path.parents[len(folders)]
        for path in tree.with_suffix(".txt")
        for folders in (["imagesets", "main"], ["imagesets"])
        if fold(path.stem) in _LIST_NAMES
        and [fold(part) for part in path.parent.parts[-len(folders) :]] == folders
    }
    for path in sorted(homes, key=lambda path: _LIST_NAMES.index(fold(path.stem))):
        splits = lists.setdefault(homes[path], {})
        for line in filter(None, read_lines(path)):
            key = "/".join(path_parts(line))
            key = key.rsplit(".", 1)[0] if is_image(Path(key)) else key
            splits.setdefault(fold(key), split_named(path.stem) or "train")
    return {home: splits for home, splits in lists.items() if splits}


def _label_map(tree: Tree) -> list[str]:
    """CVAT declares the classes in labelmap.txt, as name:colour:parts:actions."""
    paths = [path for path in tree.with_suffix(".txt") if path.name == "labelmap.txt"]
    lines = [line for path in paths for line in read_lines(path)]
    return [line.rsplit(":", 3)[0] for line in lines if line and line[0] != "#"]


def _read_file(
    path: Path, split: str | None, tree: Tree, reading: Reading, from_cvat: Reading
) -> None:
    record = Record(str(path), split)
    with blaming(record):
        root = read_xml(path)
        if root.tag == "annotations":
            return cvat.read(root, path, tree, from_cvat)
        if root.tag.lower() != "annotation":
            return None
        reading.format = NAME
        for item in root.xpath("object | objects/object"):
            with blaming(record, place := f"line {item.sourceline}"):
                record.boxes += _boxes(item, place, reading)
        written = sidecars.image_name(root.findtext("filename") or "", path, tree)
        record.image = _find_image(written, path, split, tree)
        size = root.findtext("size/width"), root.findtext("size/height")
        record.declared_size = declared_size(*size)
    reading.records.append(record)
    return None


def _find_image(written: str, path: Path, split: str | None, tree: Tree) -> Path:
    # A list's split says nothing about the folder that an image lies in.
    return tree.find_image(written, path, split if split == tree.split_of(path) else None)


def _boxes(item: Any, place: str, reading: Reading) -> Iterator[Box]:
    reading.notes["nested parts ignored"] += len(item.findall("part"))
    name, difficult = item.findtext("name", ""), flag(item.findtext("difficult"))
    shapes = item.findall("bndbox") or item.findall("robndbox") or item.findall("polygon")
    if not shapes:
        raise DatasetError("the object has no <bndbox>")
    rotation = item.findtext("attributes/attribute[name='rotation']/value")  # CVAT's, in degrees
    for shape in shapes:
        if shape.tag == "robndbox":  # roLabelImg's, in radians
            cx, cy, w, h, radians = _numbers(shape, "cx", "cy", "w", "h", "angle")
            box, degrees = (cx - w / 2, cy - h / 2, w, h), math.degrees(radians)
        elif shape.tag == "bndbox":
            box = _from_one(_numbers(shape, "xmin", "ymin", "xmax", "ymax"))
            degrees = number(rotation or 0)
        else:
            points = [number(node.text) for node in shape.iter() if str(node.tag)[0] in "xy"]
            box, degrees = _from_one(points), 0
            reading.notes["polygons replaced by their bounds"] += 1
        reading.notes["rotated boxes replaced by their bounds"] += bool(degrees)
        yield Box(name, *rotated_bounds(*box, degrees), difficult, place=place)


def _numbers(shape: Any, *tags: str) -> list[float]:
    values = [shape.findtext(tag) for tag in tags]
    if None in values:
        raise DatasetError(f"<{shape.tag}> needs {', '.join(tags[:-1])} and {tags[-1]}")
    return [number(value) for value in values]


def _from_one(points: list[float]) -> tuple[float, float, float, float]:
    """The bounds of points as VOC writes them: counted from 1, with both ends included."""
    x, y, w, h = bounds(points)
    if w and h and max(x + w, y + h) > FRACTION_LIMIT:  # else the checker has the last word
        return x - 1, y - 1, w + 1, h + 1
    return x, y, w, h
