"""A plan: which classes each task has, and which images it is trained and scored on."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import accumulate, pairwise

from hf_iod.data.checker import clean_name, require_same_spelling
from hf_iod.data.records import Corpus, Sample
from hf_iod.detections import UNKNOWN
from hf_iod.errors import DatasetError, OptionError, suggestion

TaskSpec = str | list[list[str]]


@dataclass
class Plan:
    classes: list[list[str]]
    train: list[list[Sample]]
    test: list[Sample]
    train_splits: list[str]
    held_out: str
    ap: str = "voc"
    unknown: bool = False
    notes: list[str] = field(default_factory=list)
    plain: bool = False  # score the best 100 (query, class) pairs, with no post-processing
    score_last_only: bool = False
    set_aside: Sequence[Sample] = ()  # the whole training split, where a task may use less

    def __post_init__(self) -> None:
        for names, samples in zip(self.classes, self.train, strict=True):
            present = {box.name for sample in samples for box in sample.boxes if not box.crowd}
            if missing := [name for name in names if name not in present]:
                raise DatasetError(f"No training image has a box of: {', '.join(missing)}.")
        if not self.test:
            raise DatasetError("The dataset has no held-out image to score on.")


def task_images(samples: Sequence[Sample], classes: Sequence[str]) -> list[Sample]:
    """Every image that holds one of the classes, with the boxes of all other classes removed."""
    names = set(classes)
    return [kept for sample in samples if (kept := sample.only(names)).boxes]


def split_classes(spec: TaskSpec, classes: Sequence[str]) -> list[list[str]]:
    classes = [name for name in classes if name.casefold() != UNKNOWN]
    if spec == "all":
        return [classes]
    if isinstance(spec, str) and re.fullmatch(r"\d+(-\d+)+", spec):
        sizes = _sizes(spec, len(classes))
        return [classes[start:end] for start, end in pairwise([0, *accumulate(sizes)])]
    groups = [part.split(",") for part in spec.split(";")] if isinstance(spec, str) else spec
    groups = [[clean_name(name) for name in group] for group in groups]
    named = [name for group in groups for name in group]
    for name in (name for name in named if name not in classes):
        raise OptionError(
            f"The dataset has no class '{name}'.{suggestion(name, classes)} "
            "--tasks takes A-B, all, or names as in cat,dog;bird."
        )
    if len(set(named)) < len(named) or not all(groups) or not groups:
        raise OptionError("--tasks: each task needs a class, and a class can be in one task only.")
    return groups


def _sizes(spec: str, total: int) -> list[int]:
    sizes = [int(part) for part in spec.split("-")]
    if len(sizes) == 2 and sizes[1]:
        sizes += [sizes[1]] * ((total - sizes[0]) // sizes[1] - 1)
    if sum(sizes) != total or not all(sizes):
        raise OptionError(f"--tasks {spec} does not add up to the dataset's {total} classes.")
    return sizes


def merged(corpora: Sequence[Corpus]) -> Corpus:
    splits: dict[str, list[Sample]] = {}
    for corpus in corpora:
        for name, samples in corpus.splits.items():
            splits.setdefault(name, []).extend(samples)
    classes = list(dict.fromkeys(name for corpus in corpora for name in corpus.classes))
    require_same_spelling(classes, classes, "The datasets' '{}' and '{}'")
    return Corpus(corpora[0].format, splits, classes)
