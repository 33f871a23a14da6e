"""Short ways to do what many tests do."""

import os
import subprocess
import sys
from pathlib import Path

import torch

import hf_iod
from hf_iod.media.images import load_image
from tests.support.bases import SIZE

ROOT = Path(__file__).parents[2]
COMMAND = str(Path(sys.executable).with_name("hf-iod"))
FIRST, SECOND = ["disc", "square"], ["triangle", "star"]
QUICK = {
    "append-only": {"adapt": "never", "second_look": "none"},
    "dual-path": {"max_steps": 4, "head_steps": 20, "head_only_lr": 0.1, "rank": 4},
    "finetune": {"max_steps": 4, "head_steps": 20, "head_only_lr": 0.1, "rank": 4},
    "real-ow": {
        "max_steps": 4,
        "head_steps": 20,
        "head_only_lr": 0.1,
        "general_rank": 2,
        "specific_rank": 2,
    },
}
EXPERT = {"adapt": "always", "max_steps": 3, "batch_size": 2}


def learn(data, folder, base, method="append-only", **options):
    settings = {"base": base, "method": method, "image_size": SIZE} | QUICK[method] | options
    return hf_iod.learn(data, folder, **settings)


def learn_two_tasks(data, folder, base, method="append-only", **options):
    return [learn(data, folder, base, method, classes=c, **options) for c in (FIRST, SECOND)]


def pixel_values(model, data, count=3):
    form = model.history.manifest.input_format
    paths = sorted((data / "test").glob("*.jpg"))[:count]
    return torch.stack([form.normalize(form.resize(load_image(path))) for path in paths])


def snapshot(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def flags(**options):
    return [word for k, v in options.items() for word in (f"--{k.replace('_', '-')}", str(v))]


def run(*command, env=None, cwd=None, check=True):
    settings = {"capture_output": True, "text": True, "timeout": 900, "cwd": cwd}
    result = subprocess.run(list(map(str, command)), env=env or os.environ, check=False, **settings)
    assert not check or result.returncode == 0, result.stderr[-4000:]
    return result
