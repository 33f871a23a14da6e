import struct
import zlib

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from hf_iod import DatasetError, read_dataset
from hf_iod.data import parsing
from hf_iod.data.checker import clean_name
from hf_iod.data.reading import read_corpus
from hf_iod.media.images import load_image
from tests.support.datasets import (
    CAT,
    DOG,
    SCENE,
    WRITERS,
    coco_document,
    objects,
    picture,
    put,
    refusal,
    voc_xml,
    write_coco,
    write_voc,
    write_yolo,
)


def scene(*boxes):
    return [("a", (200, 100), list(boxes))]


@pytest.mark.parametrize("write", WRITERS)
def test_boxes_are_repaired_and_counted(tmp_path, write):
    flat = ("cat", 5, 5, 1 if write is write_voc else 0, 20)
    write(tmp_path, scene(CAT, CAT, flat, ("dog", 170, 30, 50, 40)))
    assert objects(tmp_path) == [CAT, ("dog", 170, 30, 30, 40)]
    assert sorted(read_corpus(tmp_path).notes.values()) == [1, 1, 1]


def test_coco_polygons_and_crowds(tmp_path):
    document = coco_document()
    document["annotations"][0] |= {
        "bbox": [],
        "segmentation": [[20, 10, 30, 20, 25, 15], [60, 40, 50, 30, 55, 35]],
    }
    document["annotations"][1]["iscrowd"] = 1
    assert objects(write_coco(tmp_path, document=document)) == [CAT, DOG]
    assert read_dataset(tmp_path)["train"][0]["objects"]["iscrowd"] == [False, True]


@pytest.mark.parametrize("write", WRITERS)
def test_names_that_differ_in_spaces_or_case(tmp_path, write):
    spaced = write(tmp_path / "spaces", scene(CAT, (" cat ", *DOG[1:])))
    assert read_corpus(spaced).classes == ["cat"]
    assert "differ only in case" in refusal(write(tmp_path / "case", scene(CAT, ("Cat", *DOG[1:]))))


@pytest.mark.parametrize("write", WRITERS)
def test_all_problems_come_at_once_and_can_be_skipped(tmp_path, write):
    write(tmp_path, [(stem, *SCENE[0][1:]) for stem in ("good", "gone", "junk", "cut")])
    files = {path.stem: path for path in tmp_path.rglob("*.jpg")}
    files["gone"].unlink()
    files["junk"].write_text("<html>")
    files["cut"].write_bytes(files["cut"].read_bytes()[:-200])
    message = refusal(tmp_path)
    assert all(
        word in message for word in ("3 problems", "gone", "junk.jpg", "cut.jpg", "--skip-bad")
    )
    assert len(read_dataset(tmp_path, skip_bad=True)["train"]) == 1
    assert read_corpus(tmp_path, skip_bad=True).notes["bad files skipped"] == 3


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("7 0.5 0.5 0.1 0.1", "class 7"),
        ("-1 0.5 0.5 0.1 0.1", "class -1"),
        ("0 40 25 40 30", "not pixels"),
        ("0 0.5,0.5,0.1,0.1", "not a number"),
        ("0 nan 0.5 0.1 0.1", "not a number"),
        ("0 0.5 0.5 0.1", "4 values"),
        ("0 0.5 0.5 0.1 0.1 0.9 0.9 0.9", "8 values"),
        ("0 0.5 0.5 0.1 0.1 -0.7", "rotated box"),
        ("0 0.5 0.5 0.1 0.1 0.9 1", "may be a polygon"),
        ("0 0.6 0.6 0.7 0.7 0.6 0.8 0.9 2", "polygon's points"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, words):
    put(write_yolo(tmp_path) / "labels" / "a.txt", f"0 0.5 0.5 0.1 0.1\n\n{line}")
    assert "a.txt, line 3" in refusal(tmp_path)
    assert words in refusal(tmp_path)


@pytest.mark.parametrize(
    ("part", "change", "words"),
    [
        ("annotations", {"category_id": 9}, "category id 9"),
        ("annotations", {"image_id": 9}, "no image has the id"),
        ("annotations", {"bbox": [1, 2, 3]}, "four numbers"),
        ("images", {"width": 400}, "400 x 100"),
        ("categories", {"id": 1}, "both 'cat' and 'dog'"),
        ("categories", {"name": None}, "text or a number"),
    ],
)
def test_a_bad_coco_entry_is_named(tmp_path, part, change, words):
    document = coco_document()
    document[part][0] |= change
    assert words in refusal(write_coco(tmp_path, document=document))


def test_a_repeated_image_id_is_ambiguous(tmp_path):
    scenes = [*SCENE, ("b", (200, 100), [])]
    document = coco_document(scenes)
    document["images"][1]["id"] = 0
    assert "repeats the image id" in refusal(write_coco(tmp_path, scenes, document))


def test_fractions_where_pixels_belong(tmp_path):
    assert "fractions" in refusal(write_coco(tmp_path / "coco", scene(("cat", 0.1, 0.1, 0.5, 0.5))))
    put(
        write_voc(tmp_path / "voc") / "Annotations" / "a.xml",
        voc_xml([("cat", -0.9, -0.9, 1.5, 1.5)]),
    )
    assert "a.xml, line 2" in refusal(tmp_path / "voc")


def test_exif_turns(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(write_coco(tmp_path) / "a.jpg", (100, 200), exif=exif)
    assert objects(tmp_path) == [CAT, DOG]
    assert (
        load_image(tmp_path / "a.jpg").size
        == read_dataset(tmp_path)["train"][0]["image"].size
        == (200, 100)
    )
    picture(tmp_path / "a.jpg", (200, 100), exif=exif)
    assert "EXIF" in refusal(tmp_path)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", "png"),
        ("RGBA", "png"),
        ("CMYK", "jpg"),
        ("P", "gif"),
        ("I;16", "png"),
        ("I;16", "tif"),
    ],
)
def test_every_pixel_format_gives_the_same_grey(tmp_path, mode, suffix):
    deep = Image.fromarray(np.full((8, 8), 102 * 257, np.uint16))
    image = deep if mode == "I;16" else Image.new("RGB", (8, 8), (102,) * 3).convert(mode)
    image.save(tmp_path / f"a.{suffix}")
    assert np.asarray(load_image(tmp_path / f"a.{suffix}")) == pytest.approx(
        np.full((8, 8, 3), 102), abs=2
    )


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    content = bytearray(picture(tmp_path / "a.png").read_bytes())
    content[16:24] = struct.pack(">II", 13_000, 13_000)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(DatasetError, match="150 megapixels"):
        load_image(put(tmp_path / "a.png", bytes(content)))


def test_limits_on_size_and_nesting(tmp_path):
    with put(tmp_path / "big" / "x.json", "").open("wb") as file:
        file.truncate((parsing.MAX_JSON_MB + 1) * 2**20)
    assert "over the limit" in refusal(tmp_path / "big")
    put(tmp_path / "json" / "x.json", "[" * 100_000)
    assert "nested" in refusal(tmp_path / "json")
    put(write_yolo(tmp_path / "yaml") / "data.yaml", "names: " + "[" * 2_000)
    assert "nested" in refusal(tmp_path / "yaml")
    put(tmp_path / "xml" / "a.xml", "<annotation>" + "<a>" * 100_000)
    assert "depth" in refusal(tmp_path / "xml")


def test_entities_and_tags_never_run(tmp_path):
    secret = put(tmp_path / "secret.txt", "swordfish")
    entity = f'<!DOCTYPE a [<!ENTITY x SYSTEM "file://{secret}">]>' + voc_xml().replace(
        "cat", "&x;"
    )
    put(write_voc(tmp_path / "voc") / "Annotations" / "a.xml", entity)
    assert "entities are not allowed" in refusal(tmp_path / "voc")
    tag = f"names: [!!python/object/apply:os.mkdir ['{tmp_path}/ran'], dog]"
    put(write_yolo(tmp_path / "yolo") / "data.yaml", tag)
    assert "list of names" in refusal(tmp_path / "yolo")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("write", WRITERS)
@pytest.mark.parametrize("gap", ["\xa0", "\u3000", "  ", "\u200b ", " \u200d", "\u202e "])
def test_names_that_print_alike_are_one_class(tmp_path, write, gap):
    write(tmp_path, scene(("house cat", *CAT[1:]), (f"house{gap}cat", *DOG[1:])))
    assert read_corpus(tmp_path).classes == ["house cat"]


@given(st.text(" a\xa0\u200b\u200c\u200d\ufeffe\u0301\u0645"))
def test_a_clean_name_stays_as_it_is(name):
    assert clean_name(clean_name(name)) == clean_name(name)


def test_a_joiner_that_is_part_of_the_spelling_is_kept():
    assert clean_name("\u0645\u200c\u0631") == "\u0645\u200c\u0631"


@pytest.mark.parametrize("is_used", [True, False])
@pytest.mark.parametrize("name", ["\x1b[2Jeel", "\x9b2Jeel", "eel\x07"])
def test_no_class_name_holds_a_control_character(tmp_path, name, is_used):
    scenes = [*SCENE, ("b", (200, 100), [(name, *CAT[1:])] * is_used)]
    document = coco_document(scenes)
    document["categories"] += [{"id": 9, "name": name}]
    message = refusal(write_coco(tmp_path, scenes, document))
    assert "printable" in message
    assert name not in message
    corpus = read_corpus(tmp_path, skip_bad=True)
    assert corpus.classes + corpus.unused_classes == ["cat", "dog"]


def test_corners_are_judged_by_their_share_in_each_file(tmp_path):
    corners = [("dog", 100, 40 + i, 160, 90) for i in range(6)]
    sound = [("cat", 100 + i, 50, 20, 20) for i in range(30)]
    assert "xmin" in refusal(write_coco(tmp_path / "stray", scene(*corners, sound[0])))
    assert len(objects(write_coco(tmp_path / "both" / "train", scene(*sound, corners[0])))) == 31
    write_coco(tmp_path / "both" / "val", scene(*corners))
    assert "val/_annotations.coco.json: the boxes look like" in refusal(tmp_path / "both")


def test_what_is_not_a_dataset(tmp_path):
    assert "no such folder" in refusal(tmp_path / "absent")
    assert "found no labels" in refusal(picture(tmp_path / "a.jpg").parent)
    put(tmp_path / "a.txt", "0 0.5 0.5 0.1 0.1")
    assert "no class names" in refusal(tmp_path)
