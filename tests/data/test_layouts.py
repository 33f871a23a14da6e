"""Folders as labelling tools save them. Each holds a cat and a dog in a 200 x 100 picture."""

import pytest

from hf_iod import DatasetError
from hf_iod.data.reading import read_corpus
from tests.support.datasets import (
    CAT,
    DOG,
    IMAGE,
    SCENE,
    WRITERS,
    coco_document,
    lay_out,
    objects,
    put,
    voc_xml,
    write_coco,
    write_voc,
    yolo_text,
)
from tests.support.tools import snapshot

YOLO, NAMES = yolo_text(), "names: [cat, dog]"
CVAT = """<annotations><image name="a.jpg" width="200" height="100">
<box label="cat" xtl="25" ytl="5" xbr="55" ybr="45" rotation="90"/>
<polygon label="dog" points="100,40;160,50;120,90"/></image></annotations>"""
LABEL_STUDIO = [
    {
        "data": {"image": "/data/upload/1/my%20a.jpg"},
        "annotations": [
            {
                "result": [
                    {
                        "type": "rectanglelabels",
                        "original_width": 200,
                        "original_height": 100,
                        "value": {
                            "x": x / 2,
                            "y": y,
                            "width": w / 2,
                            "height": h,
                            "rectanglelabels": [n],
                        },
                    }
                    for n, x, y, w, h in (CAT, DOG)
                ]
            }
        ],
    }
]
LABELS_APART = [
    {"id": name, "type": kind, "original_width": 200, "original_height": 100, "value": value}
    for name, x, y, w, h in (CAT, DOG)
    for kind, value in (
        ("rectangle", {"x": x / 2, "y": y, "width": w / 2, "height": h}),
        ("labels", {"labels": [name]}),
    )
]
ONLY_POLYGONS = coco_document() | {
    "annotations": [
        {"image_id": 0, "category_id": i, "bbox": [0] * 4, "segmentation": [[x, y, x + w, y + h]]}
        for i, (_, x, y, w, h) in enumerate((CAT, DOG))
    ]
}
CREATE_ML = [
    {"label": n, "coordinates": {"x": x + w / 2, "y": y + h / 2, "width": w, "height": h}}
    for n, x, y, w, h in (CAT, DOG)
]
TT100K = [
    {"category": n, "bbox": {"xmin": x, "ymin": y, "xmax": x + w, "ymax": y + h}}
    for n, x, y, w, h in (CAT, DOG)
]

LAYOUTS = {
    "COCO's own": {
        "train2017/a.jpg": IMAGE,
        "val2017/a.jpg": IMAGE,
        "annotations/instances_train2017.json": coco_document(),
        "annotations/captions_train2017.json": {"images": [], "annotations": [{"caption": "x"}]},
    },
    "CVAT COCO": {
        "images/default/a.jpg": IMAGE,
        "annotations/instances_default.json": coco_document(),
    },
    "Label Studio COCO": {
        "images/a.jpg": IMAGE,
        "result.json": coco_document(prefix="/data/upload/3/"),
    },
    "COCO from Windows": {
        "pics/A.JPG": IMAGE,
        "x.json": coco_document(prefix="C:\\Users\\x\\pics\\"),
    },
    "Label Studio JSON": {"my a.jpg": IMAGE, "export.json": LABEL_STUDIO},
    "Label Studio, labels apart from shapes, and its upload prefix": {
        "a.jpg": IMAGE,
        "export.json": [
            {"data": {"image": "/upload/1a2b3c4d-a.jpg"}, "annotations": [{"result": LABELS_APART}]}
        ],
    },
    "COCO with empty boxes beside its polygons": {"a.jpg": IMAGE, "x.json": ONLY_POLYGONS},
    "VOC with its objects wrapped": {
        "a.jpg": IMAGE,
        "a.xml": voc_xml()
        .replace("</size>", "</size><objects>")
        .replace("</annotation>", "</objects></annotation>"),
    },
    "Darknet": {"a.jpg": IMAGE, "a.jpg.txt": YOLO, "pets.names": "cat\ndog", "args.yaml": "a: ["},
    "a YAML file outside the data": {
        "cfg/data.yaml": f"path: ../pets\ntrain: train.txt\n{NAMES}",
        "pets/train.txt": "./images/a.jpg",
        "pets/images/a.jpg": IMAGE,
        "pets/labels/a.txt": YOLO,
    },
    "CreateML": {"a.jpg": IMAGE, "a.json": [{"image": "a.jpg", "annotations": CREATE_ML}]},
    "TT100K": {
        "train/a.jpg": IMAGE,
        "annotations.json": {
            "types": ["cat"],
            "imgs": {"1": {"path": "train/a.jpg", "objects": TT100K}},
        },
    },
    "CVAT XML": {"images/a.jpg": IMAGE, "annotations.xml": CVAT},
    "LabelImg VOC": {"a.jpg": IMAGE, "a.xml": voc_xml(), "never labelled.jpg": IMAGE},
    "stale filename": {"new.PNG": IMAGE, "a.jpg": b"another picture", "new.XML": voc_xml()},
    "renamed XML": {"img/a.jpg": IMAGE, "xml/001.xml": voc_xml()},
    "VOCdevkit": {
        "VOC2007/JPEGImages/a.jpg": IMAGE,
        "VOC2007/SegmentationClass/a.png": IMAGE,
        "VOC2007/Annotations/a.xml": voc_xml(filename="old.jpg"),
        "VOC2007/ImageSets/Main/trainval.txt": "a\r\n",
        "VOC2007/ImageSets/Main/cat_train.txt": "a  1\n",
    },
    "Roboflow YOLO": {
        "train/images/a.jpg": IMAGE,
        "train/labels/a.txt": YOLO,
        "data.yaml": f"train: ../train/images\nval: ../valid/images\n{NAMES}",
        "README.roboflow.txt": "Exported today",
    },
    "YAML from Windows": {
        "images/one/a.jpg": IMAGE,
        "labels/one/a.txt": YOLO,
        "pets.yml": "path: D:\\pets\ntrain: images\\one\nnames:\n  1: dog\n  0: cat",
    },
    "CVAT YOLO": {
        "obj_train_data/a.jpg": IMAGE,
        "obj_train_data/a.txt": YOLO,
        "obj.names": "cat\ndog\n",
        "train.txt": "data/obj_train_data/a.jpg\n",
    },
    "LabelImg YOLO": {"a.jpg": IMAGE, "a.txt": YOLO, "classes.txt": "cat\ndog"},
    "other folder names": {"pics/a.jpg": IMAGE, "txt/a.txt": YOLO, "txt/classes.txt": "cat\ndog"},
    "keypoints": {
        "a.jpg": IMAGE,
        "a.txt": YOLO.replace("\n", " 0.5 0.5 2\n"),
        "data.yaml": f"kpt_shape: [1, 3]\n{NAMES}",
    },
    "odd text": {
        "a.jpg": IMAGE,
        "a.txt": "\ufeff0.0e0\t2e-1\t.25 0.2  0.3 \r\n\r\n1 0.5 0.4 0.8 0.4 0.8 0.9",
        "data.yaml": f"\ufeff{NAMES}\r\n",
    },
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layout_reads_and_is_left_untouched(tmp_path, layout):
    litter = {
        ".DS_Store": b"\0",
        "Thumbs.db": b"\0",
        "__MACOSX/a.xml": b"\0",
        "._a.jpg": b"\0",
        "._a.txt": b"\0",
    }
    before = snapshot(lay_out(tmp_path, LAYOUTS[layout] | litter))
    assert objects(tmp_path) == [CAT, DOG]
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("layout", "file"),
    [
        ("COCO's own", "annotations/instances_train2017.json"),
        ("renamed XML", "xml/001.xml"),
        ("Roboflow YOLO", "data.yaml"),
        ("Roboflow YOLO", "train"),
        ("a YAML file outside the data", "cfg/data.yaml"),
    ],
)
def test_a_file_given_directly_finds_its_images(tmp_path, layout, file):
    assert objects(lay_out(tmp_path / "data", LAYOUTS[layout]) / file) == [CAT, DOG]


def test_splits_match_classes_by_name_and_keep_their_own_images(tmp_path):
    write_coco(tmp_path / "train")
    other = coco_document()
    other["categories"] = [
        {"id": "1", "name": "cat"},
        {"id": 10**20, "name": "dog"},
        {"id": 0, "name": "pets"},
    ]
    for annotation, category in zip(other["annotations"], (1, 10**20), strict=True):
        annotation["category_id"] = category
    write_coco(tmp_path / "test", document=other)
    corpus = read_corpus(tmp_path)
    assert objects(tmp_path, "test") == [CAT, DOG]
    assert (corpus.classes, corpus.unused_classes) == (["cat", "dog"], ["pets"])
    (tmp_path / "test" / "a.jpg").rename(tmp_path / "test" / "b.jpg")
    with pytest.raises(DatasetError, match=r"'a\.jpg' is missing"):
        read_corpus(tmp_path)


def test_image_sets_and_marks(tmp_path):
    write_voc(tmp_path, [(stem, *SCENE[0][1:]) for stem in "abcd"])
    for name, ids in {"train": "a", "val": "b", "trainval": "a\nb", "test": "c"}.items():
        put(tmp_path / "ImageSets" / "Main" / f"{name}.txt", ids)
    part = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part><difficult>1</difficult>"
    put(tmp_path / "Annotations" / "c.xml", voc_xml([CAT], inside=part))
    corpus = read_corpus(tmp_path)
    assert {k: [s.image.stem for s in v] for k, v in corpus.splits.items()} == {
        "train": ["a"],
        "validation": ["b"],
        "test": ["c"],
    }
    assert [(box.name, box.difficult) for box in corpus.splits["test"][0].boxes] == [("cat", True)]


def test_an_image_that_is_trained_on_is_not_also_held_out(tmp_path):
    files = LAYOUTS["Roboflow YOLO"] | {
        "data.yaml": f"train: train/images\nval: train/images\n{NAMES}"
    }
    assert list(read_corpus(lay_out(tmp_path, files)).splits) == ["train"]


@pytest.mark.parametrize("encoding", ["utf-16", "gb2312", "shift_jis"])
def test_the_encoding_that_xml_declares(tmp_path, encoding):
    text = f'<?xml version="1.0" encoding="{encoding}"?>{voc_xml([("猫", *CAT[1:])])}'
    assert (
        objects(lay_out(tmp_path, {"a.jpg": IMAGE, "a.xml": text.encode(encoding)}))[0][0] == "猫"
    )


def test_unquoted_yaml_names_stay_text(tmp_path):
    files = {"a.jpg": IMAGE, "a.txt": YOLO, "data.yaml": "names: [no, 010]"}
    assert read_corpus(lay_out(tmp_path, files)).classes == ["no", "010"]


@pytest.mark.parametrize("write", WRITERS)
def test_images_without_objects_are_kept(tmp_path, write):
    assert len(read_corpus(write(tmp_path, [*SCENE, ("b", (50, 50), [])])).splits["train"]) == 2


@pytest.mark.parametrize("form", ["coco", "yolo"])
def test_a_confined_read_follows_no_path_outside(tmp_path, form):
    lay_out(tmp_path / "secret", {"images/a.jpg": IMAGE, "labels/a.txt": YOLO})
    labels = {
        "coco": {"x.json": coco_document(prefix=f"{tmp_path}/secret/images/")},
        "yolo": {"data.yaml": f"train: ../secret/images\n{NAMES}"},
    }
    folder = lay_out(tmp_path / "upload", labels[form])
    assert objects(folder) == [CAT, DOG]
    with pytest.raises(DatasetError):
        read_corpus(folder, confined=True)
