"""Folders that hold more than one thing: namesakes, several exports, stray files and splits."""

import pytest

from hf_iod import DatasetError, read_dataset
from hf_iod.data import guesses
from hf_iod.data.reading import read_corpus
from tests.support.datasets import (
    CAT,
    DOG,
    IMAGE,
    coco_document,
    lay_out,
    objects,
    voc_xml,
    write_coco,
    yolo_text,
)

YOLO, NAMES = yolo_text([CAT]), "names: [cat, dog]"


def coco(*stems, box=CAT):
    return coco_document([(stem, (200, 100), [box]) for stem in stems])


def images(*stems):
    return {f"{stem}.jpg": IMAGE for stem in stems}


def yolo(*stems):
    return {f"labels/{stem}.txt": YOLO for stem in stems} | images(*(f"images/{s}" for s in stems))


def stems_by_split(folder):
    return {k: [s.image.stem for s in v] for k, v in read_corpus(folder).splits.items()}


# In each, a file that labels a dog has lost its image, and another picture has the same stem.
LOST = {
    "a folder a class": images("cat/a", "dog/b")
    | {"cat/a.xml": voc_xml([CAT]), "dog/a.xml": voc_xml([DOG])},
    "mirrored folders": images("img/cat/a", "img/dog/b")
    | {"xml/cat/a.xml": voc_xml([CAT]), "xml/dog/a.xml": voc_xml([DOG])},
    "batches": images("one/img/a", "two/img/b")
    | {"one/x.json": coco("a"), "two/x.json": coco("a", box=DOG)},
    "stale filename": images("a") | {"a.xml": voc_xml([CAT]), "b.xml": voc_xml([DOG])},
    "a mask": images("JPEGImages/b")
    | {
        "SegmentationClass/a.png": IMAGE,
        "Annotations/a.xml": voc_xml([DOG]),
        "Annotations/b.xml": voc_xml([CAT]),
    },
}


@pytest.mark.parametrize("case", LOST)
def test_no_other_picture_stands_in_for_a_missing_one(tmp_path, case):
    with pytest.raises(DatasetError, match="is missing"):
        read_corpus(lay_out(tmp_path, LOST[case]))
    assert objects(tmp_path, skip_bad=True) == [CAT]


def test_a_class_folder_may_be_called_mask(tmp_path):
    assert objects(lay_out(tmp_path, {"mask/b.png": IMAGE, "mask/b.xml": voc_xml([CAT])})) == [CAT]


def test_each_yolo_export_keeps_its_own_names(tmp_path):
    for folder, names in (
        ("one", {"data.yaml": "names: [cat]"}),
        ("two", {"data.yaml": "names: [dog]"}),
        ("three", {"classes.txt": "eel"}),
    ):
        lay_out(tmp_path / folder, yolo("a") | names)
    assert sorted(box[0] for box in objects(tmp_path)) == ["cat", "dog", "eel"]
    with pytest.raises(DatasetError, match="its class names could be those in"):
        read_corpus(lay_out(tmp_path / "four", yolo("a")).parent)


def test_two_yaml_files_that_disagree(tmp_path):
    lay_out(tmp_path, yolo("a") | {"new.yaml": "names: [dog]", "old.yaml": NAMES})
    with pytest.raises(DatasetError, match="declare different names"):
        read_corpus(tmp_path)
    assert objects(tmp_path / "old.yaml") == [CAT]


@pytest.mark.parametrize("stray", [{"a.xml": voc_xml([DOG])}, {"a.json": coco("a", box=DOG)}])
def test_a_stray_file_neither_replaces_the_dataset_nor_makes_background(tmp_path, stray):
    lay_out(tmp_path, yolo("b", "c") | images("images/a") | {"data.yaml": NAMES} | stray)
    assert stems_by_split(tmp_path) == {"train": ["b", "c"]}
    assert read_corpus(tmp_path).notes["images labelled only in another format, left out"] == 1


def test_unedited_predictions_give_way_to_any_labels(tmp_path):
    lay_out(tmp_path, images("a") | {"detections-2.coco.json": guesses.sealed(coco("a", box=DOG))})
    assert objects(tmp_path) == [DOG]
    edited = guesses.sealed(coco("a", box=DOG)) | coco("a")
    assert objects(lay_out(tmp_path, {"detections.coco.json": edited})) == [CAT]


SPLIT = {
    "VOC, by the images' folders": images("img/train/a", "img/val/b")
    | {f"xml/{stem}.xml": voc_xml() for stem in "ab"},
    "COCO, by the images' folders": images("train/a", "val/b")
    | {"x.json": coco("train/a", "val/b")},
    "YOLO, by the labels' folders": images("images/a", "images/b")
    | {"labels/train/a.txt": YOLO, "labels/val/b.txt": YOLO, "data.yaml": NAMES},
    "the whole beside its parts": images("a", "b")
    | {"all.json": coco("a", "b"), "train.json": coco("a"), "val.json": coco("b")},
    "ImageSets with no Main": images("a", "b")
    | {f"{stem}.xml": voc_xml() for stem in "ab"}
    | {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"},
    "an image in no list": yolo("a", "b", "c")
    | {"train.txt": "images/a.jpg", "val.txt": "images/b.jpg", "classes.txt": "cat"},
    "a folder that the YAML file omits": yolo("day/a", "night/b", "rejected/c")
    | {"data.yaml": f"train: images/day\nval: images/night\n{NAMES}"},
}


@pytest.mark.parametrize("case", SPLIT)
def test_splits_are_kept_wherever_they_are_stated(tmp_path, case):
    assert stems_by_split(lay_out(tmp_path, SPLIT[case])) == {"train": ["a"], "validation": ["b"]}


def test_a_subset_of_held_out_images_can_still_be_learned(tmp_path):
    lay_out(tmp_path, images("val2017/a") | {"subset.json": coco("a")})
    assert stems_by_split(tmp_path) == {"train": ["a"]}


def test_a_parquet_file_given_directly(tmp_path):
    table = read_dataset(write_coco(tmp_path / "coco"))["train"]
    table.to_parquet(tmp_path / "pets.parquet")
    assert objects(tmp_path / "pets.parquet") == [CAT, DOG]
