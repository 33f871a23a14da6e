"""`learn --update`, `edit`, `merge` and `info`."""

import json
import shutil

import pytest
import torch
from transformers import AutoModelForObjectDetection

import hf_iod
from hf_iod.data.shapes import SHAPES, write_shapes
from hf_iod.methods import METHODS
from hf_iod.methods.append_only.heads.network import QUERIES
from hf_iod.methods.auto import open_model
from tests.support.datasets import write_coco
from tests.support.tools import EXPERT, FIRST, QUICK, SECOND, learn, pixel_values, snapshot


def outputs(folder, data, revision=None):
    model = open_model(folder, revision)
    return model(pixel_values(model, data))


def scenes(folder, names, seed=7, **images):
    return write_shapes(folder, images, names, (128, 128), seed, most=1)


def relabelled(data, old, new):
    for labels in data.rglob("*.json"):
        labels.write_text(labels.read_text().replace(f'"{old}"', f'"{new}"'))
    return data


def shown(folder, images, name):
    results = hf_iod.predict(folder, images)
    return sum(any(found["label"] == name for found in r["detections"]) for r in results)


@pytest.fixture(params=["linear", "expert"])
def either(request, trained, tmp_path):
    source = trained() if request.param == "linear" else request.getfixturevalue("experts")
    return shutil.copytree(source, tmp_path / "model")


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind", [{}, EXPERT | {"max_steps": 120, "batch_size": 4}], ids=["linear", "expert"]
)
def test_an_update_teaches_its_class_and_changes_no_other(
    kind, shapes, base, second_look, tmp_path
):
    """An expert that is barely trained would forget: its weights are still small beside a step."""
    either, look = tmp_path / "model", second_look if kind else "none"
    learn(shapes, either, base, classes=FIRST, second_look=look, **kind)
    data = relabelled(scenes(tmp_path / "data", ["cog"], train=24, test=8), "cog", "disc")
    report = hf_iod.learn(data, either, update="all", max_steps=70, batch_size=2)
    assert (report["revision"], report["classes"]) == ("task-2", ["disc"])
    assert (
        report["metrics"]["per_class"]["disc"] > report["metrics_before"]["per_class"]["disc"] + 50
    )
    before, after = outputs(either, shapes, "task-1"), outputs(either, shapes)
    assert torch.equal(after.logits[:, : before.logits.shape[1], 1:], before.logits[..., 1:])
    assert hf_iod.evaluate(either, shapes)["per_class"]["disc"] > 80


def test_images_with_no_objects_correct_false_detections(base, tmp_path):
    model, discs = tmp_path / "model", scenes(tmp_path / "discs", ["disc"], train=30, test=8)
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(SHAPES, "square", (SHAPES["disc"][0], 4, 1.0))  # as red as a disc
        others = scenes(tmp_path / "others", ["square"], train=12, test=8)
    learn(discs, model, base)
    before = {split: shown(model, others / split, "disc") for split in ("train", "test")}
    labels = others / "train" / "_annotations.coco.json"
    labels.write_text(json.dumps(json.loads(labels.read_text()) | {"annotations": []}))
    with pytest.raises(hf_iod.DatasetError, match="name the classes"):
        hf_iod.learn(others / "train", model, update="all")
    hf_iod.learn(others / "train", model, update="disc", holdout=0)
    assert shown(model, others / "train", "disc") < before["train"] / 2
    assert shown(model, others / "test", "disc") < before["test"]
    assert shown(model, discs / "test", "disc") == 8


def test_an_update_learns_new_classes_only_if_they_are_named(model, tmp_path):
    data = scenes(tmp_path / "data", ["star", "cog", "hexagon"], train=12, test=3)
    assert hf_iod.learn(data, model, update="all")["classes"] == ["star"]
    assert learn(data, model, "small/detr", update="star", classes="cog")["classes"] == [
        "star",
        "cog",
    ]
    assert hf_iod.info(model)["changes"]["task-4"] == "added cog; updated star"


def test_no_dead_expert_runs(experts, shapes, tmp_path):
    folder = shutil.copytree(experts, tmp_path / "model")
    hf_iod.learn(shapes, folder, update=FIRST, max_steps=1)
    assert outputs(folder, shapes).logits.shape[1] == 2 * QUERIES
    hf_iod.edit(folder, drop=SECOND)
    assert outputs(folder, shapes).logits.shape[1:] == (QUERIES, 2)
    assert list(open_model(folder).heads) == ["task3_1"]


def test_a_class_that_the_base_has_no_box_on_is_not_saved_as_known(shapes, base, tmp_path):
    data = shutil.copytree(shapes, tmp_path / "data")
    labels = json.loads((file := data / "train" / "_annotations.coco.json").read_text())
    labels["categories"].append({"id": 9, "name": "speck"})
    labels["annotations"].append({"id": 99, "image_id": 0, "category_id": 9, "bbox": [0, 0, 2, 2]})
    file.write_text(json.dumps(labels))
    assert "speck" not in learn(data, tmp_path / "model", base)["classes"]
    with pytest.raises(hf_iod.DatasetError, match="--adapt always"):
        learn(data, tmp_path / "model", base)
    assert learn(data, tmp_path / "model", base, **EXPERT)["classes"] == ["speck"]


def test_the_bases_classes_can_be_switched_on_later_and_dropped(model, shapes):
    before = outputs(model, shapes)
    assert hf_iod.learn(shapes, model, keep_base_classes=True)["classes"] == []
    assert torch.equal(outputs(model, shapes).logits[..., :4], before.logits)
    assert hf_iod.edit(model, drop="hexagon")["classes"] == [*FIRST, *SECOND, "cog"]


def test_a_name_of_the_base_is_learned_where_the_base_misses_its_objects(base, tmp_path):
    data = scenes(tmp_path / "data", ["disc"], train=12, test=4)
    for file in data.rglob("*.json"):  # no box of the base fits a quarter of a shape
        labels = json.loads(file.read_text().replace("disc", "cog"))
        for box in labels["annotations"]:
            box["bbox"][2:] = [side / 2 for side in box["bbox"][2:]]
        file.write_text(json.dumps(labels))
    assert learn(data, tmp_path / "model", base, keep_base_classes=True, **EXPERT)["classes"] == [
        "cog"
    ]
    logits = outputs(tmp_path / "model", data).logits
    assert logits.shape[1:] == (12 + QUERIES, 2)
    assert (logits[:, :13, 1] > -100).all()  # the base's queries, and then the expert's


@pytest.mark.parametrize("method", METHODS)
def test_edits_are_revisions_that_can_be_reverted(trained, shapes, base, tmp_path, method):
    folder = shutil.copytree(trained(method), tmp_path / "model")
    first, second = (outputs(folder, shapes, f"task-{n}").logits for n in (1, 2))
    result = hf_iod.edit(folder, rename="disc=star, star=disc", drop="square")
    assert result == {"revision": "task-3", "classes": ["star", "triangle", "disc"]}
    assert torch.equal(outputs(folder, shapes).logits, second[..., [0, 2, 3]])
    hf_iod.edit(folder, revert="task-1")
    assert torch.equal(outputs(folder, shapes).logits, first)
    assert hf_iod.learn(shapes, folder, **QUICK[method])["classes"] == SECOND
    assert torch.equal(outputs(folder, shapes, "task-2").logits, second)
    info = hf_iod.info(folder)
    assert (info["classes"], len(info["revisions"])) == (FIRST + SECOND, 5)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({}, "Give --rename"),
        ({"rename": "disc"}, "old=new"),
        ({"rename": "disk=a"}, "Did you mean 'disc'"),
        ({"rename": "disc=star"}, "two classes"),
        ({"rename": "disc=Star"}, "only in case"),
        ({"rename": "disc=Unknown"}, "reserved"),
        ({"rename": "disc=\x1b[2J"}, "printable"),
        ({"drop": FIRST + SECOND}, "no class"),
        ({"revert": "task-9"}, "no revision"),
    ],
)
def test_a_bad_edit_changes_nothing(model, options, words):
    before = snapshot(model)
    with pytest.raises(hf_iod.HfIodError, match=words):
        hf_iod.edit(model, **options)
    assert snapshot(model) == before


def test_a_changed_id2label_is_refused(model, tmp_path):
    labels = dict(enumerate("abcd"))
    with pytest.raises(hf_iod.ModelError, match="--rename"):
        AutoModelForObjectDetection.from_pretrained(model, id2label=labels)
    loaded = open_model(model)
    loaded.config.id2label = labels
    with pytest.raises(hf_iod.ModelError, match="--rename"):
        loaded.save_pretrained(tmp_path / "copy")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"id2label": labels}))
    with pytest.raises(hf_iod.ModelError, match="--rename"):
        hf_iod.info(model)


def test_a_merged_model_is_the_one_that_learned_both(either, shapes, tmp_path):
    other = shutil.copytree(either, tmp_path / "other")
    hf_iod.edit(other, rename="star=nova")
    hf_iod.edit(either, revert="task-1")
    with pytest.raises(hf_iod.OptionError, match="Both models have: disc, square"):
        hf_iod.merge(either, other)
    assert hf_iod.merge(either, other, classes="triangle,nova")["classes"] == [
        *FIRST,
        "triangle",
        "nova",
    ]
    torch.testing.assert_close(dict(outputs(either, shapes)), dict(outputs(other, shapes)))
    assert hf_iod.push(either, f"me/merged-{tmp_path.name}") == [f"task-{n}" for n in range(1, 5)]


def test_models_that_do_not_fit_are_not_merged(model, trained, shapes, base, base_of, tmp_path):
    learn(shapes, tmp_path / "base", base_of("deformable"), classes="disc")
    others = {"bases": tmp_path / "base"}
    for words, other in (others | {"share weights": trained("dual-path")}).items():
        with pytest.raises(hf_iod.ModelError, match=words):
            hf_iod.merge(model, other)
    with pytest.raises(hf_iod.OptionError, match="append-only, not dual-path"):
        hf_iod.learn(write_coco(tmp_path / "data"), trained("dual-path"), update="all")


def test_a_class_with_no_box_in_an_update_is_not_trained_on_negatives(experts, shapes, tmp_path):
    folder = shutil.copytree(experts, tmp_path / "model")
    data = scenes(tmp_path / "data", ["disc"], train=6, test=2)
    with pytest.raises(hf_iod.OptionError, match="drop it"):
        hf_iod.learn(data, folder, update="disc", adapt="never")
    hf_iod.learn(data, folder, update=FIRST, max_steps=2)
    before, after = (outputs(each, shapes).logits[..., :2].amax(1) for each in (experts, folder))
    assert (before == after).all(0).tolist() == [False, True]


def test_switching_the_bases_classes_on_trains_on_nothing(model, shapes, tmp_path):
    hf_iod.edit(model, rename="star=Cog")
    data = scenes(tmp_path / "data", ["disc"], train=6)
    hf_iod.learn(data, model, keep_base_classes=True)
    assert hf_iod.info(model)["base_classes"] == ["hexagon"]
    assert hf_iod.evaluate(model, data)["images"] == 6
    with pytest.raises(hf_iod.OptionError, match="base's own class"):
        hf_iod.learn(data, model, update="disc,hexagon")
