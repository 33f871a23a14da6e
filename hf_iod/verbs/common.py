"""Steps that several commands begin with."""

import os
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

from hf_iod.console import say
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import fingerprint, partition, resolve_splits, samples_of
from hf_iod.errors import DatasetError

if TYPE_CHECKING:
    from hf_iod.hub.history import Task

PathLike = str | os.PathLike[str]


def trained_splits(tasks: Sequence["Task"], corpus: Corpus, exactly: bool = False) -> set[str]:
    """Those of the tasks that used this dataset. If none did, and not `exactly`, of every task."""
    digest = fingerprint(corpus)
    relevant = [task for task in tasks if task.dataset == digest] or ([] if exactly else tasks)
    return {name for task in relevant for name in task.train_splits}


def scored_samples(
    corpus: Corpus, split: list[str] | None, trained: Collection[str]
) -> list[Sample]:
    if split:
        names = resolve_splits(corpus, split)
        samples, name = samples_of(corpus, names), " + ".join(names)
    else:
        parts = partition(corpus, {"train", *trained})
        samples, name = parts.held_out, parts.held_out_name
    if not samples:
        raise DatasetError("There is no held-out image to score. Choose a split with --split.")
    say(f"Scoring on {len(samples)} images: {name}.")
    return samples


def require_same_spelling(names: Iterable[str], known: Iterable[str]) -> None:
    spelling = {name.casefold(): name for name in known}
    for name in names:
        if spelling.get(name.casefold(), name) != name:
            raise DatasetError(
                f"The dataset's '{name}' and the model's '{spelling[name.casefold()]}' differ only "
                "in case. Spell them alike if they are one class, and rename one if they are two."
            )
