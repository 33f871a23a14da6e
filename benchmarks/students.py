"""A student's share of its teacher's COCO AP, when it is distilled with no labels."""

import argparse
import time

import hf_iod
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("teacher")
    parser.add_argument("out", help="each student is saved as OUT-SIZE")
    parser.add_argument("--sizes", nargs="+", default=["small", "tiny"])
    parser.add_argument("--effort")
    args = parser.parse_args()
    tune_allocator()
    pictures = [sample.image for sample in read_corpus(args.data).splits["train"]]
    theirs = hf_iod.evaluate(args.teacher, args.data, ap="coco")
    print(f"teacher: COCO AP {theirs['map']:.1f}, AP50 {theirs['map50']:.1f}", flush=True)
    for size in args.sizes:
        began, out = time.perf_counter(), f"{args.out}-{size}"
        hf_iod.distill(args.teacher, pictures, out=out, size=size, effort=args.effort)
        seconds, ours = time.perf_counter() - began, hf_iod.evaluate(out, args.data, ap="coco")
        print(
            f"{size}: COCO AP {ours['map']:.1f} ({ours['map'] / theirs['map']:.0%}), "
            f"AP50 {ours['map50']:.1f}, in {seconds:.0f} s",
            flush=True,
        )


if __name__ == "__main__":
    main()
