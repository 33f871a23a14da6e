import json
import shutil

import pytest

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.methods import METHODS
from tests.support.datasets import CAT, picture, write_coco
from tests.support.tools import FIRST, SECOND, learn, snapshot


def test_a_task_is_whatever_is_new(shapes, base, tmp_path, capsys):
    learn(shapes, tmp_path, base, classes="square, disc")
    report = hf_iod.learn(shapes, tmp_path, adapt="never", second_look="none")
    assert (report["revision"], report["classes"]) == ("task-2", SECOND)
    assert "Skipping disc, square: already known" in capsys.readouterr().err
    assert list(report["metrics"]["per_class"]) == FIRST + SECOND
    assert hf_iod.evaluate(tmp_path, shapes)["per_class"] == pytest.approx(
        report["metrics"]["per_class"], abs=0.5
    )
    assert list(hf_iod.evaluate(tmp_path, shapes, revision="task-1")["per_class"]) == FIRST


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "nothing new.*--update"),
        ({"classes": "sqare"}, "Did you mean 'square'"),
        ({"clases": "disc"}, "Did you mean '--classes'"),
        ({"adapt": "allways"}, "Did you mean 'always'"),
        ({"method": "dual-path"}, "contradicts the saved model"),
        ({"image_size": 320, "update": "disc"}, "--image-size 96"),
        ({"base": "other/base"}, "contradicts"),
        ({"rank": 4}, "an option of dual-path"),
        ({"update": "sqare"}, "Did you mean 'square'"),
        ({"replay": "none"}, "an option of dual-path"),
        ({"revision": "task-1"}, "--from"),
        ({"train_split": "valid"}, "no split 'valid'"),
        ({"report_to": "nowhere"}, "not installed"),
    ],
)
def test_a_mistake_gets_a_message_and_changes_nothing(shapes, model, options, words):
    before = snapshot(model)
    with pytest.raises(hf_iod.HfIodError, match=words):
        hf_iod.learn(shapes, model, **options)
    assert snapshot(model) == before


def test_from_does_not_replace_a_folders_tasks(shapes, model, trained):
    with pytest.raises(hf_iod.OptionError, match="already has task-2"):
        hf_iod.learn(shapes, model, from_=trained(), revision="task-1")


def test_a_name_in_another_case_is_not_a_new_class(model, tmp_path):
    data = write_coco(tmp_path / "data", [("a", (200, 100), [("Disc", *CAT[1:])])])
    with pytest.raises(hf_iod.DatasetError, match="only in case"):
        hf_iod.learn(data, model)


@pytest.mark.parametrize("method", METHODS)
def test_one_box_no_box_and_the_reserved_name(base, tmp_path, capsys, method):
    data = write_shapes(
        tmp_path / "data", {"train": 2, "test": 3}, ["disc", "star", "square"], (128, 128), most=1
    )
    labels = data / "train" / "_annotations.coco.json"
    labels.write_text(labels.read_text().replace("star", "unknown"))
    report = learn(data, tmp_path / "model", base, method)
    assert report["classes"] == ["disc"]
    messages = capsys.readouterr().err
    assert "unknown: a reserved name" in messages
    assert "square, star: no training box" in messages


def test_with_no_held_out_split_learn_and_evaluate_hold_out_the_same(
    shapes, base, tmp_path, capsys
):
    data = shutil.copytree(shapes / "train", tmp_path / "data")
    picture(data / "train-0000.jpg").write_text("broken")
    with pytest.raises(hf_iod.DatasetError, match="train-0000"):
        learn(data, tmp_path / "model", base)
    report = learn(data, tmp_path / "model", base, skip_bad=True)
    assert "bad files skipped: 1" in capsys.readouterr().err
    assert "hash" in report["held_out"]
    scores = hf_iod.evaluate(tmp_path / "model", data, skip_bad=True)
    assert scores["per_class"] == pytest.approx(report["metrics"]["per_class"], abs=0.5)
    assert scores["images"] == report["metrics"]["images"] < 20


def test_a_split_that_was_trained_on_is_not_scored(shapes, base, tmp_path, capsys):
    data = shutil.copytree(shapes, tmp_path / "data")
    write_shapes(data, {"valid": 4}, size_wh=(128, 128), seed=5)
    learn(data, tmp_path / "model", base, train_split="train,val")
    hf_iod.evaluate(tmp_path / "model", data)
    assert "Scoring on 13 images, and leaving out 53" in capsys.readouterr().err


def test_no_image_that_an_earlier_task_trained_on_is_held_out(base, tmp_path, capsys):
    data = write_shapes(tmp_path / "data", {"train": 20, "valid": 20}, size_wh=(128, 128), most=1)
    learn(data, tmp_path / "model", base, classes="disc")
    report = learn(data, tmp_path / "model", base, train_split="train,val")
    assert "held-out images are not scored" in capsys.readouterr().err
    assert (
        0 < hf_iod.evaluate(tmp_path / "model", data)["images"] == report["metrics"]["images"] < 10
    )
    learn(data, tmp_path / "other", base, train_split="val")
    hf_iod.evaluate(tmp_path / "other", data)
    assert "Scoring on 20 images, and leaving out 20" in capsys.readouterr().err


def test_an_edited_dataset_is_still_recognised(shapes, base, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    write_shapes(data, {"valid": 4}, size_wh=(128, 128), seed=5)
    learn(data, tmp_path / "model", base, classes="disc", train_split="train,val")
    (data / "train" / "train-0000.jpg").unlink()
    report = learn(data, tmp_path / "model", base, skip_bad=True)
    assert report["metrics"]["images"] == 13


def test_a_folder_that_cannot_be_made_is_refused_before_training(shapes, base, tmp_path, capsys):
    (tmp_path / "file").touch()
    with pytest.raises(hf_iod.ModelError, match="Cannot save"):
        learn(shapes, tmp_path / "file" / "model", base)
    assert "Learning" not in capsys.readouterr().err


def test_a_card_keeps_its_edits_and_is_refreshed(shapes, base, tmp_path):
    card = tmp_path / "README.md"
    for name in ("disc", "star"):
        learn(shapes, tmp_path, base, classes=name)
    unmarked = [line for line in card.read_text().split("\n") if not line.startswith("<!--")]
    assert "\n".join(unmarked).split() == (tmp_path / "task-2" / "README.md").read_text().split()
    card.write_text("My own words")
    learn(shapes, tmp_path, base)
    assert all(part in card.read_text() for part in ("My own words", "Revision `task-3`"))


def test_naming_unknowns_teaches_a_class(base, tmp_path):
    def shapes_of(name, classes, images):
        return write_shapes(tmp_path / name, images, classes, (128, 128), len(name), most=1)

    model, out = tmp_path / "model", tmp_path / "out"
    learn(shapes_of("known", ["disc", "square", "triangle"], {"train": 60, "test": 3}), model, base)
    strangers = shapes_of("strangers", ["star"], {"train": 40, "test": 10})
    hf_iod.predict(model, strangers / "train", unknown=True, threshold=0.3, out=out)
    coco = json.loads((out / "detections.coco.json").read_text())
    assert coco["categories"][-1]["name"] == "unknown"
    coco["categories"][-1]["name"] = "star"
    (out / "detections.coco.json").write_text(json.dumps(coco))

    assert hf_iod.read_dataset(out)["train"][0]["image"].filename.startswith(
        str(strangers)
    )  # not a drawing
    assert learn(out, model, base)["classes"] == ["star"]
    assert hf_iod.evaluate(model, strangers)["per_class"]["star"] > 50
