"""Folders that hold more than one thing: namesakes, several exports, stray files and splits."""

import cProfile
import json

import pytest

from hf_iod import DatasetError, read_dataset
from hf_iod.data import prediction_files
from hf_iod.data.reading import read_corpus
from tests.support.datasets import (
    CAT,
    DOG,
    IMAGE,
    SCENE,
    coco_document,
    labelme_document,
    lay_out,
    objects,
    refusal,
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
    assert stems_by_split(tmp_path) == {"train": ["b", "c", "a"]}
    assert objects(tmp_path) == [CAT, CAT, DOG]


OTHER_LABELS = {
    "an empty image in COCO": images("a", "b")
    | {"x.json": coco_document([("a", (200, 100), [CAT]), ("b", (200, 100), [])])}
    | {"b.xml": voc_xml([DOG])},
    "an empty YOLO file": images("a", "b")
    | {"a.txt": YOLO, "b.txt": "", "data.yaml": NAMES, "b.json": labelme_document([DOG])},
    "a fuller file": images("a") | {"a.json": coco("a"), "a.xml": voc_xml()},
    "a conversion": images("a")
    | {"a.json": labelme_document(), "x.json": coco_document(), "a.xml": voc_xml()},
    "captions": images("a", "b")
    | {"x.json": coco_document([*SCENE, ("b", (200, 100), [])]), "b.txt": "An empty room"},
    "DOTA's originals": images("images/a")
    | {"labels/a.txt": yolo_text(), "data.yaml": NAMES, "old/a.txt": "1 1 9 1 9 9 1 9 cat 0"}
    | {"gt/gt.txt": "1,1,20,10,40,30,1,1,1"},
}


@pytest.mark.parametrize("case", OTHER_LABELS)
def test_each_object_is_read_once_whatever_its_format(tmp_path, case):
    assert sorted(objects(lay_out(tmp_path, OTHER_LABELS[case]))) == [CAT, DOG]


@pytest.mark.parametrize(
    "other",
    [
        {"b.xml": voc_xml([DOG])},
        {"a.xml": voc_xml([DOG])[:-9]},
        {"ann/a.jpg.json": {"objects": [{"points": {"exterior": [[1, 2], [3, 4]]}}]}},
        {"via.json": {"1": {"filename": "a.jpg", "regions": [{}]}}},
    ],
)
def test_objects_in_another_file_are_never_background(tmp_path, other):
    lay_out(tmp_path, yolo("b", "c") | images("images/a") | {"data.yaml": NAMES} | other)
    assert next(iter(other)) in refusal(tmp_path)
    assert len(read_corpus(tmp_path, skip_bad=True).splits["train"]) == 2


def test_labels_that_cannot_be_named_are_not_passed_over(tmp_path):
    lay_out(tmp_path, images("a", "b") | {"a.xml": voc_xml(), "b.txt": YOLO})
    assert "b.txt: YOLO labels, but no class names" in refusal(tmp_path)


def test_an_image_whose_label_file_may_be_misnamed_is_no_background(tmp_path):
    lay_out(tmp_path, yolo("a") | images("images/b") | {"labels/b 2.txt": YOLO, "data.yaml": NAMES})
    assert [s.image.stem for s in read_corpus(tmp_path, skip_bad=True).splits["train"]] == ["a"]


def test_two_uploads_do_not_share_one_image(tmp_path):
    labels = {f"labels/{digit * 8}-b.txt": YOLO for digit in "12"}
    lay_out(tmp_path, yolo("a") | images("images/b") | labels | {"data.yaml": NAMES})
    assert "more than one label file" in refusal(tmp_path)
    assert objects(tmp_path, skip_bad=True) == [CAT]


NAMESAKES = {
    "beside": ("{}/a.jpg", "{}/a.xml", voc_xml()),
    "in batches": ("{}/JPEGImages/a.jpg", "{}/Annotations/a.xml", voc_xml()),
    "mirrored": ("img/{}/a.jpg", "xml/{}/a.xml", voc_xml()),
    "YOLO": ("{}/pics/a.jpg", "{}/txt/a.txt", YOLO),
}


@pytest.mark.parametrize("case", NAMESAKES)
def test_folders_that_share_a_file_name_are_read_in_linear_time(tmp_path, case):
    image, label, content = NAMESAKES[case]

    def calls(count):
        files = {image.format(f"v{i}"): IMAGE for i in range(count)}
        files |= {label.format(f"v{i}"): content for i in range(count)}
        folder = lay_out(tmp_path / str(count), files | {"classes.txt": "cat"})
        with cProfile.Profile() as profile:
            assert len(read_corpus(folder).splits["train"]) == count
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(80) < 4.5 * calls(20)


def test_a_path_finds_its_own_among_many_namesakes(tmp_path):
    scenes = [(f"v{i}/img/a", (200, 100), [("cat", i, 0, 9, 9)]) for i in range(9)]
    files = {"labels/x.json": coco_document(scenes, prefix="D:/old/")}
    lay_out(tmp_path, files | images(*(f"frames/{stem}" for stem, *_ in scenes)))
    samples = read_corpus(tmp_path).splits["train"]
    assert [(s.image.parts[-3], s.boxes[0].x) for s in samples] == [(f"v{i}", i) for i in range(9)]


def test_unedited_predictions_give_way_to_any_labels(tmp_path):
    lay_out(
        tmp_path,
        images("a")
        | {"detections-2.coco.json": prediction_files.with_checksum(coco("a", box=DOG))},
    )
    assert objects(tmp_path) == [DOG]
    edited = prediction_files.with_checksum(coco("a", box=DOG)) | coco("a")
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
    "validate/ in VOC": images("train/a", "validate/b")
    | {"train/a.xml": voc_xml(), "validate/b.xml": voc_xml()},
    "validate/, misspelt in the YAML file": yolo("train/a", "validate/b")
    | {"data.yaml": f"train: images/train\nval: images/valid\n{NAMES}"},
    "trainset/ and valset/": yolo("trainset/a", "valset/b") | {"classes.txt": "cat"},
    "other divisions beside train.txt": yolo("a", "b")
    | {"train.txt": "images/a.jpg", "val.txt": "images/b.jpg", "classes.txt": "cat"}
    | dict.fromkeys(("train1.txt", "trainval.txt"), "images/a.jpg\nimages/b.jpg"),
    "lists for another format": yolo("a", "b")
    | {"train.txt": "images/a.jpg", "val.txt": "images/b.jpg", "classes.txt": "cat"}
    | {f"images/{stem}.json": labelme_document([CAT]) for stem in "ab"},
    "a CSV column": images("a", "b")
    | {"x.csv": "filename,class,x1,y1,x2,y2,split\na.jpg,cat,1,1,9,9,TRAIN\nb.jpg,cat,1,1,9,9,val"},
    "a folder that the YAML file omits": yolo("day/a", "night/b", "rejected/c")
    | {"data.yaml": f"train: images/day\nval: images/night\n{NAMES}"},
}


@pytest.mark.parametrize("case", SPLIT)
def test_splits_are_kept_wherever_they_are_stated(tmp_path, case):
    assert stems_by_split(lay_out(tmp_path, SPLIT[case])) == {"train": ["a"], "validation": ["b"]}


UNCLEAR_SPLITS = {
    "vaild: lies beside train/": images("train/a", "vaild/b")
    | {"train/a.xml": voc_xml(), "vaild/b.xml": voc_xml()},
    "'images/valid' does not exist": yolo("train/a", "vaild/b")
    | {"data.yaml": f"train: images/train\nval: images/valid\n{NAMES}"},
    "train2.txt both list": yolo("a", "b")
    | {"train1.txt": "images/a.jpg", "train2.txt": "images/b.jpg", "classes.txt": "cat"},
    "in different splits": yolo("a", "b")
    | {"1/train.txt": "a.jpg", "1/val.txt": "b.jpg", "2/train.txt": "b.jpg", "classes.txt": "cat"},
    "Keep one file a split": images("a", "b")
    | {"train.json": coco("a"), "train1.json": coco("a", "b"), "test.json": coco("b")},
}


@pytest.mark.parametrize("words", UNCLEAR_SPLITS)
def test_unclear_splits_are_refused(tmp_path, words):
    assert words in refusal(lay_out(tmp_path, UNCLEAR_SPLITS[words]))


@pytest.mark.parametrize("link", ["latest", "pets/latest", "pets/train/more"])
def test_a_link_to_a_held_out_folder_is_not_trained_on(tmp_path, link):
    labels = {"train/a.xml": voc_xml(), "val/b.xml": voc_xml()}
    lay_out(tmp_path / "pets", images("train/a", "val/b") | labels)
    (tmp_path / link).symlink_to(tmp_path / "pets" / "val")
    assert stems_by_split(tmp_path) == {"train": ["a"], "validation": ["b"]}


def test_a_class_folder_may_be_called_train(tmp_path):
    files = {"train/a.xml": voc_xml([("train", *CAT[1:])]), "dog/b.xml": voc_xml([DOG])}
    assert len(objects(lay_out(tmp_path, files | images("train/a", "dog/b")))) == 2


@pytest.mark.parametrize("apart", [True, False])
def test_an_imagefolder_is_split_by_its_folders_alone(tmp_path, apart):
    def rows(*names):
        labels = {"bbox": [CAT[1:]], "category": ["cat"]}
        return "\n".join(json.dumps({"file_name": f"{n}.jpg", "objects": labels}) for n in names)

    files = {"metadata.jsonl": rows("train/a", "train/my test", "val/on the train")}
    if apart:
        files = {"train/metadata.jsonl": rows("a", "my test")}
        files |= {"val/metadata.jsonl": rows("on the train")}
    lay_out(tmp_path, files | images("train/a", "train/my test", "val/on the train"))
    assert stems_by_split(tmp_path) == {"train": ["a", "my test"], "validation": ["on the train"]}


def test_a_subset_of_held_out_images_can_still_be_learned(tmp_path):
    lay_out(tmp_path, images("val2017/a") | {"subset.json": coco("a")})
    assert stems_by_split(tmp_path) == {"train": ["a"]}


def test_a_parquet_file_given_directly(tmp_path):
    table = read_dataset(write_coco(tmp_path / "coco"))["train"]
    table.to_parquet(tmp_path / "pets.parquet")
    assert objects(tmp_path / "pets.parquet") == [CAT, DOG]
