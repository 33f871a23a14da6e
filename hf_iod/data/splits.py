"""Which images are learned from, and which are scored."""

import hashlib
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from hf_iod.data.duplicates import near_duplicate_groups
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.tree import split_named
from hf_iod.errors import OptionError, suggestion
from hf_iod.media.images import content_share

T = TypeVar("T")
DEFAULT_HOLDOUT = 0.2


@dataclass(frozen=True)
class Partition:
    train: list[Sample]
    held_out: list[Sample]
    held_out_name: str


def resolve_splits(corpus: Corpus, names: Sequence[str]) -> list[str]:
    """Check names of splits against a corpus. `val` and `valid` mean `validation`."""
    resolved: list[str] = []
    for name in names:
        both = ["train", "validation"] if name == "trainval" else [split_named(name) or name]
        if both[0] not in corpus.splits:
            raise OptionError(
                f"The dataset has no split '{name}'. It has: {', '.join(corpus.splits)}."
                + suggestion(name, corpus.splits)
            )
        resolved += [split for split in both if split in corpus.splits]
    return list(dict.fromkeys(resolved))


def samples_of(corpus: Corpus, splits: Collection[str]) -> list[Sample]:
    return [sample for name, split in corpus.splits.items() if name in splits for sample in split]


def partition(
    corpus: Corpus, train_splits: Collection[str], holdout: float | None = None
) -> Partition:
    """Hold out every other split, and a share of the rest: by default, only if there is none."""
    others = [name for name in corpus.splits if name not in train_splits]
    if holdout is None:
        holdout = 0 if others else DEFAULT_HOLDOUT
    train, held_out = hold_out(samples_of(corpus, train_splits), holdout, "held out")
    share = [f"about {holdout:.0%} of the training images, chosen by a hash"] if holdout else []
    name = " + ".join(others + share) or "no image"
    return Partition(train, samples_of(corpus, others) + held_out, name)


def hold_out(
    samples: Sequence[Sample], share: float, purpose: str
) -> tuple[list[Sample], list[Sample]]:
    """The rest, and about a `share` of `samples`, drawn by a hash of their content.

    Near-duplicates stay on one side, and every class keeps at least half of its images.
    """
    if not (share and samples):
        return list(samples), []

    def classes_in(indices: Sequence[int]) -> Counter[str]:
        names = ({box.name for box in samples[i].boxes if not box.crowd} for i in indices)
        return Counter(name for each in names for name in each)

    def draw(group: list[int]) -> float:
        """That of one member, picked by another hash: the least of many would always be small."""
        member = min(group, key=lambda i: content_share(samples[i].image, "member"))
        return content_share(samples[member].image, purpose)

    totals, taken, held = classes_in(range(len(samples))), Counter[str](), set[int]()
    for value, group in sorted((draw(group), group) for group in near_duplicate_groups(samples)):
        more = classes_in(group)
        spares_classes = all(taken[name] + more[name] <= totals[name] / 2 for name in more)
        if value < share and spares_classes and len(held) + len(group) < len(samples):
            taken += more
            held.update(group)
    rest = [sample for index, sample in enumerate(samples) if index not in held]
    return rest, [samples[index] for index in sorted(held)]


def subsample(items: Sequence[T], most: int) -> list[T]:
    """`most` of them at even steps, or all if there are no more."""
    count = min(len(items), most)
    return [items[index * len(items) // count] for index in range(count)]


def some_of_each_class(
    samples: Sequence[Sample],
    classes: Sequence[str],
    images_per_class: int,
    objects_per_image: int = 8,
) -> list[Sample]:
    """Images from all over `samples`, each cut down to its largest objects of each class."""
    import torch  # slow to import

    counts, chosen = Counter[str](), []
    order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    for sample in (samples[index].only(classes) for index in order):
        taken, boxes = Counter[str](), []
        for box in sorted(sample.boxes, key=lambda box: -box.w * box.h):
            if not box.crowd and counts[box.name] < images_per_class:
                taken[box.name] += 1
                boxes += [box] * (taken[box.name] <= objects_per_image)
        if boxes:
            counts.update(taken.keys())
            chosen.append(replace(sample, boxes=tuple(boxes)))
    return chosen


def fingerprint(samples: Sequence[Sample], digests: Sequence[int]) -> str:
    """Recognises images and their labels wherever they lie, without giving away a file's name."""
    digest = hashlib.sha256()
    for sample, content in zip(samples, digests, strict=True):
        digest.update(repr((content, [box[:7] for box in sample.boxes])).encode())
    return digest.hexdigest()[:16]
