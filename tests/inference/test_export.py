"""The ONNX export against `predict`."""

import json
import shutil
import sys
from itertools import permutations
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

import hf_iod
from hf_iod.detections import Detections
from tests.support.tools import ROOT, learn, run

pytestmark = pytest.mark.slow
RUNTIMES = ["onnxruntime", "openvino", "opencv"]
SIZES = [(128, 128), (200, 77), (77, 200), (128, 85), (33, 500), (500, 430), (1, 1)]


@pytest.mark.parametrize(
    "model",
    ["format-4/append-only", "format-3/append-only", "format-1/append-only"],
)
def test_an_export_runs_alone_and_gives_predicts_detections(model, shapes, tmp_path, monkeypatch):
    """The first two have the base's classes, a linear head, an expert and an update."""
    folder = ROOT / "tests" / "released" / model
    monkeypatch.chdir(folder.parent)
    assert_export_agrees(folder, shapes, tmp_path)


@pytest.mark.parametrize("kind", ["experts", "student"])
def test_a_file_of_fixed_size_runs_in_three_runtimes(kind, request, shapes, tmp_path):
    folder, options = request.getfixturevalue(kind), {"input_size": "150x110"}
    assert_export_agrees(folder, shapes, tmp_path, [(150, 110)] * 2, RUNTIMES, **options)
    graph = onnx.load(tmp_path / "model.onnx").graph
    assert not {node.op_type for node in graph.node} & {
        "NonZero",
        "NonMaxSuppression",
        "If",
        "Loop",
    }
    assert not any(a.name == "antialias" and a.i for node in graph.node for a in node.attribute)


def test_a_file_obeys_stored_thresholds_and_is_smaller_in_int8(student, shapes, tmp_path):
    folder = shutil.copytree(student, tmp_path / "model")
    hf_iod.edit(folder, threshold="disc=0.02,square=1")
    [file] = hf_iod.export(folder, tmp_path / "model.onnx", precision="int8")
    assert Path(file).stat().st_size < 0.45 * hf_iod.info(folder)["bytes"]
    paths = sorted(shapes.glob("test/*.jpg"))
    process = run(
        sys.executable, ROOT / "tests/support/onnx_runner.py", file, "onnxruntime", *paths
    )
    found = [(d["label"], d["score"]) for r in json.loads(process.stdout) for d in r["detections"]]
    assert all(score > {"disc": 0.02, "square": 1}.get(label, 0.5) for label, score in found)
    assert any(label == "disc" and score < 0.5 for label, score in found)


def assert_export_agrees(folder, shapes, tmp_path, sizes=SIZES, runtimes=RUNTIMES[:1], **options):
    paths = [tmp_path / f"{index}.png" for index in range(len(sizes))]
    for source, size, path in zip(sorted(shapes.glob("test/*.jpg")), sizes, paths, strict=False):
        Image.open(source).resize(size).save(path)
    [file] = hf_iod.export(folder, tmp_path / "model.onnx", **options)
    assert str(ROOT).encode() not in (tmp_path / "model.onnx").read_bytes()
    expected = hf_iod.predict(folder, paths, threshold=0, tile="off", precision="float32")
    for runtime in runtimes:
        process = run(sys.executable, ROOT / "tests/support/onnx_runner.py", file, runtime, *paths)
        assert not process.stderr or runtime == "opencv"
        assert_same_detections(sizes, expected, json.loads(process.stdout))


def assert_same_detections(sizes, expected, exported):
    for size, *results in zip(sizes, expected, exported, strict=True):
        for ours, theirs in permutations(Detections.from_json(r["detections"]) for r in results):
            ours = ours.best(max(3, (ours.scores > 0.1).sum()))  # all that is not suppressed
            same = (ours.labels[:, None] == theirs.labels) & (
                abs(ours.scores[:, None] - theirs.scores) < 0.03
            )
            distances = np.abs(ours.boxes_xyxy[:, None] - theirs.boxes_xyxy).max(2)
            assert (same & (distances < 1 + 0.02 * max(size))).any(1).all(), size


def test_deformable_attention_exports_for_any_shape(base_of, shapes, tmp_path):
    learn(shapes, tmp_path / "model", base_of("two-stage"), "dual-path")
    assert_export_agrees(tmp_path / "model", shapes, tmp_path)


def test_the_command_writes_adapters_only_of_a_model_that_has_them(trained, tmp_path):
    with pytest.raises(hf_iod.OptionError, match="no LoRA"):
        hf_iod.export(trained(), tmp_path / "out", format="peft")
    assert not (tmp_path / "out").exists()
    written = hf_iod.export(trained("dual-path"), tmp_path / "out", format="peft")
    assert str(tmp_path / "out/task-1/default/adapter_config.json") in written


def test_an_export_replaces_no_file_of_the_users(trained, tmp_path):
    (path := tmp_path / "model.onnx").write_text("mine")
    for options in ({}, {"format": "peft"}):
        with pytest.raises(hf_iod.OptionError, match="onnx"):
            hf_iod.export(trained(), path, **options)
    assert path.read_text() == "mine"
