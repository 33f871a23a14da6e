import csv
import json
import shutil
import sys

import pytest

import hf_iod
from hf_iod.data.parsing import read_yaml
from hf_iod.data.records import Corpus
from hf_iod.experiments.options import BenchmarkOptions
from hf_iod.experiments.plans import merged
from hf_iod.experiments.protocols import _parse
from hf_iod.methods import parse_options
from hf_iod.options import LearnOptions
from tests.support.bases import SIZE
from tests.support.tools import QUICK, ROOT, run


@pytest.fixture
def options(base):
    return {"base": base, "image_size": SIZE, **QUICK["append-only"]}


@pytest.mark.slow
def test_a_run_writes_everything_and_its_settings_repeat_it(shapes, options, tmp_path):
    data, out = shutil.copytree(shapes, tmp_path / "data"), tmp_path / "out"
    for labels in data.rglob("*.json"):
        labels.write_text(labels.read_text().replace("disc", "=$x^$"))
    results = hf_iod.benchmark(data, out=out, tasks="2-1", unknown=True, **options)
    first, _, last = results["tasks"]
    assert json.loads((out / "results.json").read_text()) == results
    assert {"model", "batch.png", "matrix.png", "settings.yaml"} < {
        path.name for path in out.iterdir()
    }
    assert (first["new"], first["forgetting"], last["u_recall"]) == (None, None, None)
    assert first["u_recall"] > 50
    assert last["map50"] == pytest.approx((last["old"] + last["new"]) / 2)
    rows = list(csv.reader((out / "matrix.csv").open(encoding="utf-8-sig")))
    assert rows[0] == [
        "after",
        "'=$x^$",
        "square",
        "triangle",
        "star",
        "old",
        "new",
        "all",
        "forgetting",
    ]
    assert rows[1][3] == "" != rows[2][3]

    with pytest.raises(hf_iod.OptionError, match="already holds a model"):
        hf_iod.benchmark(config=out / "settings.yaml")
    with pytest.raises(hf_iod.OptionError, match="other data, tasks or options"):
        hf_iod.benchmark(config=out / "settings.yaml", resume=True, tasks="3-1")
    script = ROOT / "examples" / "train_incremental.py"
    printed = run(
        sys.executable,
        script,
        "--config",
        out / "settings.yaml",
        "--out",
        tmp_path / "again",
        "--json",
    )
    assert json.loads(printed.stdout)["tasks"][-1]["per_class"] == pytest.approx(last["per_class"])


def test_means_over_seeds(shapes, options, tmp_path):
    means = hf_iod.benchmark(
        shapes,
        out=tmp_path,
        classes="star,disc",
        tasks="1-1",
        seeds="3,4",
        score_last_only=True,
        **options,
    )
    runs = [json.loads((tmp_path / f"seed-{seed}" / "results.json").read_text()) for seed in (3, 4)]
    assert (means["tasks"][0]["classes"], means["tasks"][0]["map50"]) == (["star"], None)
    assert means["tasks"][1]["map50"] == pytest.approx(
        sum(each["tasks"][1]["map50"] for each in runs) / 2
    )


@pytest.mark.parametrize(
    "path", sorted((ROOT / "examples" / "configs").iterdir()), ids=lambda p: p.stem
)
def test_every_config_is_valid(path):
    config = read_yaml(path)
    del config["data"]
    own = BenchmarkOptions.parse(
        {k: config.pop(k) for k in list(config) if k in BenchmarkOptions.model_fields}
    )
    assert path.stem.startswith(_parse(own)[0])
    assert parse_options(config, config["method"]).augment


@pytest.mark.parametrize(
    "change", [{"unknown": False}, {"ap": "voc07"}, {"train_split": "test"}, {"second_look": "a/b"}]
)
def test_resume_refuses_another_way_of_scoring(shapes, options, tmp_path, change):
    hf_iod.benchmark(shapes, out=tmp_path, tasks="all", unknown=True, **options)
    with pytest.raises(hf_iod.OptionError, match="other data, tasks or options"):
        hf_iod.benchmark(config=tmp_path / "settings.yaml", resume=True, **change)


def test_options_come_back_from_a_file_as_they_were():
    """A checkpoint is filed under their `repr`."""
    defaults = LearnOptions().model_dump()
    assert repr(LearnOptions.parse(defaults).model_dump()) == repr(defaults)


def test_two_datasets_may_not_spell_a_class_differently():
    with pytest.raises(hf_iod.DatasetError, match="differ only in case"):
        merged([Corpus("", {}, ["disc"]), Corpus("", {}, ["Disc"])])
