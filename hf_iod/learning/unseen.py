"""Keeping the images that a model trained on out of its scores."""

import hashlib
from collections.abc import Iterable, Sequence

from hf_iod.console import say
from hf_iod.data.duplicates import copies_among
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import DEFAULT_HOLDOUT, resolve_splits, samples_of
from hf_iod.errors import DatasetError
from hf_iod.hub.history import History
from hf_iod.hub.manifest import Task
from hf_iod.media.images import ImageSource, content_digest, content_share
from hf_iod.prefetch import prefetch


class ImageDigests:
    """Reads each image once, however many tasks ask."""

    def __init__(self) -> None:
        self._known: dict[ImageSource, int] = {}

    def of(self, samples: Sequence[Sample]) -> list[int]:
        new = [sample.image for sample in samples if sample.image not in self._known]
        self._known.update(zip(new, prefetch(content_digest, new), strict=True))
        return [self._known[sample.image] for sample in samples]


def unseen(
    samples: Sequence[Sample],
    corpus: Corpus,
    histories: Sequence[History],
    digests: ImageDigests,
    also_seen: Iterable[int] = (),
) -> list[Sample]:
    """Those of the corpus's `samples` that the models did not train on, nor on a copy in it."""
    seen = set(also_seen)
    for history in histories:
        seen |= history.image_digests()
        for task in (history.manifest.tasks[n - 1] for n in history.manifest.state().tasks):
            if not task.has_image_digests:
                seen.update(digests.of(_trained_on_by_splits(task, corpus)))
    fresh, every = unseen_of(samples, seen, digests), samples_of(corpus, corpus.splits)
    trained_on = set(every).difference(unseen_of(every, seen, digests))
    if copies := set(copies_among(fresh, list(trained_on))):
        say(f"{len(copies)} images are copies of training images, so they are not scored.")
    return [sample for sample in fresh if sample not in copies]


def unseen_of(samples: Sequence[Sample], seen: set[int], digests: ImageDigests) -> list[Sample]:
    pairs = zip(samples, digests.of(samples), strict=True)
    return [sample for sample, digest in pairs if digest not in seen]


def _trained_on_by_splits(task: Task, corpus: Corpus) -> list[Sample]:
    """A task with no digests has only its splits' names, and a hash of the images' sizes."""
    samples = samples_of(corpus, task.train_splits)
    if corpus.splits.keys() - set(task.train_splits):
        return samples
    sizes = {name: sorted(s.size_wh for s in split) for name, split in corpus.splits.items()}
    if task.dataset != hashlib.sha256(repr(sizes).encode()).hexdigest()[:16]:
        return []
    return [s for s in samples if content_share(s.image, "held out") >= DEFAULT_HOLDOUT]


def samples_to_score(
    corpus: Corpus,
    split: list[str] | None,
    histories: Sequence[History],
    must_be_unseen: bool = False,
) -> list[Sample]:
    """Every image of the splits asked for, or of the corpus, that the model did not train on."""
    names = resolve_splits(corpus, split) if split else list(corpus.splits)
    samples = samples_of(corpus, names)
    fresh = unseen(samples, corpus, histories, ImageDigests())
    if fresh:
        left_out = len(samples) - len(fresh)
        reason = f", and leaving out {left_out} that the model trained on" if left_out else ""
        say(f"Scoring on {len(fresh)} images{reason}.")
        tasks = (task for history in histories for task in history.manifest.tasks)
        if not left_out and not all(task.has_image_digests for task in tasks):
            say("Format version 1 kept no record of its training images: make sure these are not.")
        return fresh
    if must_be_unseen:
        raise DatasetError(f"The model trained on all {len(samples)} of these images. Give others.")
    if not split:
        raise DatasetError(
            f"The model trained on all {len(samples)} of these images, so a score would be too "
            f"high. Give other images, or --split {','.join(names)} to score these all the same."
        )
    say(f"The model trained on all {len(samples)} of these images, so the scores are too high.")
    return samples
