"""What a CPU precision does to a trained model's AP."""

import argparse

from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import partition, subsample
from hf_iod.learning.evaluation import detect_all, scores_of
from hf_iod.methods.auto import open_model
from hf_iod.options import RunOptions
from hf_iod.training.run import plain_run


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("precisions", nargs="+", choices=["float32", "auto", "int8"])
    parser.add_argument("--images", type=int, default=1000)
    args = parser.parse_args()
    tune_allocator()
    samples = subsample(partition(read_corpus(args.data), ["train"]).held_out, args.images)
    for precision in args.precisions:
        model = open_model(args.model)
        found = detect_all(model, plain_run(RunOptions(precision=precision)), samples, False)
        scores = scores_of(model, found, samples, "coco")
        figures = f"COCO AP {scores['map']:.2f}, AP50 {scores['map50']:.2f}"
        print(f"{precision}: {figures} on {len(samples)} images", flush=True)


if __name__ == "__main__":
    main()
