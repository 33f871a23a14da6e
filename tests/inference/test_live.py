"""Streams, watched folders, tracks and tables."""

import csv
import json
import signal
import subprocess
import threading
import time
from contextlib import closing
from itertools import islice

import av
import numpy as np
import pytest
from PIL import Image

import hf_iod
from hf_iod.detections import Detections
from hf_iod.inference.tracking import Tracker
from hf_iod.media import live, watching
from tests.support.media import send_mjpeg, server, write_clip
from tests.support.tools import COMMAND


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(live, "FIRST_WAIT", 0.01)
    monkeypatch.setattr(watching, "POLL_SECONDS", 0.02)


def test_a_stream_skips_to_its_newest_frame_and_reconnects(detector, paths):
    connections = []

    def camera(handler):
        connections.append(1)
        send_mjpeg(handler, [Image.open(paths[0])] * 40 * (len(connections) < 50), 0.005)

    with server(camera) as url:
        with closing(hf_iod.predict(detector, f"{url}/video", jsonl=True)) as results:
            indices = [time.sleep(0.3) or each["frame"] for each in islice(results, 4)]
        assert "--jsonl" in hf_iod.predict(detector, f"{url}/video")[0]["error"]
    assert np.diff(indices).min() > 1
    assert indices[-1] > 40


def test_a_camera_that_is_not_there_is_an_error(detector):
    [result] = hf_iod.predict(detector, "camera:987")
    assert result["error"].startswith("camera:987: unreadable video")


@pytest.mark.slow
def test_ctrl_c_leaves_valid_files(trained, paths, tmp_path):
    signal.signal(
        signal.SIGINT, signal.default_int_handler
    )  # a background job's children ignore it
    with server(lambda h: send_mjpeg(h, [Image.open(paths[0])] * 2000, 0.02)) as url:
        options = "--jsonl", "--track", "--out", tmp_path, "--csv", tmp_path / "counts.csv"
        command = COMMAND, "predict", trained(), f"{url}/cam.mjpg", *options
        with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            lines = list(islice(process.stdout, 5))
            process.send_signal(signal.SIGINT)
            rest, said = process.communicate(timeout=60)
    results = list(map(json.loads, lines + rest.splitlines()))
    assert (process.returncode, b"Distinct objects" in said) == (130, True)
    with av.open(str(tmp_path / "cam.detections.mp4")) as video:
        frames = len(list(video.decode(video=0)))
    images = json.loads((tmp_path / "detections.coco.json").read_text())["images"]
    rows = (tmp_path / "counts.csv").read_text().splitlines()[1:]
    assert all(0 <= count - len(results) <= 1 for count in (frames, len(images), len(rows)))


def test_a_watched_file_is_read_when_it_is_whole_and_once(detector, paths, tmp_path):
    (folder := tmp_path / "in").mkdir()
    content, table = paths[1].read_bytes(), tmp_path / "counts.csv"
    (folder / "a.jpg").write_bytes(paths[0].read_bytes())
    (folder / "b.jpg").write_bytes(content[:700])
    with closing(hf_iod.predict(detector, folder, watch=True, csv=table, out=folder)) as results:
        assert next(results)["image"].endswith("a.jpg")
        threading.Timer(0.3, (folder / "b.jpg").write_bytes, [content]).start()
        assert next(results)["detections"] == detector(paths[1])
    (folder / "c.jpg").write_bytes(paths[2].read_bytes())
    with closing(hf_iod.predict(detector, folder, watch=True, csv=table, out=folder)) as results:
        assert next(results)["image"].endswith("c.jpg")
    assert [row["image"][-5:] for row in rows_of(table)] == ["a.jpg", "b.jpg", "c.jpg"]
    assert len(list(folder.glob("*.coco.json"))) == 2


def rows_of(path):
    return list(csv.DictReader(path.read_text(encoding="utf-8-sig").splitlines()))


def test_a_table_counts_by_class_and_keeps_names_text(model, paths, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    hf_iod.edit(model, rename={"disc": "=cmd|' /C calc'!A0"})
    (tmp_path / "@a.jpg").write_bytes(paths[0].read_bytes())
    found, _ = hf_iod.predict(model, "@a.jpg", "-none.jpg", csv="t.csv", threshold=0.05)
    good, bad = rows_of(tmp_path / "t.csv")
    assert not any(
        cell.startswith(tuple("=+-@")) for cell in [*good, *good.values(), *bad.values()]
    )
    assert sum(int(good[key]) for key in good if "count" in key) == len(found["detections"]) > 0
    assert (bad["star count"], bool(bad["error"])) == ("", True)
    (tmp_path / "t.csv").write_text("mine")
    with pytest.raises(hf_iod.OptionError, match="did not write"):
        hf_iod.predict(model, "@a.jpg", csv="t.csv")


def test_tracks_last_through_a_gap_and_a_flicker_is_not_counted():
    tracker, ids = Tracker(10), []
    for step in range(12):
        objects = [("fish", [5 * step, 0, 5 * step + 30, 30])] * (step not in (5, 6))
        objects += [("shark" if step != 3 else "fish", [200, 90 - 4 * step, 260, 150 - 4 * step])]
        objects += [("fish", [400, 400, 420, 420])] * (step == 8)
        labels, boxes = zip(*objects[:: (-1) ** step], strict=True)
        found = tracker.follow(Detections.of(labels, [0.3] * len(labels), boxes))
        ids += zip(found.boxes_xyxy[:, 0] // 200, found.tracks.tolist(), strict=True)
    assert len(set(ids)) == len({id_ for _, id_ in ids}) == 3
    assert min(id_ for _, id_ in ids) >= 0
    assert tracker.counts == {"fish": 1, "shark": 1}
    assert tracker.follow(Detections.of([], [], [])).to_json() == []


def test_a_still_object_in_a_video_is_one_object(detector, paths, tmp_path):
    write_clip(tmp_path / "a.mp4", [Image.open(paths[0])] * 4)
    results = hf_iod.predict(detector, tmp_path / "a.mp4", track=True)
    assert len({each["detections"][0]["track"] for each in results}) == 1
    assert sum(results[-1]["distinct"].values()) == len(results[-1]["detections"])
