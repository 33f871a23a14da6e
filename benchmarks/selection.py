"""Does `select` beat chance? From 20 labelled images, 40 more are chosen, or drawn at random."""

import argparse
import os
import random
import tempfile
from pathlib import Path
from statistics import fmean

import hf_iod
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import partition, subsample


def ap50_from(samples: list[Sample], test: Corpus, folder: Path, effort: str) -> float:
    """Over all classes: one that the images lack counts as 0."""
    names = sorted({box.name for sample in samples for box in sample.boxes})
    hf_iod.learn(Corpus("subset", {"train": samples}, names), folder, holdout=0, effort=effort)
    if folder.name == "first":
        return 0
    return sum(hf_iod.evaluate(folder, test)["per_class"].values()) / len(test.classes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--effort", default="quick")
    parser.add_argument("--random", type=int, nargs="*", default=[40, 80])
    parser.add_argument("--scored", type=int, default=1000, help="held-out images, at most")
    args = parser.parse_args()
    tune_allocator()
    corpus, rows = read_corpus(args.data), dict[str, list[float]]()
    parts = partition(corpus, ["train"])
    scored = subsample(parts.held_out, args.scored)
    test = Corpus("held out", {"test": scored}, sorted({b.name for s in scored for b in s.boxes}))
    for seed in range(args.seeds):
        shuffled = random.Random(seed).sample(parts.train, len(parts.train))
        first, pool = shuffled[:20], {os.fspath(sample.image): sample for sample in shuffled[20:]}
        with tempfile.TemporaryDirectory() as home:
            ap50_from(first, test, model := Path(home, "first"), args.effort)
            chosen = hf_iod.select(model, list(pool), count=40, out=Path(home, "chosen"))
            additions = {"40 chosen": [pool[each["image"]] for each in chosen]}
            additions |= {f"{count} random": shuffled[20 : 20 + count] for count in args.random}
            for name, more in additions.items():
                ap = ap50_from(first + more, test, Path(home, name), args.effort)
                rows.setdefault(name, []).append(ap)
                print(f"seed {seed}, 20 and {name}: AP50 {ap:.1f}", flush=True)
    for name, values in rows.items():
        print(f"mean, 20 and {name}: AP50 {fmean(values):.1f}")


if __name__ == "__main__":
    main()
