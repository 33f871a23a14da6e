"""Models saved by earlier releases must open whole. Never rewrite tests/released: add to it."""

import json
import shutil

import pytest
import safetensors.torch
import torch
from PIL import Image
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import hf_iod
from hf_iod.data.shapes import write_shapes
from hf_iod.hub.manifest import FORMAT_VERSION
from hf_iod.hub.migration import migrate
from hf_iod.methods import METHODS
from tests.support.tools import EXPERT, QUICK, ROOT

pytestmark = pytest.mark.slow

RELEASED = ROOT / "tests" / "released"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
@pytest.mark.parametrize("method", METHODS)
def test_a_released_model_gives_its_outputs_and_goes_on_learning(
    version, method, monkeypatch, tmp_path
):
    monkeypatch.chdir(RELEASED / f"format-{version}")  # their bases are pinned by relative paths
    expected = safetensors.torch.load_file("outputs.safetensors")
    revisions = hf_iod.info(method)["revisions"]
    for revision in revisions:
        model = AutoModelForObjectDetection.from_pretrained(method, revision=revision)
        output, keys = model(expected["pixels"]), ["logits", "pred_boxes"]
        keys += ["score_weights"] * (version > 1)
        found = torch.cat([output[key] for key in keys], -1)
        saved = torch.cat([expected[f"{method} {revision} {k}"] for k in keys], -1)
        # Rounding may reorder an expert's weak proposals, so each is compared with its nearest.
        distances = torch.cdist(saved.double(), found.double(), p=torch.inf).amin(2)
        assert found.shape == saved.shape
        assert distances[:, :24].max() < 0.01
        assert (distances < 0.01).float().mean() > 0.95
    data = write_shapes(
        tmp_path / "data", {"train": 8, "test": 2}, ["disc", "star"], (96, 96), most=1
    )
    assert (
        hf_iod.learn(data, tmp_path / "model", from_=method, **QUICK[method] | {"rank": None})[
            "revision"
        ]
        == f"task-{len(revisions) + 1}"
    )


def test_version_5_keeps_its_student_its_thresholds_and_its_scenes(monkeypatch):
    monkeypatch.chdir(RELEASED / "format-5")
    expected = safetensors.torch.load_file("outputs.safetensors")
    logits = AutoModelForObjectDetection.from_pretrained("student")(expected["pixels"]).logits
    torch.testing.assert_close(
        logits.amax(1), expected["student task-1 logits"].amax(1), atol=0.01, rtol=0
    )
    assert hf_iod.info("append-only")["thresholds"] == {"disc": 0.4}
    assert hf_iod.predict("append-only", Image.new("RGB", (96, 96)))[0]["unfamiliar"] is True


@pytest.mark.parametrize("name", [*METHODS, "append-only-unknowns"])
@pytest.mark.parametrize("revision", ["task-1", "task-2"])
def test_a_version_1_model_gives_its_detections_and_flags_unknowns(name, revision, monkeypatch):
    monkeypatch.chdir(RELEASED / "format-1")
    expected = safetensors.torch.load_file("detections.safetensors")
    model = AutoModelForObjectDetection.from_pretrained(name, revision=revision)
    processor = AutoImageProcessor.from_pretrained(name)
    assert not processor.input_format.as_displayed
    outputs = model(processor.input_format.normalize(expected["images"]), unknown=True)
    for image, found in enumerate(processor.post_process_object_detection(outputs, 0.02)):
        rows = torch.cat([found["labels"][:, None], found["scores"][:, None], found["boxes"]], 1)
        torch.testing.assert_close(rows, expected[f"{name} {revision} {image}"], atol=2e-3, rtol=0)
    flagged = processor.post_process_object_detection(outputs, 0.01, unknown=True)
    assert any(-1 in found["labels"] for found in flagged)


def test_a_version_2_model_goes_on_at_its_own_token_stride(monkeypatch, tmp_path):
    monkeypatch.chdir(RELEASED / "format-2")
    data = write_shapes(tmp_path / "data", {"train": 8, "test": 2}, ["star"], (96, 96), most=1)
    settings = EXPERT | {"from_": "append-only", "second_look": "../format-1/second-look"}
    hf_iod.learn(data, tmp_path / "model", **settings)
    model = AutoModelForObjectDetection.from_pretrained(tmp_path / "model")
    assert {head.token_stride for head in model.heads.values()} == {8}  # its base's middle map


def test_a_version_1_model_takes_an_expert_and_edits_and_keeps_its_files(monkeypatch, tmp_path):
    monkeypatch.chdir(RELEASED / "format-1")
    folder = shutil.copytree("append-only-unknowns", tmp_path / "model")
    data = write_shapes(
        tmp_path / "data", {"train": 8, "test": 2}, ["disc", "star"], (96, 96), most=1
    )
    pixels = safetensors.torch.load_file("outputs.safetensors")["pixels"]
    before = AutoModelForObjectDetection.from_pretrained(folder)
    with pytest.raises(hf_iod.OptionError, match="format version 1"):
        hf_iod.learn(data, folder, update="disc")
    hf_iod.learn(data, folder, second_look="second-look", **EXPERT)
    hf_iod.edit(folder, rename="disc=circle")
    after = AutoModelForObjectDetection.from_pretrained(folder)
    assert list(after.config.id2label.values()) == ["circle", "square", "star"]
    assert torch.equal(after(pixels, unknown=True).logits[:, :24, :2], before(pixels).logits)
    assert after.history.weights.items() > before.history.weights.items()
    assert after.history.manifest.starts_with(before.history.manifest)  # so its Hub tags hold


@pytest.mark.parametrize("name", ["gated", "updated", "merged", "tiled"])
def test_a_version_3_model_shows_its_detections_also_after_further_tasks(
    name, monkeypatch, tmp_path
):
    monkeypatch.chdir(RELEASED / "format-3")
    expected = safetensors.torch.load_file("detections.safetensors")

    def assert_shows(folder, revision, saved):
        detector = hf_iod.load(folder, revision=revision, threshold=0.1)
        for index, image in enumerate(expected["images"].numpy()):
            rows = [
                [detector.classes.index(e["label"]), e["score"], *e["box"].values()]
                for e in detector(image)
            ]
            found, theirs = torch.tensor(rows).reshape(-1, 6), expected[f"{name} {saved} {index}"]
            torch.testing.assert_close(found[:, :2], theirs[:, :2], atol=1e-3, rtol=0)
            torch.testing.assert_close(found, theirs, atol=0.05, rtol=0)

    folder, revisions = shutil.copytree(name, tmp_path / "model"), hf_iod.info(name)["revisions"]
    data = write_shapes(tmp_path / "data", {"train": 12}, ["disc", "triangle"], (96, 96), most=1)
    settings = {"second_look": "../format-1/second-look", "holdout": 0}
    hf_iod.learn(data, folder, adapt="never", **settings)
    hf_iod.edit(folder, drop="triangle")
    for revision in revisions:
        assert_shows(name, revision, revision)
        assert_shows(folder, revision, revision)
    assert_shows(folder, None, revisions[-1])
    hf_iod.learn(data, folder, update=hf_iod.info(name)["classes"][-1], max_steps=2, **settings)
    hf_iod.learn(data, folder, update="disc", **settings)
    hf_iod.learn(
        data,
        tmp_path / "other",
        base="../format-1/base",
        classes="triangle",
        **QUICK["append-only"],
        image_size=96,
    )
    hf_iod.merge(tmp_path / "other", name)
    hf_iod.edit(tmp_path / "other", drop="triangle")
    assert_shows(tmp_path / "other", None, revisions[-1])
    assert hf_iod.info(folder)["framings"]["disc"]["tile"] == (96 if name == "tiled" else None)


def test_a_version_3_update_of_a_tiled_class_stays_tiled():
    config = json.loads((RELEASED / "format-3" / "updated" / "config.json").read_text())
    config["tasks"][0]["tiled"] = True
    assert [framing.tile for framing in migrate(config).framings] == [96]
