"""COCO JSON."""

from itertools import chain
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import blaming, bounds, declared_size, flag, number, rotated_bounds, text
from hf_iod.data.records import Box, Reading, Record
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError

NAME = "COCO JSON"
_NO_BOX: tuple[Any, ...] = (None, [], [0, 0, 0, 0])


def recognises(document: Any) -> bool:
    return isinstance(document, dict) and "images" in document and "annotations" in document


def drop_mask(entry: dict[str, Any]) -> dict[str, Any]:
    """Masks are most of a COCO file's memory, and are not needed where there is a box."""
    if entry.get("bbox") not in _NO_BOX:
        entry["is_mask"] = isinstance(entry.pop("segmentation", None), dict)
    return entry


def read(document: Any, path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    names = _class_names(document.get("categories", []))
    reading.declared_classes += names.values()
    frames = {_id(each.get("id")) for each in document["images"] if _is_frame(each)}
    reading.notes["frames of a video, left out (`predict --labels` copies them)"] += len(frames)
    images = [each for each in document["images"] if not _is_frame(each)]
    records = _images(images, path, split, tree, reading)
    for index, entry in enumerate(document["annotations"]):
        place = f"annotations[{index}]"
        image_id = _id(entry.get("image_id", "")) if isinstance(entry, dict) else ""
        if image_id in frames:
            continue
        if (record := records.get(image_id)) is None:
            reading.add(path, split).complain(f"no image has the id '{image_id}'", place)
            continue
        with blaming(record, place):
            record.boxes.append(_box(entry, names, place, reading))


def _is_frame(entry: Any) -> bool:
    """As `predict` lists one: it is in no image file."""
    return isinstance(entry, dict) and entry.keys() >= {"video", "frame", "time"}


def _id(value: Any) -> str:
    """1, 1.0 and "1" are one id."""
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def _class_names(categories: list[Any]) -> dict[str, str]:
    names: dict[str, str] = {}
    for category in categories:
        key, name = _id(category["id"]), text(category["name"])
        if names.setdefault(key, name) != name:
            raise DatasetError(f"the category id {key} is both '{names[key]}' and '{name}'")
    return names


def _images(
    entries: list[Any], path: Path, split: str | None, tree: Tree, reading: Reading
) -> dict[str, Record]:
    records: dict[str, Record] = {}
    for index, entry in enumerate(entries):
        record = reading.add(path, split)
        with blaming(record, f"images[{index}]"):
            first = records.setdefault(_id(entry["id"]), record)
            written = entry.get("file_name") or entry.get("coco_url") or entry["file_name"]
            record.image = tree.find_image(text(written), path, split)
            record.declared_size = declared_size(entry.get("width"), entry.get("height"))
            if first.image != record.image:
                first.complain(f"{first.image} shares the image id {entry['id']} with another")
                raise DatasetError(f"'{written}' repeats the image id {entry['id']}")
    return records


def _box(entry: dict[str, Any], names: dict[str, str], place: str, reading: Reading) -> Box:
    if (key := _id(entry["category_id"])) not in names:
        raise DatasetError(f"the category id {key} is not among the file's categories")
    polygons, attributes = entry.get("segmentation"), entry.get("attributes")  # the latter CVAT's
    attributes = attributes if isinstance(attributes, dict) else {}
    if entry.get("bbox") in _NO_BOX and polygons and isinstance(polygons, list):
        x, y, w, h = bounds(list(chain(*polygons)) if isinstance(polygons[0], list) else polygons)
        reading.notes["polygons replaced by their bounds"] += 1
    elif entry.get("bbox"):
        if not isinstance(entry["bbox"], list) or len(entry["bbox"]) != 4:
            raise DatasetError("a bbox must be four numbers: x, y, width and height")
        x, y, w, h = map(number, entry["bbox"])
        if degrees := number(attributes.get("rotation") or 0):
            x, y, w, h = rotated_bounds(x, y, w, h, degrees)
            reading.notes["rotated boxes replaced by their bounds"] += 1
    else:
        raise DatasetError("the annotation has neither a bbox nor a polygon")
    area = number(entry["area"]) if entry.get("area") else None
    marks = (each.get(key) for each in (entry, attributes) for key in ("difficult", "ignore"))
    # CVAT marks every mask as a crowd. Its annotations have `occluded`, and COCO's own do not.
    is_mask = (
        flag(entry.get("iscrowd")) and "occluded" in attributes and entry.get("is_mask", False)
    )
    reading.notes["CVAT's masks, read as objects and not as crowds"] += is_mask
    is_crowd = flag(entry.get("iscrowd")) and not is_mask
    return Box(
        names[key], x, y, w, h, any(map(flag, marks)) and not is_crowd, is_crowd, area, place
    )
