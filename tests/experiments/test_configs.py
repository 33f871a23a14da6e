"""Every config of the papers, for a few steps, on generated data and a small base of its family."""

import pytest
import torch
import yaml
from PIL import Image

import hf_iod
from hf_iod.data.records import Box, Corpus, Sample
from hf_iod.experiments.class_lists import COCO, VOC
from hf_iod.training.run import Run
from tests.support.small_pvt import small_pvt
from tests.support.tools import ROOT

CONFIGS = sorted((ROOT / "examples" / "configs").glob("*.yaml"))
CLASSES = {"VOC": VOC, "coco": COCO, "tt100k": [f"p{number}" for number in range(20)]}
SPLITS = ["train", "validation", "test"]


def generated(name, folder):
    """An image of noise for each split, with a box of every class."""
    names, draw, splits = CLASSES[name], torch.Generator().manual_seed(len(name)), {}
    for split in SPLITS:
        path = folder / f"{name}-{split}.png"
        Image.fromarray(torch.randint(256, (48, 64, 3), generator=draw).byte().numpy()).save(path)
        boxes = tuple(Box(each, i % 10 * 5, i // 10 * 4, 16, 16) for i, each in enumerate(names))
        splits[split] = [Sample(path, (64, 48), boxes)]
    return Corpus("generated", splits, list(names))


@pytest.mark.parametrize("path", CONFIGS, ids=lambda path: path.stem)
@pytest.mark.slow
def test_a_config_trains_and_scores_every_task(path, base_of, tmp_path, monkeypatch):
    config, steps = yaml.safe_load(path.read_text()), []
    data = [generated(name, tmp_path) for name in CLASSES if name in str(config["data"])]
    small = {"image_size": 64, "batch_size": 1, "max_steps": 2, "seeds": [0]}
    if config["method"] == "real-ow":
        assert config["base"].startswith("OpenGVLab/pvt_v2")
        small |= {"base": small_pvt(tmp_path / "pvt", monkeypatch), "learning_steps": 1}
        expected = {"auxiliary focal", "auxiliary giou", "distillation", "kl"}
    else:
        assert config["base"] == "ustc-community/dfine-xlarge-obj365"  # it has not learned COCO
        small |= {"base": base_of("d_fine"), "max_steps": 1}
        expected = {"proposal focal", "replay first", "replay second"}
    monkeypatch.setattr(Run, "log", lambda run, values: steps.extend(values))
    monkeypatch.setattr("hf_iod.commands.benchmark_run.write_results", lambda *_: None)  # is slow
    tasks = hf_iod.benchmark(data, config=path, out=tmp_path / "out", **small)["tasks"]
    assert len(tasks[-1]["per_class"]) == (80 if "coco" in str(config["data"]) else 20)
    assert expected <= {name.split("/")[1] for name in steps if f"task {len(tasks)} " in name}
