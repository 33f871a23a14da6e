"""Scores that can be trusted, and the report of errors."""

import json
import random
import re
import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageChops

import hf_iod
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Box, Sample
from hf_iod.data.splits import hold_out, subsample
from hf_iod.detections import Detections
from hf_iod.display.tables import scores_table
from hf_iod.metrics.error_analysis import analyse_errors
from hf_iod.metrics.scores import score_detections
from tests.support.tools import learn


def test_a_folder_of_test_images_is_scored_whole(model, shapes):
    scores = hf_iod.evaluate(model, shapes / "test")
    assert (scores["images"], sum(scores["support"].values())) == (13, 13)
    predictions = hf_iod.predict(model, shapes / "test", threshold=0)
    assert hf_iod.score(predictions, shapes / "test")["per_class"] == scores["per_class"]


def test_training_images_are_left_out_under_any_name(model, shapes, tmp_path, capsys):
    with pytest.raises(hf_iod.DatasetError, match="trained on all 49"):
        hf_iod.evaluate(model, shapes / "train")
    assert hf_iod.evaluate(model, shapes, split="train")["images"] == 49
    assert "too high" in capsys.readouterr().err
    data = shutil.copytree(shapes / "test", tmp_path / "test")
    shutil.copy(shapes / "train" / "train-0000.jpg", data / "test-0000.jpg")
    assert hf_iod.evaluate(model, data)["images"] == 12
    assert "leaving out 1" in capsys.readouterr().err


def test_a_test_split_that_copies_the_training_split_is_not_scored(shapes, base, tmp_path):
    for split in ("train", "test"):
        shutil.copytree(shapes / "test", tmp_path / "data" / split)
    assert learn(tmp_path / "data", tmp_path / "model", base)["metrics"]["map50"] is None


def test_holdout_0_trains_on_every_image(shapes, base, tmp_path):
    assert learn(shapes / "train", tmp_path, base, holdout=0)["held_out"].startswith("the training")
    assert json.loads((tmp_path / "config.json").read_text())["tasks"][0]["train_images"] == 49


def test_the_hold_out_keeps_frames_together_and_spares_a_rare_class(tmp_path):
    draw, samples = random.Random(0), []
    for scene in range(20):
        picture = Image.frombytes("RGB", (6, 6), draw.randbytes(108)).resize((200, 200))
        for frame in range(3):
            ImageChops.offset(picture, frame, 0).save(path := tmp_path / f"{scene}-{frame}.jpg")
            name = f"rare {scene}" if scene < 10 else "common"
            samples.append(Sample(path, (200, 200), (Box(name, 0, 0, 9, 9),)))
    rest, held = hold_out(samples, 0.5, "test")
    scenes = [{sample.image.name.split("-")[0] for sample in side} for side in (rest, held)]
    assert scenes[0].isdisjoint(scenes[1])
    assert {sample.boxes[0].name for sample in held} == {"common"}


def test_unedited_predictions_are_no_truth(model, shapes, tmp_path):
    predictions = hf_iod.predict(model, shapes / "test", out=tmp_path / "out")
    for data in (tmp_path / "out", tmp_path / "out" / "detections.coco.json"):
        with pytest.raises(hf_iod.DatasetError, match="nobody has edited"):
            hf_iod.evaluate(model, data)
        with pytest.raises(hf_iod.DatasetError, match="nobody has edited"):
            hf_iod.score(predictions, data)


def test_errors_by_hand():
    objects = [[Box("cat", 0, 0, 10, 10), Box("dog", 20, 0, 50, 50), Box("dog", 0, 100, 99, 99)]]
    boxes = [[0, 0, 10, 10], [20, 0, 70, 50], [200, 200, 220, 220], [0, 100, 99, 199]]
    found = [Detections.of(["cat", "cat", "cat", "dog"], [0.9, 0.7, 0.85, 0.3], boxes)]
    scores = score_detections(found, objects, ["cat", "dog", "owl"])
    assert scores["precision"] == pytest.approx({"cat": 100 / 3, "dog": 0})
    assert (scores["recall"], scores["support"]) == (
        {"cat": 100, "dog": 0},
        {"cat": 1, "dog": 2, "owl": 0},
    )
    assert "no box in these images: owl" in scores_table(scores)
    errors = analyse_errors(found, objects, ["cat", "dog"])
    assert errors.confusion == {
        ("cat", "cat"): 1,
        ("dog", "cat"): 1,
        (None, "cat"): 1,
        ("dog", None): 1,
    }
    assert errors.by_size == {("small", True): 1, ("medium", False): 1, ("large", False): 1}
    assert [gap.score for gap in errors.label_gaps] == [0.85]
    assert errors.curves["dog"].best_f1() == pytest.approx((2 / 3, 0.15))


@pytest.mark.parametrize("ap", ["voc", "coco"])
def test_ap_counts_an_images_best_100_and_recall_counts_all(ap):
    objects = [Box(name, 10 * i, 0, 9, 9) for i, name in enumerate("ab" * 100)]
    found = Detections.of("ab" * 100, [1 - i / 1000 for i in range(200)], [b.xyxy for b in objects])
    scores = score_detections([found], [objects], ["a", "b"], ap)
    assert (scores["map50"], scores["recall"]["a"]) == pytest.approx((50, 100), abs=1)


def test_the_report_is_one_page_with_the_gaps_and_names_as_text(model, shapes, tmp_path, capsys):
    data, name = shutil.copytree(shapes / "test", tmp_path / "data"), "<b>$x$"
    file = data / "_annotations.coco.json"
    labels = json.loads(file.read_text().replace("disc", name))
    file.write_text(json.dumps(labels | {"annotations": labels["annotations"][:8]}))
    hf_iod.edit(model, rename={"disc": name})
    for _ in range(2):  # its own earlier report is replaced
        hf_iod.evaluate(model, data, out=tmp_path / "out")
    page = (tmp_path / "out" / "report.html").read_text()
    assert "where there is no label" in capsys.readouterr().err
    assert name not in page and "&lt;b&gt;$x$" in page
    assert {source[:10] for source in re.findall(r'src="(.*?)"', page)} == {"data:image"}
    assert read_corpus(data).splits["train"][-1].image.name in page


@given(st.integers(0, 400), st.integers(1, 200))
def test_subsample_takes_as_many_as_it_may(count, most):
    taken = subsample(range(count), most)
    assert len(set(taken)) == len(taken) == min(count, most)
