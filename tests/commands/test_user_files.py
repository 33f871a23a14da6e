"""No command replaces a user's file, or loses its results to one bad picture."""

import json
import shutil

import pytest

import hf_iod
from hf_iod.cli import main
from hf_iod.commands import predict
from tests.support.bases import SIZE
from tests.support.datasets import picture, put, write_coco
from tests.support.tools import QUICK, learn, snapshot


@pytest.mark.parametrize(
    ("command", "name"),
    [
        ("inspect", "labels.png"),
        ("benchmark", "results.json"),
        ("benchmark", "settings.yaml"),
        ("analyze", "energy.png"),
        ("evaluate", "report.html"),
    ],
)
def test_a_users_file_is_not_replaced(trained, shapes, base, tmp_path, command, name):
    put(tmp_path / name, "mine")
    arguments = (trained(), shapes) if command in ("analyze", "evaluate") else (shapes,)
    options = {"base": base, "tasks": "all", "image_size": SIZE, **QUICK["append-only"]}
    with pytest.raises(hf_iod.OptionError, match="did not write it"):
        getattr(hf_iod, command)(
            *arguments, out=tmp_path, **options if command == "benchmark" else {}
        )
    assert snapshot(tmp_path) == {name: b"mine"}


def test_inspect_does_not_reach_a_datasets_image_by_another_path(tmp_path):
    data = write_coco(tmp_path / "data")
    (tmp_path / "link").symlink_to(data)
    before = snapshot(data)
    for out in (tmp_path / "link" / "a.jpg", data / ".." / "data" / "a.jpg"):
        with pytest.raises(hf_iod.OptionError):
            hf_iod.inspect(data, out=out)
    assert snapshot(data) == before


def test_a_long_name_or_a_very_wide_picture_loses_nothing(model, tmp_path):
    picture(tmp_path / "in" / f"{'猫' * 83}.jpg")
    picture(tmp_path / "in" / "wide.png", (70_000, 20))
    hf_iod.predict(model, tmp_path / "in", out=tmp_path / "out")
    images = json.loads((tmp_path / "out" / "detections.coco.json").read_text())["images"]
    assert sorted(image["width"] for image in images) == [200, 70_000]
    assert len(list((tmp_path / "out").glob("*.jpg"))) == 2


def test_a_stray_task_folder_is_refused_before_training(shapes, base, tmp_path, capsys):
    learn(shapes, tmp_path, base, classes="disc")
    put(tmp_path / "task-2" / "notes.txt", "mine")
    capsys.readouterr()
    with pytest.raises(hf_iod.ModelError, match="move it away"):
        learn(shapes, tmp_path, base)
    assert "Learning" not in capsys.readouterr().err


def test_a_moved_base_names_the_remedy(shapes, base_of, tmp_path):
    learn(shapes, tmp_path / "model", shutil.copytree(base_of("detr"), tmp_path / "base"))
    (tmp_path / "base").rename(tmp_path / "moved")
    with pytest.raises(hf_iod.ModelError, match="new path"):
        hf_iod.predict(tmp_path / "model", shapes / "test")


def test_no_escape_character_or_progress_bar_reaches_a_log(model, tmp_path, capsys):
    picture(tmp_path / "in" / "\x1b[2J.jpg")
    put(tmp_path / "in" / "\x1b[31m.heic", b"\0\0\0\x18ftypheic")
    assert main(["predict", str(model), str(tmp_path / "in")]) == 2
    printed = "".join(capsys.readouterr())
    assert "\\x1b[2J" in printed and "HEIC" in printed
    assert not {"\x1b", "\r"} & set(printed)


def test_running_out_of_memory_gets_a_message(model, shapes, monkeypatch, capsys):
    def exhausted(*_, **__):
        raise MemoryError

    monkeypatch.setattr(predict, "load", exhausted)
    assert main(["predict", str(model), str(shapes / "test")]) == 2
    assert "out of memory" in capsys.readouterr().err
