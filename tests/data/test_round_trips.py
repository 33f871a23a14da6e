import datasets
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import hf_iod
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import partition
from tests.support.datasets import CAT, DOG, WRITERS, objects, picture, write_coco, write_voc

NAMES = ["007", "no", "true", "1e3", "null", "猫", "a b", "<b>x</b>|y", "it's: #1", "Ünï"]


@st.composite
def scenes(draw):
    def scene(index):
        width, height = draw(st.integers(8, 60)), draw(st.integers(8, 60))
        boxes = set()
        for _ in range(draw(st.integers(int(index == 0), 4))):
            x, y = draw(st.integers(0, width - 2)), draw(st.integers(0, height - 2))
            size = draw(st.integers(2, width - x)), draw(st.integers(2, height - y))
            boxes.add((draw(st.sampled_from(NAMES)), x, y, *size))
        return f"image {index}.v2", (width, height), sorted(boxes)

    return [scene(index) for index in range(draw(st.integers(1, 4)))]


@given(scenes())
def test_every_format_reads_back_the_same(tmp_path_factory, written):
    for write in WRITERS:
        folder = write(tmp_path_factory.mktemp("round"), written)
        assert [s.size_wh for s in read_corpus(folder).splits["train"]] == [s[1] for s in written]
        assert objects(folder) == [box for _, _, boxes in written for box in boxes]


def test_read_dataset_has_the_documented_rows(tmp_path):
    write_coco(tmp_path / "train")
    write_coco(tmp_path / "valid")
    data = hf_iod.read_dataset(tmp_path)
    assert isinstance(data, datasets.DatasetDict)
    assert list(data) == ["train", "validation"]
    row = data["validation"][0]
    assert row["image"].size == (200, 100)
    assert row["objects"]["category"] == ["cat", "dog"]
    assert row["objects"]["bbox"] == [list(CAT[1:]), list(DOG[1:])]


def test_a_dataset_reads_from_memory_from_disk_and_from_parquet(tmp_path):
    data = hf_iod.read_dataset(write_voc(tmp_path / "voc"))
    data.save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved")["train"].to_parquet(
        tmp_path / "repo" / "train.parquet"
    )
    for source in (data, data["train"], tmp_path / "saved", tmp_path / "repo"):
        assert objects(source) == [CAT, DOG]


def test_a_hub_id_goes_to_the_datasets_library(tmp_path, monkeypatch):
    data = hf_iod.read_dataset(write_voc(tmp_path))
    monkeypatch.setattr(datasets, "load_dataset", {"me/pets": data}.__getitem__)
    assert objects("me/pets") == [CAT, DOG]
    with pytest.raises(hf_iod.DatasetError, match="me/other"):
        objects("me/other")


def test_class_labels_and_corner_boxes(tmp_path):
    image = str(picture(tmp_path / "a.jpg"))
    corners = [[100, 40 + i, 160, 90] for i in range(4)]
    item = {
        "category": datasets.ClassLabel(names=["zebra", "dog"]),
        "bbox": [datasets.Value("int32")],
    }
    features = datasets.Features({"image": datasets.Image(), "objects": [item]})
    row = {"image": image, "objects": [{"category": 1, "bbox": box} for box in corners]}
    data = datasets.Dataset.from_list([row], features)
    with pytest.raises(hf_iod.DatasetError, match="--box-format xyxy"):
        objects(data)
    assert objects(data, box_format="xyxy")[0] == DOG


def test_the_held_out_share_follows_content_not_names(shapes, tmp_path):
    def held_out(folder):
        return {s.image.read_bytes() for s in partition(read_corpus(folder), ["train"]).held_out}

    files = sorted((shapes / "train").glob("*.jpg"))
    for name, order in (("one", files), ("two", np.random.default_rng(0).permutation(files))):
        write_voc(tmp_path / name, [(str(i), (128, 128), [CAT]) for i in range(len(files))])
        for index, file in enumerate(order):
            (tmp_path / name / "JPEGImages" / f"{index}.jpg").write_bytes(file.read_bytes())
    assert held_out(tmp_path / "one") == held_out(tmp_path / "two")
    assert 3 < len(held_out(tmp_path / "one")) < 20
