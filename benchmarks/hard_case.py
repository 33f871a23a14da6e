"""One animal taught beside the base's own classes: does either claim the other's objects?

The class is learned under a new name, so a class of the base can stand in for an animal that it
has never seen. OTHERS is a VOC dataset, whose photos of other animals must stay unmarked.
"""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path

import hf_iod
from benchmarks.training_split import training_images_only
from hf_iod.allocator import tune_allocator
from hf_iod.boxes import box_ioa, box_iou
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import partition, subsample
from hf_iod.detections import DEFAULT_THRESHOLD, Detections
from hf_iod.learning.evaluation import detect_all
from hf_iod.methods.auto import open_model
from hf_iod.metrics.voc import boxes_xyxy_of
from hf_iod.starter import SHIPPED, Starter
from hf_iod.training.run import plain_run

NAME = "my animal"
ANIMALS = {"bird", "cat", "cow", "dog", "horse", "sheep", "elephant", "bear", "zebra", "giraffe"}


def renamed(samples: list[Sample], name: str) -> list[Sample]:
    own = (sample.only({name}) for sample in samples)
    return [replace(s, boxes=tuple(b._replace(name=NAME) for b in s.boxes)) for s in own if s.boxes]


def wrong_animals(found: Detections, sample: Sample) -> int:
    """The base's animals on a taught object, or on a part or a group of them."""
    boxes = found.boxes_xyxy[[label in ANIMALS | {"teddy bear"} for label in found.labels]]
    truth = boxes_xyxy_of(sample.boxes)
    return int(((box_iou(boxes, truth) > 0.5).any(1) | (box_ioa(boxes, truth).sum(1) > 0.7)).sum())


def without(name: str, folder: Path) -> Path:
    """The shipped starter, with no rival of that name."""
    starter = Starter.load(SHIPPED)
    kept = [each != name for each in starter.about.classes]
    starter.everyday["mean"] = starter.everyday["mean"][kept]
    starter.about.classes = [each for each in starter.about.classes if each != name]
    starter.save(folder)
    return folder


def measure(args: argparse.Namespace, name: str, images: int, home: Path) -> str:
    read = training_images_only if args.training_images else read_corpus
    parts, others = (partition(read(data), ["train"]) for data in (args.data, args.others))
    train, test = subsample(renamed(parts.train, name), images), renamed(parts.held_out, name)
    photos = [s for s in others.held_out if s.only(ANIMALS).boxes and not s.only({name}).boxes]
    corpus = Corpus("renamed", {"train": train}, [NAME])
    starter = without(name, home / "starter") if args.leave_out else None
    hf_iod.learn(corpus, home / "model", keep_base_classes=True, holdout=0, starter=starter)
    model, sets = (
        open_model(home / "model"),
        (subsample(photos, 100), subsample(train, 30), subsample(test, 30)),
    )
    ranked = [detect_all(model, plain_run(), each, unknown=False) for each in sets]
    on_others, on_train, on_test = (
        [found.select(found.scores > DEFAULT_THRESHOLD) for found in each] for each in ranked
    )
    hits = [
        (box_iou(boxes_xyxy_of([box]), found.boxes_xyxy[found.labels == NAME]) > 0.5).any()
        for found, sample in zip(on_test, sets[2], strict=True)
        for box in sample.boxes
        if not box.difficult
    ]
    [head] = model.heads.values()
    return (
        f"{name}, {len(train)} images, {head.record.kind}: "
        f"marks {sum(NAME in found.labels for found in on_others)} of {len(sets[0])} other photos; "
        f"wrong animals: {sum(map(wrong_animals, on_train, sets[1]))} on {len(sets[1])} training "
        f"photos, {sum(map(wrong_animals, on_test, sets[2]))} on {len(sets[2])} held-out ones; "
        f"finds {sum(hits)} of {len(hits)} held-out objects"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("others")
    parser.add_argument("--classes", nargs="+", required=True)
    parser.add_argument("--images", nargs="+", type=int, default=[10, 1000])
    parser.add_argument("--training-images", action="store_true", help="for choosing settings")
    parser.add_argument("--leave-out", action="store_true", help="of the everyday rivals")
    args = parser.parse_args()
    tune_allocator()
    for name in args.classes:
        for images in args.images:
            with tempfile.TemporaryDirectory() as home:
                print(measure(args, name, images, Path(home)), flush=True)


if __name__ == "__main__":
    main()
