"""Writers of small datasets. A scene is (file stem, (width, height), [(name, x, y, w, h), ...])."""

import csv
import json
from xml.sax.saxutils import escape

import pytest
from PIL import Image

from hf_iod import DatasetError
from hf_iod.data.reading import read_corpus

CAT, DOG = ("cat", 20, 10, 40, 30), ("dog", 100, 40, 60, 50)
IMAGE = object()
SCENE = [("a", (200, 100), [CAT, DOG])]


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict | list):
        content = json.dumps(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def picture(path, size=(200, 100), **settings):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", size, (90, 120, 150)).save(path, **settings)
    return path


def lay_out(folder, files):
    for name, content in files.items():
        picture(folder / name) if content is IMAGE else put(folder / name, content)
    return folder


def names_of(scenes):
    return sorted({box[0] for _, _, boxes in scenes for box in boxes})


def coco_document(scenes=SCENE, prefix=""):
    names = names_of(scenes)
    return {
        "images": [
            {"id": i, "file_name": f"{prefix}{stem}.jpg", "width": w, "height": h}
            for i, (stem, (w, h), _) in enumerate(scenes)
        ],
        "categories": [{"id": i, "name": name} for i, name in enumerate(names)],
        "annotations": [
            {"id": 1, "image_id": i, "category_id": names.index(name), "bbox": list(box)}
            for i, (_, _, boxes) in enumerate(scenes)
            for name, *box in boxes
        ],
    }


def write_coco(folder, scenes=SCENE, document=None):
    for stem, size, _ in scenes:
        picture(folder / f"{stem}.jpg", size)
    put(folder / "_annotations.coco.json", document or coco_document(scenes))
    return folder


def voc_xml(boxes=(CAT, DOG), size=(200, 100), filename="a.jpg", inside=""):
    objects = "".join(
        f"\n<object><name>{escape(name)}</name>{inside}"
        f"<bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
        f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
        for name, x, y, w, h in boxes
    )
    sides = f"<size><width>{size[0]}</width><height>{size[1]}</height></size>"
    return f"<annotation><filename>{filename}</filename>{sides}{objects}</annotation>"


def write_voc(folder, scenes=SCENE):
    for stem, size, boxes in scenes:
        picture(folder / "JPEGImages" / f"{stem}.jpg", size)
        put(folder / "Annotations" / f"{stem}.xml", voc_xml(boxes, size, f"{stem}.jpg"))
    return folder


def yolo_text(boxes=(CAT, DOG), size=(200, 100), names=("cat", "dog")):
    width, height = size
    return "".join(
        f"{names.index(name)} {(x + w / 2) / width} {(y + h / 2) / height} "
        f"{w / width} {h / height}\n"
        for name, x, y, w, h in boxes
    )


def write_yolo(folder, scenes=SCENE):
    names = names_of(scenes)
    for stem, size, boxes in scenes:
        picture(folder / "images" / f"{stem}.jpg", size)
        put(folder / "labels" / f"{stem}.txt", yolo_text(boxes, size, names))
    put(folder / "data.yaml", f"names: {json.dumps(names, ensure_ascii=False)}")
    return folder


def labelme_document(boxes=(CAT, DOG), size=(200, 100), filename="a.jpg"):
    shapes = [
        {"label": name, "points": [[x + w, y + h], [x, y]], "shape_type": "rectangle"}
        for name, x, y, w, h in boxes
    ]
    return {"shapes": shapes, "imagePath": filename, "imageWidth": size[0], "imageHeight": size[1]}


def write_labelme(folder, scenes=SCENE):
    for stem, size, boxes in scenes:
        picture(folder / f"{stem}.jpg", size)
        put(folder / f"{stem}.json", labelme_document(boxes, size, f"{stem}.jpg"))
    return folder


def write_csv(folder, scenes=SCENE):
    rows = [["filename", "width", "height", "class", "xmin", "ymin", "xmax", "ymax"]]
    for stem, size, boxes in scenes:
        picture(folder / f"{stem}.jpg", size)
        cells = [[name, x, y, x + w, y + h] for name, x, y, w, h in boxes]
        rows += [[f"{stem}.jpg", *size, *box] for box in cells or [[""] * 5]]
    with (folder / "_annotations.csv").open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder


WRITERS = [write_coco, write_voc, write_yolo, write_labelme, write_csv]


def refusal(data):
    with pytest.raises(DatasetError) as caught:
        read_corpus(data)
    return str(caught.value)


def objects(data, split="train", **options):
    samples = read_corpus(data, **options).splits[split]
    return [(b.name, *(round(v, 3) for v in b[1:5])) for sample in samples for b in sample.boxes]
