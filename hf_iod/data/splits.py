"""Which images are learned from, and which are scored."""

import hashlib
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from hf_iod.data.images import content_share
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.tree import split_named
from hf_iod.errors import OptionError, suggestion

HELD_OUT_SHARE = 0.2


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


def partition(corpus: Corpus, train_splits: Collection[str]) -> Partition:
    """Hold out every other split, or, if there is none, a share chosen by the images' content."""
    train = samples_of(corpus, train_splits)
    if others := [name for name in corpus.splits if name not in train_splits]:
        return Partition(train, samples_of(corpus, others), " + ".join(others))
    kept, held_out = divide(train, HELD_OUT_SHARE, "held out")
    name = f"{HELD_OUT_SHARE:.0%} of the images, held out by a hash of their content"
    return Partition(kept, held_out, name)


def divide(samples: list[Sample], share: float, purpose: str) -> tuple[list[Sample], list[Sample]]:
    """The rest, and a share of `samples`. An image falls on the same side in any dataset."""
    sides: tuple[list[Sample], list[Sample]] = [], []
    for sample in samples:
        sides[content_share(sample.image, purpose) < share].append(sample)
    return sides


def thinned(samples: list[Sample], most: int) -> list[Sample]:
    """Up to `most` of them, at even steps."""
    return samples[:: math.ceil(len(samples) / most)]


def fingerprint(corpus: Corpus) -> str:
    """Recognises a dataset again, wherever it lies, without giving away any file's name."""
    sizes = {name: sorted(s.size_wh for s in split) for name, split in corpus.splits.items()}
    return hashlib.sha256(repr(sizes).encode()).hexdigest()[:16]
