"""Learns a dataset's tasks from its training images alone, with some of append-only's constants
changed, and scores on a quarter of those images.

    python -m benchmarks.ablate DATA --tasks 4-3 --out DIR --set training.views.VIEW_SIDE=432

With --rescore, the model in DIR is only scored again, for constants that do not shape training.
"""

import argparse
from ast import literal_eval
from importlib import import_module
from pathlib import Path

import hf_iod
from benchmarks.training_split import training_images_only
from hf_iod.allocator import tune_allocator
from hf_iod.display.tables import scores_table


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--tasks", default="all")
    parser.add_argument("--classes")
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--set", nargs="*", default=[], metavar="MODULE.NAME=VALUE")
    parser.add_argument("--rescore", action="store_true")
    for name in ("--effort", "--starter"):
        parser.add_argument(name)
    args = parser.parse_args()
    tune_allocator()
    for change in args.set:
        name, value = change.split("=", 1)
        module_name, constant = name.rsplit(".", 1)
        module = import_module(f"hf_iod.methods.append_only.{module_name}")
        assert hasattr(module, constant), f"there is no constant {name}"
        setattr(module, constant, literal_eval(value))
    corpus = training_images_only(args.data)
    if args.rescore:
        print(scores_table(hf_iod.evaluate(args.out / "model", corpus, split="test", ap="coco")))
    else:
        options = {k: getattr(args, k) for k in ("tasks", "classes", "out", "effort", "starter")}
        results = hf_iod.benchmark(corpus, ap="coco", score_last_only=True, **options)
        print(scores_table(results["tasks"][-1]))


if __name__ == "__main__":
    main()
