"""Teach a pretrained detector new classes, task after task, without forgetting the old ones."""

import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.errors import DatasetError, HfIodError, ModelError, OptionError, TrainingError

if TYPE_CHECKING:
    from hf_iod.benchmarks.run import benchmark
    from hf_iod.data.reading import read_dataset
    from hf_iod.verbs.analyze import analyze
    from hf_iod.verbs.demo import demo
    from hf_iod.verbs.evaluate import evaluate
    from hf_iod.verbs.inspect import inspect
    from hf_iod.verbs.learn import learn
    from hf_iod.verbs.predict import predict
    from hf_iod.verbs.push import push
    from hf_iod.verbs.score import score

__version__ = "0.1.0"
__all__ = [
    "DatasetError",
    "HfIodError",
    "ModelError",
    "OptionError",
    "TrainingError",
    "analyze",
    "benchmark",
    "demo",
    "evaluate",
    "inspect",
    "learn",
    "predict",
    "push",
    "read_dataset",
    "score",
]
_HOMES = {"benchmark": "benchmarks.run", "read_dataset": "data.reading"}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'hf_iod' has no attribute '{name}'")
    return getattr(import_module(f"hf_iod.{_HOMES.get(name, f'verbs.{name}')}"), name)


# `import hf_iod` is all that the Auto classes need. That takes seconds, so the `hf-iod` command
# leaves it to those of its verbs that open a model.
if Path(sys.argv[0] if sys.argv else "").stem != "hf-iod":
    import_module("hf_iod.methods.auto")
