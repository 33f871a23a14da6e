"""Learns a dataset's tasks from its training images alone, with some of append-only's constants
changed, and scores on a quarter of those images.

    python -m benchmarks.ablate DATA --tasks 4-3 --out DIR --set windows.WINDOW_CELLS=100

With --rescore, the model in DIR is only scored again, for constants that do not shape training.
"""

import argparse
from ast import literal_eval
from importlib import import_module
from pathlib import Path

import hf_iod
from benchmarks.training_split import training_images_only
from hf_iod.allocator import tune_allocator
from hf_iod.display.tables import scores_table, tasks_table
from hf_iod.experiments.evaluation import detect_all, scores_of, store_for
from hf_iod.methods.auto import open_model
from hf_iod.options import RunOptions
from hf_iod.training.run import learning_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tasks", default="all")
    parser.add_argument("--classes")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", nargs="*", default=[], metavar="MODULE.NAME=VALUE")
    parser.add_argument("--rescore", action="store_true")
    parser.add_argument("--cache-dir")
    args = parser.parse_args()
    tune_allocator()
    for change in args.set:
        name, value = change.split("=", 1)
        module_name, constant = name.rsplit(".", 1)
        module = import_module(f"hf_iod.methods.append_only.{module_name}")
        assert hasattr(module, constant), f"there is no constant {name}"
        setattr(module, constant, literal_eval(value))
    corpus, cache = training_images_only(args.data), {"cache_dir": args.cache_dir, "cache_gb": 100}
    if args.rescore:
        model, samples = open_model(args.out / "model"), corpus.splits["test"]
        with learning_run(args.out / "rescore", RunOptions(**cache)) as run:
            detections = detect_all(model, store_for(model, run), samples, unknown=False)
        print(scores_table(scores_of(model, detections, samples, "coco")))
    else:
        options = {"tasks": args.tasks, "classes": args.classes, "out": args.out, "ap": "coco"}
        print(tasks_table(hf_iod.benchmark(corpus, **options, **cache)))


if __name__ == "__main__":
    main()
