"""The walk-through's commands, as they are written, on shapes and a small base."""

import json
import re
import shlex

import pytest
import uvicorn

import hf_iod
from hf_iod.cli import main
from hf_iod.data.shapes import write_shapes
from hf_iod.options import DEFAULT_BASE
from tests.support.hub_server import Repo
from tests.support.tools import ROOT


@pytest.mark.slow
def test_the_whole_loop(base_of, second_look, hub, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(uvicorn.Server, "run", lambda server, _: served.append(server))
    monkeypatch.setitem(hub.repos, DEFAULT_BASE, Repo(private=False))
    hub.host(DEFAULT_BASE, base_of("detr"))
    for seed, (name, count) in enumerate({"first": 10, "check": 30, "photos": 30}.items()):
        data = write_shapes(
            tmp_path / name, {"train": count}, ["disc"], (96, 96), most=1, seed=seed
        )
        labels = data / "train" / "_annotations.coco.json"
        labels.write_text(labels.read_text().replace("disc", "raccoon"))
    truth, served = json.loads(labels.read_text()), []
    labels.unlink()
    blocks = re.findall(r"```sh\n(.*?)```", (ROOT / "docs/walkthrough.md").read_text(), re.DOTALL)
    for line in "".join(blocks).replace("--port 8000", "--port 0").splitlines():
        words = shlex.split(line)[1:]
        assert main(words) in ((0, 1) if words[0] == "compare" else (0,)), line
        if words[0] == "select":  # a person corrects the boxes
            chosen = {path.name for path in tmp_path.glob("review/images/train/*")}
            images = [each for each in truth["images"] if each["file_name"] in chosen]
            ids = {each["id"] for each in images}
            boxes = [each for each in truth["annotations"] if each["image_id"] in ids]
            corrected = json.dumps(truth | {"images": images, "annotations": boxes})
            (tmp_path / "review/annotations/instances_train.json").write_text(corrected)
    info = hf_iod.info("model")
    assert info["changes"]["task-2"] == "updated raccoon"
    assert (list(info["thresholds"]), len(served)) == (["raccoon"], 1)
