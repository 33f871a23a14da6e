"""A revision changes a class's detections only if it names it, or another takes the object."""

import json
import random
import shutil

import numpy as np
import pytest
from PIL import Image
from transformers import pipeline

import hf_iod
from hf_iod.boxes import box_iou
from hf_iod.cli import main
from hf_iod.data.shapes import SHAPES, write_shapes
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.detectors.backbone import Backbone
from hf_iod.hub.loading import read_manifest
from tests.support.tools import EXPERT, FIRST, SECOND, learn


def scenes(folder, names, side=128, seed=0, most=1, **images):
    return write_shapes(folder, images or {"train": 12}, names, (side, side), seed, most=most)


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    home = tmp_path_factory.mktemp("pictures")
    for side, most in ((64, 1), (128, 2), (300, 4)):
        scenes(home / str(side), list(SHAPES), side, 11, most, test=4)
    return sorted(home.rglob("*.jpg"))


def shown(folder, pictures, threshold=0.5, **options):
    detector = hf_iod.load(folder, threshold=threshold, **options)
    return [Detections.from_json(detector(path)) for path in pictures]


def count_kept(before, after, classes):
    """Every detection of `classes` stays as it is, unless another class is on the object."""
    kept = 0
    for old, new in [*zip(before, after, strict=True), *zip(after, before, strict=True)]:
        for label, score, box in zip(old.labels, old.scores, old.boxes_xyxy, strict=True):
            is_same = (new.labels == label) & (new.scores == score) & (new.boxes_xyxy == box).all(1)
            on_it = box_iou(box[None], new.boxes_xyxy)[0] > 0.4
            # A box that loses its object frees the boxes that it had suppressed.
            is_taken = (on_it & (new.labels != label)).any()
            assert label not in classes or is_same.any() or is_taken, (label, score, box, new)
            kept += label in classes and is_same.any()
    return kept


class Historian:
    """Each step changes the model, and returns the classes that it names."""

    def __init__(self, home, base, donor, seed):
        self.home, self.base, self.donor, self.random = home, base, donor, random.Random(seed)
        self.folder, self.fresh = home / "model", iter(range(1000))

    @property
    def manifest(self):
        return read_manifest(self.folder)

    def data(self, name, labelled=True):
        side, number = self.random.choice([64, 128, 256]), next(self.fresh)
        shape = self.random.choice(list(SHAPES))
        data = scenes(self.home / str(number), [shape], side, number, train=8)
        labels = json.loads((file := data / "train" / "_annotations.coco.json").read_text())
        labels["categories"] = [each | {"name": name} for each in labels["categories"]]
        file.write_text(json.dumps(labels | ({} if labelled else {"annotations": []})))
        return data

    def learn(self):
        name, choose = f"class {next(self.fresh)}", self.random.choice
        options = {"image_size": choose([64, 96]), "tile": choose(["auto", "auto", 100])}
        options |= {"second_look": "facebook/dinov2-small", "holdout": 0}
        options |= choose([{}, {}, EXPERT | {"max_steps": 12}])
        try:
            learn(self.data(name), self.folder, self.base, **options)
        except hf_iod.DatasetError:  # the base has no box on them
            learn(self.data(name), self.folder, self.base, **options | EXPERT)
        return {name}

    def update(self):
        name = self.random.choice(self.manifest.learned_classes)
        data = self.data(name, labelled=self.random.random() < 0.6)
        hf_iod.learn(data, self.folder, update=name, holdout=0, max_steps=2, batch_size=2)
        return {name}

    def rename(self):
        names = self.random.choice(self.manifest.classes), f"name {next(self.fresh)}"
        hf_iod.edit(self.folder, rename=dict([names]))
        return set(names)

    def drop(self):
        if len(self.manifest.classes) < 2:
            return self.learn()
        hf_iod.edit(self.folder, drop=[name := self.random.choice(self.manifest.classes)])
        return {name}

    def revert(self):
        before = self.manifest.state().columns
        hf_iod.edit(self.folder, revert=self.random.choice(self.manifest.revisions))
        after = self.manifest.state().columns
        return {name for name in before | after if before.get(name) != after.get(name)}

    def merge(self):
        if not (names := sorted({*FIRST, *SECOND} - set(self.manifest.classes))):
            return self.drop()
        hf_iod.merge(self.folder, self.donor, classes=[name := self.random.choice(names)])
        return {name}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_any_history_keeps_the_detections_of_classes_that_it_does_not_name(
    seed, base, experts, pictures, tmp_path
):
    historian = Historian(tmp_path, base, experts, seed)
    shutil.copytree(experts, historian.folder)
    hf_iod.edit(historian.folder, revert="task-1")
    steps = ["learn", "learn", "update", "update", "rename", "drop", "revert", "merge"]
    before, kept = shown(historian.folder, pictures), 0
    for step in historian.random.sample(steps, len(steps)):
        named = getattr(historian, step)()
        after = shown(historian.folder, pictures)
        kept += count_kept(before, after, set(historian.manifest.classes) - named)
        before = after
    assert kept > 20


def passes(folder, picture, monkeypatch, **options):
    detector, sizes, forward = hf_iod.load(folder, **options), [], Backbone.forward
    with monkeypatch.context() as patch:
        patch.setattr(Backbone, "forward", lambda b, x: sizes.append(x.shape[3]) or forward(b, x))
        detector(picture)
    return sizes


def test_heads_of_one_size_share_a_pass_and_models_of_two_sizes_merge(
    model, base, pictures, tmp_path, monkeypatch
):
    learn(scenes(tmp_path / "cogs", ["cog"]), tmp_path / "other", base, image_size=64)
    assert passes(model, pictures[0], monkeypatch) == [96]
    apart = [shown(folder, pictures) for folder in (model, tmp_path / "other")]
    hf_iod.merge(model, tmp_path / "other")
    assert passes(model, pictures[0], monkeypatch) == [96, 64]
    together = shown(model, pictures)
    assert count_kept(apart[0], together, FIRST + SECOND)
    assert count_kept(apart[1], together, ["cog"])
    piped = pipeline("object-detection", model=str(model))(list(map(str, pictures)), batch_size=5)
    for ours, theirs in zip(together, piped, strict=True):
        assert ours.scores == pytest.approx([each["score"] for each in theirs], abs=1e-4)


def test_only_heads_taught_on_tiles_are_tiled_and_stay_so(
    model, base, tmp_path, monkeypatch, capsys
):
    large, small = Image.new("RGB", (300, 300)), scenes(tmp_path / "small", ["disc"], 48)
    hf_iod.learn(small, model, update="disc", holdout=0)
    capsys.readouterr()
    detector = hf_iod.load(model)
    assert [detector(large), detector(large)] and capsys.readouterr().err.count("--tile 128") == 1
    assert len(passes(model, large, monkeypatch)) == 1
    learn(scenes(tmp_path / "large", ["cog"], 200), model, base, tile=150)
    hf_iod.learn(small, model, update="cog", holdout=0)  # with negatives alone
    hf_iod.learn(small, model, update="cog", holdout=0, tile=150)
    tiles = {name: each["tile"] for name, each in hf_iod.info(model)["framings"].items()}
    assert tiles == dict.fromkeys(FIRST + SECOND) | {"cog": 150}
    assert len(passes(model, large, monkeypatch)) == 1 + 1 + 9
    assert len(passes(model, large, monkeypatch, tile="off")) == 1


@pytest.mark.parametrize("tile", ["auto", 100])
def test_asking_for_unknowns_changes_no_known_detection(experts, pictures, tile):
    options = {"revision": "task-1", "tile": tile, "threshold": 0.2}
    plain, wider = (shown(experts, pictures, unknown=flag, **options) for flag in (False, True))
    assert any(UNKNOWN in each.labels for each in wider)
    for known, found in zip(plain, wider, strict=True):
        assert found.select(found.labels != UNKNOWN).to_json() == known.to_json()


def test_an_old_name_is_read_as_the_new_one(model, shapes, base, tmp_path, capsys):
    hf_iod.edit(model, rename="disc=ring")
    hf_iod.edit(model, rename="ring=circle")
    with pytest.raises(hf_iod.DatasetError, match="nothing new"):
        learn(shapes, model, base)
    assert "'disc' as 'circle'" in capsys.readouterr().err
    assert hf_iod.evaluate(model, shapes)["per_class"]["circle"] > 80
    assert hf_iod.learn(shapes, model, update="disc")["classes"] == ["circle"]
    learn(scenes(tmp_path / "cogs", ["cog"]), tmp_path / "other", base)
    hf_iod.merge(tmp_path / "other", model)
    with pytest.raises(hf_iod.DatasetError, match="nothing new"):
        learn(shapes, tmp_path / "other", base)


def test_a_dropped_class_comes_back_only_by_name(model, shapes, base):
    hf_iod.edit(model, rename="star=nova")
    hf_iod.edit(model, drop="disc,nova")
    with pytest.raises(hf_iod.DatasetError, match="disc, star: dropped"):
        learn(shapes, model, base)
    assert learn(shapes, model, base, classes="disc")["classes"] == ["disc"]


def test_adapt_is_for_the_new_classes_of_an_update(model, base, tmp_path):
    data = scenes(tmp_path / "data", ["star", "cog"])
    learn(data, model, base, update="star", classes="cog", **EXPERT)
    heads = read_manifest(model).tasks[-1].structure["heads"]
    assert [head["kind"] for head in heads] == ["linear", "expert"]


def test_repeated_options_add_up_and_any_name_can_be_given(model, shapes, capsys):
    def classes_after(*words):
        assert main(["edit", str(model), "--json", *words]) == 0
        return json.loads(capsys.readouterr().out)["classes"]

    renames = ["--rename", "disc=a, b", "--rename", "square=x=1", "--rename", "star=a,triangle=b"]
    assert classes_after(*renames) == ["a, b", "x=1", "b", "a"]
    found = hf_iod.predict(model, shapes / "test", classes="a, b")
    assert {each["label"] for result in found for each in result["detections"]} == {"a, b"}
    assert classes_after("--rename", "x=1=x=2") == ["a, b", "x=2", "b", "a"]
    assert classes_after("--drop", "a, b", "--drop", "x=2") == ["b", "a"]


def test_a_size_is_chosen_from_the_pictures_unless_one_was_given(base, tmp_path):
    small, large = scenes(tmp_path / "s", ["disc"], 200), scenes(tmp_path / "l", ["star"], 1000)
    for folder, first, sizes in (("auto", None, [256, 640]), ("given", 96, [96, 96])):
        learn(small, tmp_path / folder, base, image_size=first, **EXPERT | {"max_steps": 1})
        learn(large, tmp_path / folder, base, image_size=None, **EXPERT | {"max_steps": 1})
        framings = hf_iod.info(tmp_path / folder)["framings"].values()
        assert np.array_equal([each["image_size"] for each in framings], sizes)


def test_learn_scores_earlier_classes_as_predict_runs_them(model, base, tmp_path):
    data = scenes(tmp_path / "data", ["disc", "cog"], 256, train=12, test=8)
    report = learn(data, model, base, classes="cog", tile=100)
    assert report["metrics"]["per_class"] == hf_iod.evaluate(model, data)["per_class"]
