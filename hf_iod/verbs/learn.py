"""`learn`: add one task to a model folder."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from hf_iod.console import say
from hf_iod.data.checker import clean_name, require_same_spelling
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import UNKNOWN, Corpus, Sample
from hf_iod.data.splits import fingerprint, resolve_splits
from hf_iod.errors import DatasetError, OptionError, suggestion
from hf_iod.methods.inference import retention_caveat
from hf_iod.methods.start import find_start
from hf_iod.methods.teaching import Assignment, Teacher
from hf_iod.training.run import learning_run
from hf_iod.verbs.common import PathLike, unseen_partition


def learn(data: Any, model: PathLike, **options: Any) -> dict[str, Any]:
    """Teach the model in the folder `model` the new classes of `data`, as its next revision.

    Returns the task's `revision`, `classes`, `notes`, `held_out` and `metrics`.
    """
    folder = Path(model).expanduser()
    start = find_start(folder, options)
    settings = start.options
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    say(corpus.summary())
    splits = resolve_splits(corpus, settings.train_split)
    parts = unseen_partition(corpus, splits, start.history.manifest.tasks if start.history else [])
    with learning_run(folder, settings) as run:
        detector = start.model()
        manifest = detector.history.manifest
        classes = _new_classes(corpus, parts.train, manifest.classes, settings.classes)
        train = [sample.only({*classes, *manifest.classes}) for sample in parts.train]
        record = {
            "dataset": fingerprint(corpus),
            "train_splits": splits,
            "held_out": parts.held_out_name,
        }
        assignment = Assignment(classes, train, parts.held_out, record)
        task = Teacher(detector, folder, settings, run).teach(assignment)
    say(f"Scored on {len(parts.held_out)} images: {task.held_out}.")
    if caveat := retention_caveat(detector):
        say(caveat)
    report = task.model_dump(include={"classes", "notes", "held_out", "metrics"})
    return {"revision": detector.history.manifest.revisions[-1], **report}


def _new_classes(
    corpus: Corpus, train: list[Sample], known: Collection[str], asked: list[str] | None
) -> list[str]:
    declared = corpus.classes + corpus.unused_classes
    wanted = set(map(clean_name, asked or corpus.classes))
    for name in sorted(wanted.difference(declared, known)):
        raise OptionError(f"The dataset has no class '{name}'.{suggestion(name, declared)}")
    require_same_spelling(wanted, known)
    with_boxes = {box.name for sample in train for box in sample.boxes if not box.crowd}
    reasons = {
        "already known": set(known),
        "a reserved name": {name for name in wanted if name.casefold() == UNKNOWN},
        "no training box": wanted - with_boxes,
    }
    skipped = []
    for reason, names in reasons.items():
        if names := wanted & names:
            skipped.append(f"Skipping {', '.join(sorted(names))}: {reason}.")
            wanted -= names
    if not wanted:
        raise DatasetError(" ".join(["There is nothing new to learn.", *skipped]))
    if corpus.unused_classes and not asked:
        skipped.append(f"Skipping {', '.join(corpus.unused_classes)}: declared, but with no box.")
    for line in skipped:
        say(line)
    return [name for name in corpus.classes if name in wanted]
