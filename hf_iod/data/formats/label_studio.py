"""Label Studio's JSON and JSON-MIN exports: rectangles and polygons in percent of the image."""

import math
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import blaming, bounds, declared_size, number, text
from hf_iod.data.records import Box, Reading, Record
from hf_iod.data.tree import Tree, is_image
from hf_iod.data.uploads import path_in
from hf_iod.errors import DatasetError

NAME = "Label Studio JSON"
_LABELS = ("rectanglelabels", "polygonlabels", "labels")
_GEOMETRY = ("x", "y", "width", "height", "rotation", "points")
Region = dict[str, Any]  # a shape, its labels or both, with the image's original size


def recognises(document: Any) -> bool:
    if not (isinstance(document, list) and document and isinstance(document[0], dict)):
        return False
    return _is_full(document[0]) or any(isinstance(t, dict) and _min_regions(t) for t in document)


def _is_full(task: dict[str, Any]) -> bool:
    return "data" in task and "annotations" in task


def read(document: Any, path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    addresses: dict[Path, str] = {}
    for place, data, regions in _tasks(document):
        if regions is None:
            reading.notes["images that were never labelled, left out"] += 1
            continue
        whole = Record(str(path), split)
        with blaming(whole, place):
            for address, own in _by_picture(data, regions):
                record = reading.add(path, split)
                with blaming(record, place):
                    record.image = image = tree.find_image(address, path, split)
                    if (other := addresses.setdefault(image, address)) != address:
                        raise DatasetError(f"{image} could be the upload '{other}' or '{address}'")
                    _read_regions(own, record, place, reading)
        reading.records += [whole] if whole.problems else []


def _by_picture(data: Any, regions: list[Region]) -> list[tuple[str, list[Region]]]:
    """A region names its picture's tag, which must then be the picture's key, or its index."""
    pictures = {
        (key, index): path_in(each)
        for key, value in data.items()
        for index, each in (enumerate(value) if isinstance(value, list) else [(None, value)])
        if isinstance(each, str) and is_image(Path(path_in(each)))
    }
    keys = {key for key, _ in pictures}
    places = [
        (next(iter(keys)) if len(keys) == 1 else each.get("to_name"), each.get("item_index"))
        for each in regions
    ]
    drawn_on = {
        place for place, each in zip(places, regions, strict=True) if "original_width" in each
    }
    if len(set(pictures.values())) > 1 and drawn_on and drawn_on <= pictures.keys():
        # A picture with no region may have been shown only for reference.
        return [
            (address, [each for each, own in zip(regions, places, strict=True) if own == place])
            for place, address in pictures.items()
            if place in drawn_on or place[1] is not None
        ]
    if len(drawn_on) > 1 or (len(set(pictures.values())) > 1 and drawn_on and "image" not in data):
        raise DatasetError(
            "it has several images, and the export does not say which a box is on. Give each "
            "Image tag the name of its key in the task's data, or export one image a task"
        )
    return [(_address(data), regions)]


def _tasks(document: Any) -> Iterator[tuple[str, Any, list[Region] | None]]:
    """Each task's place, its data, and the regions of its last annotation, if it has one."""
    latest: dict[str, tuple[Any, list[Region] | None]] = {}
    for index, task in enumerate(document):
        place = f"task {task.get('id', index)}"
        if _is_full(task):
            finished = [each for each in task["annotations"] if not each.get("was_cancelled")]
            yield place, task["data"], _regions(finished[-1]["result"]) if finished else None
        elif not task.get("was_cancelled"):  # JSON-MIN has a row for each annotation
            regions = _min_regions(task)
            latest[place] = task, regions if regions or task.get("annotation_id") else None
    yield from ((place, *task) for place, task in latest.items())


def _regions(results: list[Any]) -> list[Region]:
    return [each | each["value"] for each in results if "value" in each]


def _min_regions(task: dict[str, Any]) -> list[Region]:
    items = (item for value in task.values() if isinstance(value, list) for item in value)
    return [item for item in items if isinstance(item, dict) and "original_width" in item]


def _address(data: Any) -> str:
    paths = [path_in(value) for value in data.values() if isinstance(value, str)]
    images = (path for path in paths if is_image(Path(path)))
    return path_in(text(data.get("image") or next(images, None) or paths[0]))


def _read_regions(regions: list[Region], record: Record, place: str, reading: Reading) -> None:
    """A shape carries its labels, or shares its id (in JSON-MIN, its geometry) with them."""
    shapes: dict[str, Region] = {}
    labels: dict[str, list[str]] = defaultdict(list)
    other_shapes = set()
    for region in regions:
        geometry = repr([region.get(key) for key in _GEOMETRY])
        key = str(region.get("id", geometry))
        names = [text(name) for field in _LABELS for name in region.get(field) or ()]
        if _is_box_or_polygon(region):
            shapes.setdefault(key + geometry, region | {"id": key})
            labels[key + geometry] += names
        elif _is_other_shape(region):
            other_shapes.add(key)
        else:
            labels[key] += names
    reading.notes["shapes that are neither box nor polygon, left out"] += len(other_shapes)
    for key, shape in shapes.items():
        record.declared_size = declared_size(shape["original_width"], shape["original_height"])
        if record.declared_size is None:
            raise DatasetError("the image's original size is missing")
        if not (names := list(dict.fromkeys(labels[key] + labels[shape["id"]]))):
            raise DatasetError(f"a {'polygon' if 'points' in shape else 'rectangle'} has no label")
        box = _bounds(shape, *record.declared_size)
        record.boxes += [Box(name, *box, place=place) for name in names]
        reading.notes["boxes with several labels, read once for each"] += len(names) > 1


def _is_box_or_polygon(region: Region) -> bool:
    if "type" in region:
        return region["type"].removesuffix("labels") in ("rectangle", "polygon")
    return "points" in region or "height" in region


def _is_other_shape(region: Region) -> bool:
    if "type" in region:
        return region["type"].startswith(("brush", "ellipse", "keypoint"))
    return "x" in region or "rle" in region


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
