"""How well a model improves: from a few images, with more images, and by merging."""

import argparse
import random
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import hf_iod
from benchmarks.training_split import training_images_only
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import partition
from hf_iod.experiments.plans import task_images
from hf_iod.learning.evaluation import detect_all, scores_of
from hf_iod.methods.auto import open_model
from hf_iod.training.run import plain_run


class Bench:
    def __init__(self, args: argparse.Namespace, home: Path) -> None:
        self.args, self.home = args, home
        self.read = training_images_only if args.training_images else read_corpus
        self.corpus = self.read(args.data)
        parts = partition(self.corpus, ["train"])
        self.train = random.Random(args.draw).sample(parts.train, len(parts.train))
        self.test = parts.held_out

    def learn(self, name: str, samples: list[Sample], **options: Any) -> None:
        classes = sorted({box.name for sample in samples for box in sample.boxes})
        corpus = Corpus("subset", {"train": samples}, classes)
        hf_iod.learn(corpus, self.home / name, holdout=0, **options)

    def score(self, name: str, title: str, samples: list[Sample] | None = None) -> None:
        model, samples = open_model(self.home / name), samples or self.test
        found = detect_all(model, plain_run(), samples, False)
        scores, coco = (scores_of(model, found, samples, ap) for ap in ("voc", "coco"))
        by_class = ", ".join(f"{label} {ap:.1f}" for label, ap in scores["per_class"].items())
        print(
            f"{title}: COCO AP {coco['map']:.1f}, AP50 {scores['map50']:.1f} "
            f"on {len(samples)} images ({by_class})",
            flush=True,
        )

    def _five_each(self) -> list[Sample]:
        chosen: list[Sample] = []
        for name in self.corpus.classes:
            chosen += [s for s in self.train if s.only({name}).boxes and s not in chosen][:5]
        return chosen

    def few(self) -> None:
        self.learn("few", self._five_each())
        self.score("few", "5 images a class")

    def unlabelled(self) -> None:
        (pool := self.home / "pool").mkdir()
        for sample in self.train:
            shutil.copy(sample.image, pool)
        self.learn("unlabelled", self._five_each(), unlabelled=pool)
        self.score("unlabelled", "5 images a class, and the others unlabelled")

    def more(self) -> None:
        self.learn("more", self.train[:100])
        self.score("more", "100 images")
        self.learn("more", self.train[100:200], update="all")
        self.score("more", "and then 100 others")
        self.learn("at once", self.train[:200])
        self.score("at once", "all 200 at once")

    def scene(self) -> None:
        """--model's class --update gets twenty images of --other's class --other-class."""
        name, other = self.args.update, self.read(self.args.other)
        parts = partition(other, ["train"])
        new, test = (
            [
                replace(s, boxes=tuple(box._replace(name=name) for box in s.boxes))
                for s in task_images(samples, [self.args.other_class])
            ]
            for samples in (parts.train, parts.held_out)
        )
        shutil.copytree(self.args.model, self.home / "scene")
        for moment in ("before", "after"):
            if moment == "after":
                self.learn("scene", new[:20], update=name)
            self.score("scene", f"earlier images, {moment}")
            self.score("scene", f"the new scene, {moment}", test[:30])

    def merge(self) -> None:
        """--model's task 2 is learned again by itself, and merged into its task 1."""
        shutil.copytree(self.args.model, self.home / "merged")
        self.score("merged", "learned in turn")
        second = open_model(self.args.model).history.manifest.tasks[1].classes
        self.learn("second", task_images(self.train, second))
        hf_iod.edit(self.home / "merged", revert="task-1")
        hf_iod.merge(self.home / "merged", self.home / "second")
        self.score("merged", "learned apart, and merged")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("rows", nargs="+", choices=["few", "unlabelled", "more", "scene", "merge"])
    parser.add_argument("--model", help="a benchmark's model on DATA, for `scene` and `merge`")
    for name in ("--update", "--other", "--other-class"):
        parser.add_argument(name)
    parser.add_argument("--draw", type=int, default=0, help="the seed of the images' order")
    parser.add_argument("--training-images", action="store_true", help="for choosing settings")
    args = parser.parse_args()
    tune_allocator()
    with tempfile.TemporaryDirectory() as home:
        bench = Bench(args, Path(home))
        for row in args.rows:
            getattr(bench, row)()


if __name__ == "__main__":
    main()
