"""Thresholds, `compare`, `select`, and pictures that are unfamiliar."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from transformers import pipeline

import hf_iod
from hf_iod.cli import main
from hf_iod.data.reading import read_corpus
from hf_iod.data.shapes import write_shapes
from hf_iod.detections import Detections
from hf_iod.learning.selection import picks
from tests.support.media import scene, write_clip
from tests.support.tools import FIRST, QUICK, ROOT, SECOND, learn


def static(seed=0):
    """Coloured noise."""
    return Image.fromarray(255 * np.random.default_rng(seed).integers(0, 2, (24, 24, 3), np.uint8))


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fresh")
    return write_shapes(folder, {"train": 60}, size_wh=(128, 128), most=1, seed=7)


@pytest.mark.parametrize(
    ("target", "key"), [("min_precision", "precision"), ("min_recall", "recall")]
)
def test_calibrate_meets_its_target_and_evaluate_agrees(model, fresh, target, key):
    result = hf_iod.calibrate(model, fresh, **{target: 0.7})
    scores = hf_iod.evaluate(model, fresh)
    assert result["revision"] == "task-3"
    assert hf_iod.info(model)["thresholds"] == result["thresholds"] != {}
    for name in result["thresholds"]:
        assert scores[key][name] == pytest.approx(result["classes"][name][key])
        assert scores[key][name] >= 70


def test_calibrate_uses_no_training_image_and_says_when_it_cannot_tell(model, shapes, capsys):
    with pytest.raises(hf_iod.DatasetError, match="trained on all"):
        hf_iod.calibrate(model, shapes, split="train")
    assert main(["calibrate", str(model), str(shapes)]) == 0
    assert "too few objects to tell" in capsys.readouterr().out


def test_every_interface_obeys_thresholds_until_one_is_given(model, shapes):
    photo, plain = shapes / "test" / "test-0000.jpg", hf_iod.load(model)
    every = plain(photo, threshold=0)
    best, faint = every[0]["label"], next(d for d in every if d["label"] != every[0]["label"])
    low = faint["score"] - 1e-4
    hf_iod.edit(model, threshold=f"{best}=1,{faint['label']}={low}")
    wanted = [
        d["label"]
        for d in every
        if d["score"] > {best: 1, faint["label"]: low}.get(d["label"], 0.5)
    ]
    assert faint["label"] in wanted
    for detect in (hf_iod.load(model), pipeline("object-detection", model=str(model))):
        assert [each["label"] for each in detect(str(photo))] == wanted
        assert detect(str(photo), threshold=0.1)[0]["label"] == best


def test_a_threshold_follows_a_rename_and_a_merge_and_lapses_with_an_update(
    model, fresh, base, tmp_path, capsys
):
    hf_iod.edit(model, threshold={"disc": 0.7, "star": 0.3})
    hf_iod.edit(model, rename="star=asterisk")
    learn(fresh, other := tmp_path / "other", base, classes="square")
    hf_iod.merge(other, model, classes="asterisk")
    assert hf_iod.info(other)["thresholds"] == {"asterisk": 0.3}
    assert hf_iod.predict(other, static())[0]["unfamiliar"] is True
    hf_iod.learn(fresh, model, update="disc", **QUICK["append-only"])
    assert hf_iod.info(model)["thresholds"] == {"asterisk": 0.3}
    assert "thresholds of disc" in capsys.readouterr().err
    for wrong in ("disc=2", "disc", "dusk=0.5"):
        with pytest.raises(hf_iod.OptionError):
            hf_iod.edit(model, threshold=wrong)


def test_compare_fails_only_for_a_class_that_is_lost(model, fresh, tmp_path, capsys):
    hf_iod.edit(model, rename="disc=<b>circle")
    same = hf_iod.compare(model, fresh)
    assert {name: each["verdict"] for name, each in same["classes"].items()} == dict.fromkeys(
        ["<b>circle", "square", *SECOND], "same"
    )
    assert (
        hf_iod.compare(model, fresh, revisions="task-1,task-3")["classes"]["star"]["verdict"]
        == "new"
    )
    hf_iod.edit(model, drop="<b>circle")
    capsys.readouterr()
    assert main(["compare", str(model), str(fresh), "--json", "--out", str(tmp_path)]) == 1
    result = json.loads(capsys.readouterr().out)
    low, high = (lost := result["classes"]["<b>circle"]["ap50"])["interval"]
    assert (result["dropped"], lost["after"]) == (["<b>circle"], 0)
    assert low <= lost["change"] <= high < 0
    page = (tmp_path / "comparison.html").read_text()
    assert "Objects lost: 0" not in page
    assert "<b>circle" not in page
    assert main(["compare", str(model), str(fresh), "--max-drop", "100"]) == 0


def test_compare_scores_no_image_that_either_revision_trained_on(model, fresh):
    hf_iod.learn(fresh, model, update="disc", holdout=0.3, **QUICK["append-only"])
    held_out = hf_iod.evaluate(model, fresh)["images"]
    hf_iod.edit(model, revert="task-2")
    assert hf_iod.compare(model, fresh)["images"] == held_out < 60


def test_select_picks_no_copy_and_writes_a_dataset_to_correct(trained, shapes, fresh, tmp_path):
    (pool := tmp_path / "pool").mkdir()
    new, old = sorted(fresh.glob("train/*.jpg"))[:6], sorted(shapes.glob("train/*.jpg"))[:3]
    for kind, paths in (("new", new), ("old", old)):
        for index, path in enumerate(paths):
            shutil.copy(path, pool / f"{kind}{index}.jpg")
            Image.open(path).resize((160, 160)).save(pool / f"{kind}{index}-again.png")
    write_clip(clip := tmp_path / "clip.mp4", [scene()] * 20)
    chosen = hf_iod.select(trained(), pool, clip, count=20, out=tmp_path / "out", labels="coco")
    stems = sorted(each["image"].rpartition("/")[2][:4] for each in chosen)
    assert stems == ["clip", *(f"new{index}" for index in range(6))]
    assert all(each["reason"] for each in chosen)
    assert len(read_corpus(tmp_path / "out").splits["train"]) == 7
    assert Image.open(tmp_path / "out" / "selected.detections.jpg").width > 1000


@pytest.mark.parametrize("kind", ["append-only", "dual-path", "experts"])
def test_another_scene_is_unfamiliar_and_its_own_is_not(kind, request, trained, fresh):
    folder = request.getfixturevalue(kind) if kind == "experts" else trained(kind)
    others = [*map(static, range(9)), np.zeros((90, 90, 3), np.uint8)]
    flags = [each["unfamiliar"] for each in hf_iod.predict(folder, others, fresh)]
    assert sum(flags[:10]) >= 9
    assert sum(flags[10:]) <= 6


@pytest.mark.parametrize("seed", range(5))
def test_each_kind_of_scene_is_picked_before_an_oddity(seed):
    rng, blank = np.random.default_rng(seed), Detections.of([], [], [])
    kinds = rng.permutation([0] * 20 + [1] * 10 + [2] * 5 + [3])
    points = np.diag([1, 1, 1, 3])[kinds] + rng.normal(0, 0.03, (len(kinds), 4))
    found = [replace(blank, descriptor=point) for point in points]
    order = [index for index, _ in picks(found, lambda _: np.zeros(len(kinds), bool))]
    assert kinds[order[:4]].tolist() == [0, 1, 2, 3]
    assert sorted(order) == list(range(len(kinds)))


def test_an_older_model_cannot_tell_and_still_selects(shapes, tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT / "tests/released/format-4")
    assert hf_iod.predict("append-only", scene())[0]["unfamiliar"] is None
    assert len(hf_iod.select("append-only", shapes / "test", count=3, out=tmp_path / "out")) == 3


def test_evaluate_names_its_ap_and_counts_whole_pictures(trained, fresh, tmp_path, capsys):
    scores = hf_iod.evaluate(trained(), fresh, ap="coco", out=tmp_path, threshold=1)
    assert "--out DIR" not in capsys.readouterr().err
    assert f"COCO AP {scores['map']:.1f}" in (tmp_path / "report.html").read_text()
    disc = scores["pictures"]["per_class"][FIRST[0]]
    assert (disc["missed"], disc["flagged"]) == (scores["support"]["disc"], 0)
    assert disc["count_bias"] == pytest.approx(-disc["missed"] / 60)
    assert scores["errors"]["missed"]["count"] == 60
