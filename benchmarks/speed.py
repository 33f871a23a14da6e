"""hf-iod against plain transformers and PEFT: the same images, size and threads, in one run.

It uses a GPU if there is one. --random-base needs no download, and shows speed only.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from functools import cached_property, partial
from itertools import pairwise
from pathlib import Path
from statistics import median, mode
from typing import Any
from unittest.mock import patch

import transformers

import hf_iod
from benchmarks import stock
from benchmarks.stock import seconds
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import partition
from hf_iod.options import DEFAULT_BASE
from hf_iod.training.run import Run

SCHEDULES = [{"adapt": "never"}, {"adapt": "always", "max_steps": 200}, {}]
WARM_UP, STEPS = 4, 16


class Bench:
    def __init__(self, data: Corpus, base: str, images: int, minutes: float, home: Path) -> None:
        self.fine_tuning_seconds = 60 * minutes
        self.whole, self.base, self.home = data, base, home
        train = [sample for sample in self.whole.splits["train"] if sample.boxes]
        self.samples = train[:: max(len(train) // images, 1)][:images]
        self.paths: list[Any] = [str(sample.image) for sample in self.samples[:30]]
        usual = mode(sample.size_wh for sample in train)
        alike = [sample for sample in train if sample.size_wh == usual]
        self.few = self.corpus(alike[:4])  # of one size, so that the baseline pads nothing

    def corpus(self, samples: list[Sample]) -> Corpus:
        """Every fifth image is held out."""
        train = [sample for index, sample in enumerate(samples) if index % 5]
        return replace(self.whole, splits={"train": train, "test": samples[::5]})

    def learn(self, name: str, corpus: Corpus, **options: Any) -> tuple[Path, float]:
        """The folder, and the median time of a training step after the first epoch."""
        ends: list[float] = []
        with patch.object(Run, "log", lambda *_: ends.append(time.perf_counter())):
            if "method" not in options and (self.home / "dinov2").exists():
                options.setdefault("second_look", self.home / "dinov2")
            hf_iod.learn(corpus, self.home / name, base=self.base, image_size=640, **options)
        steps = [later - earlier for earlier, later in pairwise(ends[WARM_UP:])]
        return self.home / name, median(steps or [0])

    @cached_property
    def expert(self) -> tuple[Path, float]:
        return self.learn("expert", self.few, adapt="always", max_steps=STEPS)

    @cached_property
    def dual_path(self) -> tuple[Path, float]:
        return self.learn("dual-path", self.few, method="dual-path", max_steps=STEPS, head_steps=0)

    @cached_property
    def pipeline(self) -> Any:
        return stock.detector(self.base)

    def predicting(self, *folders: Path, with_pipeline: bool = False) -> list[float]:
        works = [partial(hf_iod.predict, hf_iod.load(folder)) for folder in folders]
        return stock.taking_turns([self.pipeline] * with_pipeline + works, self.paths)

    def predict(self) -> None:
        linear = self.learn("linear", self.few, adapt="never", second_look="none")[0]
        models = linear, self.expert[0], self.dual_path[0]
        theirs, *ours = self.predicting(*models, with_pipeline=True)
        for name, time_taken in zip(
            ("predict, on the base alone", "predict, one expert", "predict, dual-path"),
            ours,
            strict=True,
        ):
            report(name, theirs, time_taken)

    def step(self) -> None:
        trainer, batch = stock.Trainer(self.base, self.whole.classes, 48), self.few.splits["train"]
        pairs = [[batch[i % 3], batch[(i + 1) % 3]] for i in range(STEPS)]
        theirs = median([seconds(partial(trainer.step, pair)) for pair in pairs][WARM_UP:])
        report("a step of Dual-Path", theirs, self.dual_path[1])

    def task(self) -> None:
        corpus = self.corpus(self.samples)
        ours = seconds(lambda: self.learn("task", corpus, adapt="never"))
        theirs = seconds(lambda: stock.detector(self.base)([str(s.image) for s in self.samples]))
        report(f"learn on {len(self.samples)} images, loading included", theirs, ours)

    def growth(self) -> None:
        cache = {"cache_dir": self.home / "cache"}
        for folder, adapt, tasks in (
            ("one", "never", 1),
            ("many", "never", 50),
            ("two", "always", 2),
        ):
            for number in range(tasks):
                name = f"{adapt} {number}"
                renamed = [
                    replace(s, boxes=tuple(b._replace(name=name) for b in s.boxes))
                    for s in self.samples[:2]
                ]
                corpus = Corpus("renamed", {"train": renamed[:1], "test": renamed[1:]}, [name])
                self.learn(folder, corpus, adapt=adapt, max_steps=1, **cache)
        folders = [self.home / name for name in ("one", "many", "two")]
        for name, folder, each in zip(
            ("1 task", "50 tasks", "2 experts"), folders, self.predicting(*folders), strict=True
        ):
            size = sum(path.stat().st_size for path in folder.rglob("*.*")) / 1e6
            print(f"{name}: {each:.3f} s an image, {size:.1f} MB", flush=True)

    def accuracy(self) -> None:
        """Longer and longer schedules, each from nothing, until one is as good as fine-tuning."""
        parts = partition(self.whole, ["train"])
        trainer = stock.Trainer(self.base, self.whole.classes)
        steps = trainer.train_for(self.fine_tuning_seconds, parts.train)
        target = trainer.map50(parts.held_out)
        print(f"fine-tuning: {steps} steps, AP50 {target:.1f}", flush=True)
        training = replace(self.whole, splits={"train": parts.train, "test": parts.train[:1]})
        for index, options in enumerate(SCHEDULES):
            ours = seconds(partial(self.learn, f"accuracy-{index}", training, **options))
            reached = hf_iod.evaluate(self.home / f"accuracy-{index}", self.whole)["map50"]
            report(f"learn with {options}, to AP50 {reached:.1f}", self.fine_tuning_seconds, ours)
            if reached >= target:
                return

    def help(self) -> None:
        command = [Path(sys.executable).with_name("hf-iod"), "--help"]
        taken = median(
            seconds(lambda: subprocess.run(command, capture_output=True, check=True))
            for _ in range(3)
        )
        print(f"hf-iod --help: {taken:.2f} s", flush=True)


def report(name: str, theirs: float, ours: float) -> None:
    print(
        f"{name}: baseline {theirs:.3f} s, hf-iod {ours:.3f} s, {theirs / ours:.2f} times as fast",
        flush=True,
    )


def centred(sample: Sample) -> Sample:
    w, h = sample.size_wh
    boxes = (box._replace(x=w / 4, y=h / 4, w=w / 2, h=h / 2) for box in sample.boxes[:1])
    return replace(sample, boxes=tuple(boxes))


def random_base(folder: Path) -> str:
    """Of the default base's size, with one of DINOv2-small's beside it."""
    config = transformers.DetrConfig(
        backbone_config=transformers.ResNetConfig(out_indices=[2, 3, 4])
    )
    transformers.DetrForObjectDetection(config).save_pretrained(folder)
    transformers.DetrImageProcessor().save_pretrained(folder)
    small = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, image_size=518)
    transformers.Dinov2Model(small).save_pretrained(folder.with_name("dinov2"))
    return str(folder)


def main() -> None:
    rows = ["help", "predict", "step", "task", "growth", "accuracy"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--rows", nargs="+", choices=rows, default=rows)
    parser.add_argument("--images", type=int, default=100, help="for the row `task`")
    parser.add_argument("--minutes", type=float, default=30, help="for the row `accuracy`")
    parser.add_argument("--random-base", action="store_true")
    args = parser.parse_args()
    tune_allocator()
    transformers.logging.set_verbosity_error()
    with tempfile.TemporaryDirectory() as scratch:
        base = random_base(Path(scratch, "base")) if args.random_base else DEFAULT_BASE
        corpus = read_corpus(args.data)
        if args.random_base:  # such a base boxes only the middle of an image
            splits = {name: list(map(centred, each)) for name, each in corpus.splits.items()}
            corpus = replace(corpus, splits=splits)
        bench = Bench(corpus, base, args.images, args.minutes, Path(scratch))
        for row in args.rows:
            getattr(bench, row)()


if __name__ == "__main__":
    main()
