"""Teach a pretrained detector new classes, task after task, without forgetting the old ones."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from hf_iod.errors import DatasetError, HfIodError, ModelError, OptionError, TrainingError

if TYPE_CHECKING:
    from hf_iod.commands.analyze import analyze
    from hf_iod.commands.benchmark import benchmark
    from hf_iod.commands.calibrate import calibrate
    from hf_iod.commands.compare import compare
    from hf_iod.commands.distill import distill
    from hf_iod.commands.edit import edit
    from hf_iod.commands.evaluate import evaluate
    from hf_iod.commands.export import export
    from hf_iod.commands.info import info
    from hf_iod.commands.inspect import inspect
    from hf_iod.commands.learn import learn
    from hf_iod.commands.load import load
    from hf_iod.commands.merge import merge
    from hf_iod.commands.predict import predict
    from hf_iod.commands.push import push
    from hf_iod.commands.push_space import push_space
    from hf_iod.commands.score import score
    from hf_iod.commands.select import select
    from hf_iod.commands.serve import serve
    from hf_iod.data.reading import read_dataset
    from hf_iod.webapp.demo import demo

__version__ = "0.6.0"
__all__ = [
    "DatasetError",
    "HfIodError",
    "ModelError",
    "OptionError",
    "TrainingError",
    "analyze",
    "benchmark",
    "calibrate",
    "compare",
    "demo",
    "distill",
    "edit",
    "evaluate",
    "export",
    "info",
    "inspect",
    "learn",
    "load",
    "merge",
    "predict",
    "push",
    "push_space",
    "read_dataset",
    "score",
    "select",
    "serve",
]
_HOMES = {"demo": "webapp.demo", "read_dataset": "data.reading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hf_iod' has no attribute '{name}'")
    return getattr(import_module(f"hf_iod.{_HOMES.get(name, f'commands.{name}')}"), name)


# `import hf_iod` is all that the Auto classes need. That takes seconds, so the `hf-iod` command
# leaves it to those of its commands that open a model.
if "hf_iod_command" not in sys.modules:
    import_module("hf_iod.methods.auto")
