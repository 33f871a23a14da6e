"""What labelling tools write beside plain boxes, and copies across splits."""

import pytest
from PIL import Image

import hf_iod
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Box, Sample
from hf_iod.data.splits import hold_out
from tests.support.datasets import (
    CAT,
    DOG,
    IMAGE,
    coco_document,
    labelme_document,
    lay_out,
    objects,
    put,
    refusal,
    write_coco,
)
from tests.support.media import scene
from tests.support.tools import learn


def cvat(shapes):
    return (
        f'<annotations><image name="a.jpg" width="200" height="100">{shapes}</image></annotations>'
    )


@pytest.mark.parametrize(
    "shapes",
    [
        '<mask label="dog" rle="0, 3000" left="100" top="40" width="60" height="50"/>',
        '<ellipse label="dog" cx="130" cy="65" rx="25" ry="30" rotation="90"/>',
        '<polygon label="dog" points="100,40;120,90;100,90" group_id="4"/>'
        '<mask label="dog" left="150" top="50" width="10" height="10" group_id="4"/>',
    ],
)
def test_cvats_outlines_become_their_bounds(tmp_path, shapes):
    assert objects(lay_out(tmp_path, {"a.jpg": IMAGE, "annotations.xml": cvat(shapes)})) == [DOG]


@pytest.mark.parametrize(
    ("marks", "difficult", "crowd"),
    [
        ({"ignore": 1}, True, False),
        ({"attributes": {"difficult": "True"}}, True, False),
        ({"iscrowd": 1, "segmentation": {"counts": []}}, False, True),
        (
            {"iscrowd": 1, "segmentation": {"counts": []}, "attributes": {"occluded": False}},
            False,
            False,
        ),
    ],
)
def test_cocos_marks(tmp_path, marks, difficult, crowd):
    (document := coco_document())["annotations"][0] |= marks
    box = read_corpus(write_coco(tmp_path, document=document)).splits["train"][0].boxes[0]
    assert (box.difficult, box.crowd) == (difficult, crowd)


def test_labelmes_ignored_region_is_no_class(tmp_path):
    document = labelme_document([CAT, ("__ignore__", 1, 1, 9, 9)])
    assert objects(lay_out(tmp_path, {"a.jpg": IMAGE, "a.json": document})) == [CAT]


@pytest.mark.parametrize(
    ("data", "places", "is_clear"),
    [
        ({"l": "a.jpg", "r": "b.jpg"}, [{"to_name": "r"}, {"to_name": "l"}], True),
        ({"all": ["a.jpg", "b.jpg"]}, [{"item_index": 1}, {"item_index": 0}], True),
        ({"l": "a.jpg", "r": "b.jpg"}, [{"to_name": "one"}, {"to_name": "two"}], False),
    ],
)
def test_several_pictures_in_a_label_studio_task(tmp_path, data, places, is_clear):
    size = {"original_width": 200, "original_height": 100, "type": "rectanglelabels"}
    results = [
        size
        | place
        | {"value": {"x": 0, "y": 0, "width": 9, "height": 9, "rectanglelabels": [name]}}
        for name, place in zip(("dog", "cat"), places, strict=True)
    ]
    export = [{"id": 1, "data": data, "annotations": [{"result": results}]}]
    lay_out(tmp_path, {"a.jpg": IMAGE, "b.jpg": IMAGE, "export.json": export})
    if is_clear:
        samples = read_corpus(tmp_path).splits["train"]
        assert {s.image.stem: [b.name for b in s.boxes] for s in samples} == {
            "a": ["cat"],
            "b": ["dog"],
        }
    else:
        assert "task 1: it has several images" in refusal(tmp_path)


def test_a_table_that_lacks_a_corner_says_which(tmp_path):
    table = "filename,class,xmin,ymin,xmax\na.jpg,cat,1,1,9\n"
    assert "'ymax'" in refusal(lay_out(tmp_path, {"a.jpg": IMAGE, "boxes.csv": table}))


@pytest.mark.parametrize(
    ("label", "box", "words"),
    [("LABEL_0", (20, 10, 60, 40), "LABEL_0"), ("cat", (0.1, 0.1, 0.3, 0.4), "fractions")],
)
def test_score_refuses_what_could_only_give_zero(tmp_path, label, box, words):
    corners = dict(zip(("xmin", "ymin", "xmax", "ymax"), box, strict=True))
    found = [{"image": "a.jpg", "detections": [{"label": label, "score": 1, "box": corners}]}]
    with pytest.raises(hf_iod.DatasetError, match=words):
        hf_iod.score(found, write_coco(tmp_path))


def test_a_resized_copy_is_not_scored_but_a_fixed_cameras_next_picture_is(base, tmp_path):
    def write(split, images):
        scenes = [
            (f"{split}{i}", im.size, [("cat", *(v * im.width / 200 for v in CAT[1:]))])
            for i, im in enumerate(images)
        ]
        put(tmp_path / "data" / split / "labels.json", coco_document(scenes))
        for (stem, _, _), image in zip(scenes, images, strict=True):
            image.save(tmp_path / "data" / split / f"{stem}.jpg", quality=80)

    (later := scene(1)).paste((255, 0, 255), (90, 50, 102, 62))
    write("train", list(map(scene, range(6))))
    write("valid", [scene(0).resize((140, 70)), later, scene(9)])
    report = hf_iod.inspect(tmp_path / "data", out=tmp_path / "labels.png")
    assert report["duplicates"] == {"validation": [str(tmp_path / "data/valid/valid0.jpg")]}
    assert (report["picture_sides"], report["object_sides"]) == (
        [140, 200, 200],
        {"cat": [24, 35, 35]},
    )
    learned = learn(tmp_path / "data", tmp_path / "model", base, adapt="always", max_steps=1)
    assert (
        learned["metrics"]["images"]
        == hf_iod.evaluate(tmp_path / "model", tmp_path / "data")["images"]
        == 2
    )


@pytest.mark.parametrize("turn", [*Image.Transpose, "named alike"])
def test_twins_stay_on_one_side_of_a_holdout(tmp_path, turn):
    samples = []
    for seed in range(12):
        twin = scene(100 + seed) if turn == "named alike" else scene(seed).transpose(turn)
        for number, image in enumerate((scene(seed), twin)):
            mark = ".rf." if turn == "named alike" else "."
            image.save(path := tmp_path / f"{seed}{mark}{number}.jpg")
            samples.append(Sample(path, image.size, (Box(*CAT),)))
    rest, held = (
        {s.image.name.partition(".")[0] for s in part} for part in hold_out(samples, 0.4, "a")
    )
    assert held
    assert rest.isdisjoint(held)
