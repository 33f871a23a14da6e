"""Writing labels as COCO, YOLO or VOC. Every path in them is relative to the dataset's folder."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

import yaml
from lxml import etree
from lxml.builder import E

from hf_iod.boxes import xyxy_to_cxcywh
from hf_iod.detections import CORNERS, Detections


@dataclass(frozen=True)
class Labelled:
    path: str
    size_wh: tuple[int, int]
    detections: Detections
    facts: dict[str, Any] = field(default_factory=dict)  # for a COCO file: where a frame is from


Files = Iterator[tuple[str, str]]  # paths and their text


def coco_content(images: Sequence[Labelled], classes: Sequence[str]) -> dict[str, Any]:
    ids = {name: index for index, name in enumerate(classes, 1)}
    entries, annotations = [], list[dict[str, Any]]()
    for number, image in enumerate(images, 1):
        size = dict(zip(("width", "height"), image.size_wh, strict=True))
        entries.append({"id": number, "file_name": image.path, **size, **image.facts})
        for found in image.detections.to_json():
            x0, y0, x1, y1 = found["box"].values()
            w, h = round(x1 - x0, 2), round(y1 - y0, 2)
            where = {"image_id": number, "bbox": [x0, y0, w, h], "area": round(w * h, 2)}
            what = {"category_id": ids[found["label"]], "score": found["score"], "iscrowd": 0}
            what |= {"segmentation": []} | (
                {"track_id": found["track"]} if "track" in found else {}
            )
            annotations.append({"id": len(annotations) + 1, **where, **what})
    categories = [{"id": index, "name": name} for name, index in ids.items()]
    return {"images": entries, "categories": categories, "annotations": annotations}


def _coco(images: Sequence[Labelled], classes: Sequence[str]) -> Files:
    """As CVAT lays it out, with file names that start in the folder of images."""
    inside = [replace(image, path=PurePosixPath(image.path).name) for image in images]
    yield "annotations/instances_train.json", json.dumps(coco_content(inside, classes), indent=1)


def _yolo(images: Sequence[Labelled], classes: Sequence[str]) -> Files:
    ids = {name: index for index, name in enumerate(classes)}
    for image in images:
        boxes = xyxy_to_cxcywh(image.detections.boxes_xyxy / (image.size_wh * 2))
        rows = (
            f"{ids[name]} {' '.join(f'{value:.6f}' for value in box)}\n"
            for name, box in zip(image.detections.labels, boxes, strict=True)
        )
        yield f"labels/{PurePosixPath(image.path).stem}.txt", "".join(rows)
    settings = {"train": "images", "val": "images", "names": dict(enumerate(classes))}
    yield "data.yaml", yaml.safe_dump(settings, allow_unicode=True, sort_keys=False)
    yield "classes.txt", "".join(f"{name}\n" for name in classes)


def _voc(images: Sequence[Labelled], classes: Sequence[str]) -> Files:
    for image in images:
        path, (width, height) = PurePosixPath(image.path), map(str, image.size_wh)
        size = E.size(E.width(width), E.height(height), E.depth("3"))
        root = E.annotation(E.folder(path.parent.name), E.filename(path.name), size)
        corners = image.detections.boxes_xyxy.round().astype(int)
        corners[:, :2] = (corners[:, :2] + 1).clip(max=corners[:, 2:])  # VOC counts pixels from 1
        for name, box in zip(image.detections.labels, corners, strict=True):
            sides = (E(key, str(value)) for key, value in zip(CORNERS, box, strict=True))
            root.append(E.object(E.name(name), E.difficult("0"), E.bndbox(*sides)))
        yield f"Annotations/{path.stem}.xml", etree.tostring(root, encoding=str, pretty_print=True)
    stems = (PurePosixPath(image.path).stem for image in images)
    yield "ImageSets/Main/train.txt", "".join(f"{stem}\n" for stem in stems)
    yield "dataset_meta.json", json.dumps({"labels": list(classes)})  # or Datumaro wants VOC's own


# Each format's folder of images, and its files.
FORMATS: dict[str, tuple[str, Callable[[Sequence[Labelled], Sequence[str]], Files]]] = {
    "coco": ("images/train", _coco),
    "yolo": ("images", _yolo),
    "voc": ("JPEGImages", _voc),
}
