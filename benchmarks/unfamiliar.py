"""The share of pictures that a model flags as unfamiliar: its own dataset's, and others'."""

import argparse

import hf_iod
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import partition, subsample


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("data", nargs="+", help="its own dataset, and then others")
    parser.add_argument("--images", type=int, default=50, help="of each other dataset")
    args = parser.parse_args()
    tune_allocator()
    own, *others = (partition(read_corpus(data), ["train"]).held_out for data in args.data)
    latest, first = hf_iod.load(args.model), hf_iod.load(args.model, revision="task-1")
    untaught = [s for s in own if s.boxes and not s.only(first.classes).boxes]
    rows = [("its own held-out pictures", latest, own)]
    rows += [("at task-1, those with only later classes", first, untaught)]
    rows += [
        (n, latest, subsample(s, args.images)) for n, s in zip(args.data[1:], others, strict=True)
    ]
    for title, detector, samples in rows:
        results = hf_iod.predict(detector, [sample.image for sample in samples])
        print(
            f"{title}: {sum(each['unfamiliar'] for each in results)} of {len(results)}", flush=True
        )


if __name__ == "__main__":
    main()
