import json
import os
import shutil
import socket
import subprocess
import threading
from concurrent.futures import Future
from contextlib import closing
from pathlib import Path

import httpx
import pytest

import hf_iod
from hf_iod.data.records import Box
from hf_iod.data.shapes import write_shapes
from hf_iod.webapp import teaching, views
from hf_iod.webapp import visitors as visitors_module
from hf_iod.webapp.examples import Examples
from hf_iod.webapp.pictures import results
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import Photo, Visitors
from tests.support.tools import COMMAND


def zipped(data):
    return Path(shutil.make_archive(data, "zip", data))


def without_boxes(data):
    for path in data.rglob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"annotations": []}))


def as_imagefolder(data):
    next(data.rglob("*.json")).unlink()
    row = {"file_name": "train-0000.jpg", "objects": {"bbox": [[1, 1, 9, 9]], "category": [0]}}
    (data / "train" / "metadata.jsonl").write_text(json.dumps(row))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (without_boxes, "labels have no box"),
        (lambda data: (data / "train").rename(data / "test"), "in a folder called train"),
        (as_imagefolder, "^train/metadata.jsonl: .* not read from an upload"),
    ],
)
def test_an_archive_that_cannot_be_learned_says_why(served, visitors, tmp_path, change, reason):
    change(data := write_shapes(tmp_path / "data", {"train": 2}, ["cog"]))
    with pytest.raises(hf_iod.DatasetError, match=reason):
        teaching.teach_archive(served, visitors.find_or_add(None), zipped(data), quick=True)


def test_boxes_of_a_known_class_improve_it(served, visitors, folder):
    visitor = visitors.find_or_add(None)
    first, second = (folder / "data" / "train" / f"train-000{n}.jpg" for n in (0, 4))
    drawn = Photo(first, first, (128, 128), [Box("", 0.17, 0.08, 0.74, 0.73)])
    visitor.photos = [drawn, Photo(second, second, (128, 128))]
    with pytest.raises(hf_iod.DatasetError, match="Name the class"):
        teaching.drawn_task(served, visitor, " ", True)
    teach = teaching.drawn_task(served, visitor, "disc", True)
    visitor.photos[1].boxes = drawn.boxes  # while the task waits
    visitor.photos.append(Photo(first, second, (128, 128)))
    report = teach()
    assert [photo.taught_as for photo in visitor.photos] == ["disc", "", ""]
    assert (report["revision"], report["updated"], visitor.trial) == ("task-3", True, second)


def test_with_no_model_it_serves_and_extends_the_bases_classes(
    base, visitors, folder, tmp_path, monkeypatch
):
    monkeypatch.setattr(teaching, "QUICK_ARCHIVE_STEPS", 1)
    served, visitor = Served(None, base), visitors.find_or_add(None)
    image = folder / "data" / "train" / "train-0000.jpg"
    assert "hexagon" in results({"base": served.model("base")}, image, 0.05, False)[1]
    data = write_shapes(tmp_path / "data", {"train": 2}, ["disc"], (128, 128))
    teaching.teach_archive(served, visitor, zipped(data), quick=True)
    assert hf_iod.info(visitor.folder)["classes"] == ["hexagon", "cog", "disc"]


def test_tasks_wait_their_turn_and_idle_visitors_expire(monkeypatch):
    monkeypatch.setattr(visitors_module, "MAX_QUEUE", 2)
    with closing(Visitors()) as visitors:
        first, second, third = (visitors.find_or_add("../made-up") for _ in range(3))
        visitors.start(first, (release := threading.Event()).wait)
        visitors.start(second, dict)
        try:
            for visitor, reason in ((first, "still learning"), (third, "Too many")):
                with pytest.raises(hf_iod.TrainingError, match=reason):
                    visitors.start(visitor, dict)
            second.job.cancel()
            monkeypatch.setattr(visitors_module, "KEPT_SECONDS", 0)
            assert [visitors.find(v.token) for v in (first, second, third)] == [first, None, None]
            assert [v.home.exists() for v in (first, second, third)] == [True, False, False]
        finally:
            release.set()
    assert (second.reports, first.home.exists()) == ([], False)


def test_examples_come_from_the_models_repo_or_are_generated(hub, trained):
    hf_iod.push(trained(), "me/with-examples")
    generated = Examples("me/with-examples", ["disc"])
    assert Path(generated.dataset).name == "square-and-triangle.zip"
    assert len(generated.pictures) == 4
    hub.repos["me/with-examples"].commit({"examples/a.png": b"a", "examples/b.zip": b"b"})
    own = Examples("me/with-examples", ["disc"])
    assert [Path(path).read_bytes() for path in (*own.pictures, own.dataset)] == [b"a", b"b"]


def test_the_only_visitor_waits_for_nobody_and_is_advised_no_option(monkeypatch):
    with closing(Visitors()) as visitors:
        monkeypatch.setattr(visitors._worker, "submit", lambda *_: Future())
        first, second = visitors.find_or_add(None), visitors.find_or_add(None)
        for visitor in (first, second):
            visitors.start(visitor, dict)
        assert ["waiting" in each.job.stage for each in (first, second)] == [False, True]
    notes = ["An expert is trained. --adapt never is quicker. See `hf-iod edit`."]
    report = {"metrics": {"per_class": {}}, "updated": False, "classes": [], "revision": ""}
    assert "<li>An expert is trained.</li>" in views.task_report(report | {"notes": notes})


@pytest.mark.slow
def test_sigterm_deletes_every_visitors_files(trained, shapes, tmp_path):
    env = os.environ | {"TMPDIR": str(tmp_path), "PYTHONUNBUFFERED": "1"}
    env.pop("GRADIO_TEMP_DIR", None)
    photo = (shapes / "train" / "train-0000.jpg").read_bytes()
    with subprocess.Popen(
        [COMMAND, "demo", trained()], env=env, stdout=subprocess.PIPE, text=True
    ) as demo:
        try:
            address = next(line for line in demo.stdout if "Running on" in line).split()[-1]
            assert httpx.post(
                f"{address}/gradio_api/upload", files={"files": ("mine.jpg", photo)}
            ).is_success
            assert list(tmp_path.rglob("mine.jpg"))
        finally:
            demo.terminate()
            demo.communicate(timeout=60)
    assert not list(tmp_path.rglob("*.jpg"))


def test_a_port_in_use():
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(hf_iod.OptionError, match="--port"):
            hf_iod.demo(port=port)
