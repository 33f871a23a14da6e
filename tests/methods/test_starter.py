"""The starter and its everyday rivals, views, mirroring, efforts and self-training."""

import json
import shutil
from collections import Counter

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw

import hf_iod
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Box, Corpus, Sample
from hf_iod.data.shapes import SHAPES, write_shapes
from hf_iod.hub.loading import read_manifest
from hf_iod.learning.starters import make_starter
from hf_iod.methods.append_only.training import expert_task
from hf_iod.methods.append_only.training.expert import BUFFER_VIEWS, ExpertObjective, Schedule
from hf_iod.methods.append_only.training.views import Views
from hf_iod.methods.auto import open_model
from hf_iod.starter import SHIPPED, Starter
from tests.support.tools import EXPERT, learn


def scenes(folder, names, seed=0, **images):
    return write_shapes(folder, images, names, (128, 128), seed, most=1)


@pytest.fixture(scope="module")
def starter(tmp_path_factory, base, second_look):
    """It has seen every shape but the disc."""
    home = tmp_path_factory.mktemp("starter")
    data = scenes(home / "data", [name for name in SHAPES if name != "disc"], 5, train=80)
    make_starter(home / "starter", [(read_corpus(data), 80)], 40, base=base)
    return home / "starter"


def test_the_shipped_starter_is_whole_and_small():
    shipped = Starter.load(SHIPPED)
    assert len(shipped.everyday["mean"]) == len(shipped.about.classes) > 80
    assert all(tensor.isfinite().all() for tensor in (shipped.expert | shipped.everyday).values())
    assert sum(path.stat().st_size for path in SHIPPED.glob("*.safetensors")) < 20e6


@pytest.mark.slow
def test_an_expert_learns_sooner_from_a_starter(starter, base, second_look, tmp_path):
    data, options = (
        scenes(tmp_path, ["disc"], train=6, test=12),
        EXPERT | {"second_look": second_look},
    )
    cold, warm = (
        learn(data, tmp_path / name, base, starter=start, **options)
        for name, start in (("cold", None), ("warm", starter))
    )
    assert warm["metrics"]["map50"] > max(cold["metrics"]["map50"] + 5, 90)
    assert [any("No starter" in note for note in each["notes"]) for each in (cold, warm)] == [
        True,
        False,
    ]
    with pytest.raises(hf_iod.OptionError, match="another --second-look"):
        learn(data, tmp_path / "other", base, starter=SHIPPED, **options)
    with pytest.raises(hf_iod.ModelError, match="holds no starter"):
        learn(data, tmp_path / "other", base, starter=tmp_path, **options)


def mean_best_score(folder, data):
    results = hf_iod.predict(folder, data / "test", threshold=0)
    return np.mean([result["detections"][0]["score"] for result in results])


@pytest.mark.slow
@pytest.mark.parametrize("name", ["disc", "star"], ids=["new to them", "one of them"])
def test_everyday_rivals_keep_a_lone_class_off_other_objects(
    name, starter, base, second_look, tmp_path
):
    own = scenes(tmp_path / "own", [name], train=16, test=10)
    others = scenes(tmp_path / "others", ["square", "triangle"], test=10)
    alone, rivalled = tmp_path / "alone", tmp_path / "rivalled"
    learn(own, alone, base, second_look=second_look, starter="none")
    learn(own, rivalled, base, second_look=second_look, starter=starter)
    assert mean_best_score(rivalled, own) > 0.9 * mean_best_score(alone, own)
    assert mean_best_score(rivalled, others) < 0.7 * mean_best_score(alone, others)


@given(st.integers(0, 10**6), st.integers(20, 900), st.integers(20, 900))
def test_a_windows_boxes_lie_on_its_objects(tmp_path_factory, seed, width, height):
    random = np.random.default_rng(seed)
    x, y = random.integers(0, [width // 2, height // 2]).tolist()
    w, h = random.integers([width // 8, height // 8], [width // 2, height // 2]).tolist()
    picture, path = Image.new("RGB", (width, height)), tmp_path_factory.getbasetemp() / "view.png"
    picture.paste("red", (x, y, x + w, y + h))
    picture.save(path)
    size_wh = np.multiply((width, height), 640 / max(width, height))
    sample = Sample(path, (width, height), (Box("a", x, y, w, h),))
    views = Views([sample], {"a": 3}, lambda _: size_wh, True, ["a"], seed)
    pixels, objects = views[0]
    whole = pixels.permute(1, 2, 0)
    [pixels, coarse], objects = views.window_of(
        [whole, whole[::24, ::24]], objects, whole.shape[1::-1], seed
    )
    assert torch.equal(coarse, pixels[::24, ::24])
    redness = pixels[..., 0].int() - pixels[..., 1]
    rows, columns = (redness > redness.max() / 2).nonzero().T
    found = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
    assert objects.labels.tolist() == [3]
    blur = 1.5 + 0.2 * size_wh[0] / width
    assert objects.boxes[0].tolist() == pytest.approx(torch.tensor(found).tolist(), abs=blur)


@given(st.integers(1, 3000), st.integers(1, 24), st.integers(1, 6))
def test_views_are_drawn_afresh_and_few_wait_in_the_buffer(steps, batch_size, reuse):
    schedule = Schedule(steps, batch_size, reuse)
    batches = [schedule.views_at(step) for step in range(steps)]
    assert max(Counter(view for batch in batches for view in batch).values()) <= reuse
    for step, batch in enumerate(batches):
        assert [view % batch_size for view in batch] == list(range(batch_size))
        ahead = [view - step // reuse * batch_size for view in batch]
        assert 0 <= min(ahead) <= max(ahead) < BUFFER_VIEWS + batch_size * (batch_size + reuse + 1)


def test_an_experts_features_stay_off_the_disk_and_leave_memory(
    shapes, base, second_look, tmp_path, monkeypatch
):
    sizes, forward = [], ExpertObjective.forward
    monkeypatch.setattr(
        ExpertObjective,
        "forward",
        lambda o, *args: sizes.append(len(o._buffer)) or forward(o, *args),
    )
    options = EXPERT | {"max_steps": 30, "second_look": second_look}
    learn(shapes, tmp_path / "model", base, cache_dir=tmp_path / "cache", **options)
    assert max(sizes) <= 12 < 2 * len(sizes) / 3
    assert not list((tmp_path / "cache").glob("*.safetensors"))


def test_only_a_class_that_faces_both_ways_is_mirrored(base, tmp_path):
    samples = []
    for index in range(24):
        name, picture = ("arrow", "fish")[index % 2], Image.new("RGB", (96, 96), "grey")
        tip = 20 if name == "fish" and index % 4 == 1 else 76
        ImageDraw.Draw(picture).polygon([(tip, 40 + index), (96 - tip, 20), (96 - tip, 76)], "red")
        picture.save(path := tmp_path / f"{index}.png")
        samples.append(Sample(path, (96, 96), (Box(name, 20, 20, 56, 56),)))
    corpus = Corpus("", {"train": samples}, ["arrow", "fish"])
    notes = learn(corpus, tmp_path / "model", base, holdout=0, **EXPERT)["notes"]
    assert "Not mirrored, since left and right may matter: arrow." in notes


def test_effort_buys_steps_and_the_time_is_said_first(shapes, base, tmp_path, monkeypatch, capsys):
    steps = []

    def stop(self, share, views):
        steps.append(self._stage.steps)
        raise KeyboardInterrupt

    monkeypatch.setattr(expert_task.ExpertTraining, "until", stop)
    for effort in ("quick", "normal", "max"):
        with pytest.raises(KeyboardInterrupt):
            learn(shapes, tmp_path, base, adapt="always", effort=effort)
        assert f"min at --effort {effort}" in capsys.readouterr().err
    assert steps == sorted(set(steps))


@pytest.mark.parametrize("options", [{}, EXPERT | {"max_steps": 30}], ids=["linear", "expert"])
def test_with_nothing_held_out_the_score_is_calibrations(options, base, tmp_path):
    data = scenes(tmp_path / "data", ["disc"], train=110)
    report = learn(data, tmp_path / "model", base, holdout=0, **options)
    assert "calibration held back" in report["held_out"]
    assert 5 < report["metrics"]["images"] < 30
    assert report["metrics"]["map50"] > 80


@pytest.mark.slow
@pytest.mark.parametrize("is_harmful", [False, True])
def test_self_training_is_kept_only_if_it_does_no_harm(
    is_harmful, starter, base, second_look, tmp_path, monkeypatch
):
    data = scenes(tmp_path / "data", ["disc"], train=30, test=6)
    pool = shutil.copytree(
        data / "test", tmp_path / "pool"
    )  # these are scored, so not learned from
    scenes(pool, ["disc"], 3, more=20)
    qualities = iter([50, 40 if is_harmful else 60])
    monkeypatch.setattr(expert_task, "quality_of", lambda *_: next(qualities))
    options = EXPERT | {"second_look": second_look, "starter": starter, "max_steps": 40}
    report = learn(data, tmp_path / "model", base, unlabelled=pool, **options)
    [note] = (note for note in report["notes"] if "Self-training" in note)
    assert 10 < int(note.split()[2]) <= 20
    assert ("dropped" in note) == is_harmful
    assert report["metrics"]["map50"] > 80
    assert str(pool) not in json.dumps(read_manifest(tmp_path / "model").to_config())
    monkeypatch.setattr(expert_task, "labelled_by", lambda *_: [])
    learn(data, tmp_path / "plain", base, unlabelled=pool, **options)
    weights = [open_model(tmp_path / name).history.weights for name in ("model", "plain")]
    assert (weights[0] == weights[1]) == is_harmful


def test_unlabelled_pictures_must_be_there(shapes, base, tmp_path):
    with pytest.raises(hf_iod.DatasetError, match="Found no picture"):
        learn(shapes, tmp_path / "model", base, unlabelled=tmp_path, **EXPERT)
