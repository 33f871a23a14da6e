import shutil

import pytest
import torch
from transformers import AutoModelForObjectDetection, pipeline

import hf_iod
from hf_iod.console import PROGRESS_LISTENER
from hf_iod.data.reading import read_corpus
from hf_iod.hub.loading import read_history
from tests.support.media import scene
from tests.support.tools import FIRST, SECOND

pytestmark = pytest.mark.slow


def test_a_student_learns_from_pictures_alone_and_records_its_teacher(student, trained, shapes):
    info, teacher = hf_iod.info(student), hf_iod.info(trained())
    assert info["classes"] == FIRST + SECOND
    assert info["teacher"] == {"revision": "task-2", "fingerprint": teacher["fingerprint"]}
    scores = hf_iod.evaluate(student, shapes)
    assert scores["images"] == 13
    assert scores["map50"] > 25
    assert hf_iod.predict(student, scene())[0]["unfamiliar"] is True


def test_it_opens_like_any_model_and_learns_no_more(student, shapes, tmp_path):
    photo = str(shapes / "test" / "test-0000.jpg")
    expected = hf_iod.load(student, precision="float32")(photo, threshold=0.05)[0]
    piped = pipeline("object-detection", model=str(student))(photo, threshold=0.05)[0]
    assert (piped["label"], piped["score"]) == (
        expected["label"],
        pytest.approx(expected["score"], abs=1e-3),
    )
    AutoModelForObjectDetection.from_pretrained(student).save_pretrained(copy := tmp_path / "copy")
    hf_iod.edit(copy, drop="disc")
    assert "disc" not in {each["label"] for each in hf_iod.load(copy)(photo, threshold=0)}
    with pytest.raises(hf_iod.OptionError, match="Teach its teacher"):
        hf_iod.learn(shapes, copy)


def test_labels_are_used_a_rare_class_is_named_and_a_run_resumes(
    trained, shapes, student_options, tmp_path, hub
):
    def interrupt(count, title):
        if "student" in title and count[0] == 3:
            raise KeyboardInterrupt

    teacher = shutil.copytree(trained(), tmp_path / "teacher")
    hf_iod.edit(teacher, rename="disc=circle")
    hub.host("small/timm", student_options["backbone"])
    corpus = read_corpus(shapes)
    corpus.splits["train"] = [s for s in corpus.splits["train"] if s.boxes[0].name != "star"]
    options = {"backbone": "small/timm", "max_steps": 5, "checkpoint_every": 2}
    result = hf_iod.distill(teacher, corpus, out=tmp_path / "whole", **options)
    assert ("star" in result["rare_classes"], "circle" in result["rare_classes"]) == (True, False)
    assert result["metrics"]["images"] == 13
    listening = PROGRESS_LISTENER.set(interrupt)
    with pytest.raises(KeyboardInterrupt):
        hf_iod.distill(teacher, corpus, out=tmp_path / "resumed", **options)
    PROGRESS_LISTENER.reset(listening)
    hf_iod.distill(teacher, corpus, out=tmp_path / "resumed", resume=True, **options)
    whole, resumed = (read_history(tmp_path / name).tensors() for name in ("whole", "resumed"))
    assert all(torch.equal(whole[name], resumed[name]) for name in whole)
    assert hf_iod.push(tmp_path / "whole", "me/student") == ["task-1"]
    assert hf_iod.load("me/student").classes[0] == "circle"
    with pytest.raises(hf_iod.OptionError, match="holds a model"):
        hf_iod.distill(teacher, corpus, out=teacher, **options)
