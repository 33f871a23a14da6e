"""Steps that several commands begin with."""

import os
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from hf_iod.console import say
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import Partition, fingerprint, partition, resolve_splits, samples_of
from hf_iod.errors import DatasetError

if TYPE_CHECKING:
    from hf_iod.hub.history import Task

PathLike = str | os.PathLike[str]


def scored_samples(
    corpus: Corpus, split: list[str] | None, tasks: Sequence["Task"] = ()
) -> list[Sample]:
    """The splits asked for, or else the images that `tasks` did not train on."""
    if split:
        names = resolve_splits(corpus, split)
        samples, name = samples_of(corpus, names), " + ".join(names)
    else:
        trained = {name for task in _tasks_on(corpus, tasks) or tasks for name in task.train_splits}
        if fingerprint(corpus) not in {task.dataset for task in tasks}:
            trained.add("train")
        parts = unseen_partition(corpus, trained, tasks)
        samples, name = parts.held_out, parts.held_out_name
        if trained >= corpus.splits.keys():
            name += f" (--split {','.join(corpus.splits)} scores them all)"
    if not samples:
        raise DatasetError("There is no held-out image to score. Choose a split with --split.")
    say(f"Scoring on {len(samples)} images: {name}.")
    return samples


def unseen_partition(corpus: Corpus, splits: Collection[str], tasks: Sequence["Task"]) -> Partition:
    """Train on `splits`, and hold out no image that `tasks` trained on, if that leaves any."""
    parts = partition(corpus, splits)
    others = {frozenset(task.train_splits) for task in _tasks_on(corpus, tasks)} - {
        frozenset(splits)
    }
    seen = {sample.image for each in others for sample in partition(corpus, each).train}
    unseen = [sample for sample in parts.held_out if sample.image not in seen]
    if len(unseen) == len(parts.held_out):
        return parts
    if not unseen:
        caveat = "which some task may have trained on, so that its AP is too high"
        return replace(parts, held_out_name=f"{parts.held_out_name}, {caveat}")
    name = f"{parts.held_out_name}, without the images that some task trained on"
    return Partition(parts.train, unseen, name)


def _tasks_on(corpus: Corpus, tasks: Sequence["Task"]) -> list["Task"]:
    """Those that may have used this dataset, as it is or as it was before an edit."""
    digest, classes = fingerprint(corpus), set(corpus.classes)
    return [task for task in tasks if task.dataset == digest or classes >= set(task.classes)]
