"""Trained models' speed beside the stock base's pipeline at 640 px, decoding included.

A MODEL may end in `@REVISION` and `:PRECISION`, as in model@task-1:int8.
"""

import argparse
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch
import transformers

import hf_iod
from benchmarks import stock
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import partition, subsample
from hf_iod.options import DEFAULT_BASE


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("models", nargs="+")
    parser.add_argument("--images", type=int, default=48)
    args = parser.parse_args()
    tune_allocator()
    transformers.logging.set_verbosity_error()
    samples = subsample(partition(read_corpus(args.data), ["train"]).held_out, args.images)
    paths, works = [str(sample.image) for sample in samples], [stock.detector(DEFAULT_BASE)]
    for model in args.models:
        name, _, precision = model.partition(":")
        folder, _, revision = name.partition("@")
        detector = hf_iod.load(folder, revision=revision or None, precision=precision or None)
        works.append(partial(hf_iod.predict, detector))
    theirs, *ours = stock.taking_turns(works, paths, max(len(paths) // 4, 1))
    print(f"{torch.backends.cpu.get_cpu_capability()}, {torch.get_num_threads()} threads")
    print(f"pipeline: {theirs:.3f} s an image")
    for model, taken in zip(args.models, ours, strict=True):
        print(f"{model}: {taken:.3f} s, {theirs / taken:.2f} times as fast")
    for title, source in (("first detection", paths[0]), ("a wrong path", "nowhere.jpg")):
        command = [Path(sys.executable).with_name("hf-iod"), "predict", args.models[0], source]
        taken = stock.seconds(partial(subprocess.run, command, capture_output=True))
        print(f"from the command to {title}: {taken:.1f} s")


if __name__ == "__main__":
    main()
