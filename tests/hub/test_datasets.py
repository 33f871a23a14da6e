import datasets
import pytest

import hf_iod
from hf_iod.data.shapes import write_shapes

CARD = """---
configs:
- {config_name: round, data_files: [{split: train, path: disc.parquet}]}
- {config_name: pointed, data_files: [{split: train, path: star.parquet}]}
---
"""


@pytest.fixture(autouse=True)
def shapes_on_the_hub(hub, tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "USE_PARQUET_EXPORT", False)  # that is another server
    monkeypatch.setattr(datasets.config, "HF_UPDATE_DOWNLOAD_COUNTS", False)  # and so is this
    monkeypatch.chdir(tmp_path)
    (repo := tmp_path / "repo").mkdir()
    (repo / "README.md").write_text(CARD)
    for name in ("disc", "star"):
        table = hf_iod.read_dataset(write_shapes(tmp_path / name, {"train": 2}, [name]))["train"]
        table = table.cast_column("image", datasets.Image(decode=False))
        table.map(embedded, features=table.features).to_parquet(repo / f"{name}.parquet")
    hub.host("datasets/me/shapes", repo)
    hub.moved["/api/datasets/shapes"] = "/api/datasets/me/shapes"


def embedded(row):
    with open(row["image"]["path"], "rb") as file:
        return {"image": {"bytes": file.read(), "path": None}}


@pytest.mark.parametrize(
    ("source", "name"), [("me/shapes:round", "disc"), ("shapes:pointed", "star")]
)
def test_a_config_and_a_name_with_no_namespace(source, name):
    objects = hf_iod.read_dataset(source)["train"]["objects"]
    assert [set(each["category"]) for each in objects] == [{name}, {name}]


@pytest.mark.parametrize(
    ("source", "reason"),
    [
        ("shapes", "several configs: round, pointed. Name one, as in me/shapes:round"),
        ("me/shapes:flat", "'flat' not found.*round"),
        ("parquet", "no such folder"),  # the library's own reader of that name would take ./repo
    ],
)
def test_a_missing_config_or_dataset(source, reason):
    with pytest.raises(hf_iod.DatasetError, match=reason):
        hf_iod.read_dataset(source)


def test_a_missing_file_is_not_looked_for_on_the_hub(hub):
    hub.requests.clear()
    with pytest.raises(hf_iod.DatasetError, match=r"no such folder or file$"):
        hf_iod.read_dataset("labels.json")
    assert hub.requests == []
