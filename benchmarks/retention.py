"""How many of a revision's detections a later one keeps, on pictures without its new classes."""

import argparse

import hf_iod
from hf_iod.allocator import tune_allocator
from hf_iod.data.reading import read_corpus
from hf_iod.learning.unseen import samples_to_score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("model")
    parser.add_argument("--revision", default="task-1", help="the earlier one")
    args = parser.parse_args()
    tune_allocator()
    earlier, later = (hf_iod.load(args.model, revision=r) for r in (args.revision, None))
    samples = samples_to_score(read_corpus(args.data), None, later.model.history)
    new = set(later.classes) - set(earlier.classes)
    paths = [sample.image for sample in samples if not sample.only(new).boxes]
    pairs = zip(hf_iod.predict(earlier, paths), hf_iod.predict(later, paths), strict=True)
    kept = [each in now["detections"] for then, now in pairs for each in then["detections"]]
    print(
        f"{sum(kept)} of {len(kept)} detections on {len(paths)} pictures stay exactly as they were"
    )


if __name__ == "__main__":
    main()
