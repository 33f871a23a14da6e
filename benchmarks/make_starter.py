"""Makes a starter, for the default frozen networks or for others.

    python -m benchmarks.make_starter OUT coco:6000 charts:400 ... [--base ID] [--second-look ID]

Each dataset may be followed by the most pictures that it gives. `hf-iod learn --starter OUT` uses
the result. It runs on a GPU, and under `accelerate launch`, as `learn` does.
"""

import argparse
from pathlib import Path

from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.learning.starters import make_starter


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("data", nargs="+", metavar="DATA[:PICTURES]")
    parser.add_argument("--steps", type=int, default=10_000)
    for name in ("--base", "--second-look", "--seed"):
        parser.add_argument(name)
    parser.add_argument("--resume", action="store_true")
    options = vars(parser.parse_args())
    tune_allocator()
    datasets = []
    for entry in options.pop("data"):
        path, _, most = (
            entry.rpartition(":") if entry.rpartition(":")[2].isdecimal() else (entry, "", "")
        )
        datasets.append((read_corpus(path, skip_bad=True), int(most or 10**9)))
    make_starter(options.pop("out"), datasets, options.pop("steps"), **options)


if __name__ == "__main__":
    main()
