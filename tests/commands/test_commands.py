import json
import shutil
import sys

import pytest
from PIL import Image

import hf_iod
from hf_iod.cli import COMMANDS, main
from hf_iod.data.shapes import write_shapes
from tests.support.bases import SIZE
from tests.support.tools import COMMAND, FIRST, flags, run, snapshot


@pytest.fixture
def shell(capsys):
    def call(*words):
        capsys.readouterr()
        status = main(list(map(str, words)))
        return status, *capsys.readouterr()

    return call


def test_help_does_not_load_pytorch():
    result = run(sys.executable, "-X", "importtime", COMMAND, "--help")
    assert all(name in result.stdout for name in COMMANDS)
    assert " torch" not in result.stderr


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help(name, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([name, "--help"])
    assert COMMANDS[name].summary in " ".join(capsys.readouterr().out.split())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["lern"], "Did you mean 'learn'"),
        (["learn", "a", "b", "--keep-base"], "Did you mean '--keep-base-classes'"),
        (["learn", "a"], "MODEL"),
        (["learn", "a", "b", "--method", "dualpath"], "Did you mean 'dual-path'"),
        (["predict", "m", "x.jpg", "--threshold", "50"], "--threshold"),
        (["predict", "m", "x.jpg"], "no model folder 'm'"),
        (["analyze", "m", "data"], "--out is required"),
        (["inspect", "nowhere"], "no such folder"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(shell, words, message):
    status, out, err = shell(*words)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err


def test_learn_ends_with_a_table(shell, shapes, base, tmp_path):
    status, out, err = shell(
        "learn",
        shapes,
        tmp_path,
        *flags(base=base, image_size=SIZE, classes="disc,star", second_look="none", adapt="never"),
    )
    assert status == 0
    assert [line.split()[0] for line in out.splitlines() if line] == [
        "class",
        "disc",
        "star",
        "mean",
        "13",
    ]
    assert "--adapt never" in err
    assert "classes are left out" in err


def test_inspect_counts_and_draws_but_never_into_the_dataset(shell, shapes, monkeypatch):
    monkeypatch.chdir(shapes)
    before = snapshot(shapes)
    report = json.loads(shell("inspect", ".", "--json")[1])
    assert (report["images"], report["boxes"]["disc"]) == (
        {"train": 49, "test": 13},
        {"train": 13, "test": 4},
    )
    assert Image.open(report["picture"]).width > 1000
    assert snapshot(shapes) == before
    assert "triangle" in shell("inspect", ".")[1]


def test_score_of_predict_is_evaluate(shell, model, shapes, tmp_path):
    first = ["--revision", "task-1", "--unknown", "--json"]
    (tmp_path / "p.json").write_text(
        shell("predict", model, shapes / "test", "--threshold", 0, *first)[1]
    )
    scored = json.loads(
        shell("score", tmp_path / "p.json", shapes, "--known", ",".join(FIRST), "--json")[1]
    )
    evaluated = json.loads(shell("evaluate", model, shapes, *first)[1])
    assert scored["u_recall"] > 50
    assert all(
        scored[key] == pytest.approx(evaluated[key])
        for key in ("per_class", "u_recall", "wi", "a_ose")
    )
    assert "A-OSE" in shell("evaluate", model, shapes, *first[:-1])[1]


@pytest.mark.parametrize(
    ("predictions", "words"),
    [
        ({"image": "x"}, "Entry 0"),
        ([{"image": "test-0000.jpg", "detections": [{"label": "disc"}]}], "Entry 0"),
        ([{"image": "other.jpg", "detections": []}], "not in the dataset"),
        ([{"image": "train-0000.jpg", "detections": []}], "--split"),
        ([{"image": "test-0000.jpg", "detections": []}] * 2, "two entries"),
    ],
)
def test_score_refuses_what_it_cannot_match(shapes, predictions, words):
    with pytest.raises(hf_iod.DatasetError, match=words):
        hf_iod.score(predictions, shapes)


def test_score_leaves_out_a_split_with_no_predictions(model, shapes, tmp_path):
    predictions = hf_iod.predict(model, shapes / "test", threshold=0)
    data = shutil.copytree(shapes, tmp_path / "data")
    write_shapes(data, {"valid": 9}, size_wh=(128, 128), seed=5)
    stray = {"image": "other.jpg", "detections": []}
    scores = hf_iod.score([*predictions, stray], data, skip_bad=True)
    assert scores == hf_iod.score(predictions, shapes)
    assert hf_iod.score(predictions, data, split="val,test")["map50"] < scores["map50"]


def test_a_tilde_is_the_home_folder(model, shapes, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(model)
    shutil.copy(shapes / "test" / "test-0000.jpg", tmp_path / "a.jpg")
    hf_iod.predict("~/model", "~/a.jpg", out="~/pictures")
    assert (tmp_path / "pictures" / "a.detections.jpg").exists()


def test_predict_loses_nothing(shell, model, shapes, tmp_path):
    folder, source = tmp_path / "photos", shapes / "test" / "test-0000.jpg"
    for name in ("one/a.jpg", "two/a.jpg", "a.png", "a.detections.jpg"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(source, folder / name)
    (folder / "bad.jpg").write_text("not a picture")
    inputs = snapshot(folder)
    status, out, err = shell(
        "predict", model, folder, folder / "a.detections.jpg", "--out", folder, "--json"
    )
    assert (status, len(json.loads(out))) == (2, 4)
    assert "bad.jpg" in err
    assert snapshot(folder).items() >= inputs.items()
    assert len(snapshot(folder)) == len(inputs) + 4 + 2


def test_an_edited_coco_file_is_not_replaced(model, shapes, tmp_path):
    for _ in range(2):
        hf_iod.predict(model, shapes / "test" / "test-0000.jpg", out=tmp_path / "out")
    [file] = (tmp_path / "out").glob("*.json")
    file.write_text(edited := file.read_text().replace("unknown", "mine"))
    hf_iod.predict(model, [shapes / "test" / "test-0000.jpg"], out=tmp_path / "out")
    assert file.read_text() == edited
    assert len(list((tmp_path / "out").glob("*.json"))) == 2


@pytest.mark.parametrize(
    ("method", "adapters"),
    [
        ("append-only", []),
        ("dual-path", ["task-1 default"]),
        ("real-ow", ["task-1 general", "task-1 task1", "task-2 general", "task-2 task2"]),
    ],
)
def test_analyze(shell, trained, shapes, tmp_path, method, adapters):
    assert "box recall" in shell("analyze", trained(method), shapes, "--out", tmp_path)[1]
    report = json.loads((tmp_path / "analysis.json").read_text())
    assert sorted(report["adapter_strengths"]) == adapters
    assert report["recall"]["frozen base"] > 50
    assert {path.stem for path in tmp_path.glob("*.png")} == {"tsne", "energy", "adapter_strengths"}
