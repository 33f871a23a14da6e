"""Which of a dataset's classes a `learn` teaches."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from hf_iod.console import say
from hf_iod.data.checker import clean_name, require_same_spelling
from hf_iod.data.records import Corpus, Sample
from hf_iod.detections import UNKNOWN
from hf_iod.errors import DatasetError, OptionError, suggestion
from hf_iod.hub.manifest import Manifest, State
from hf_iod.options import names_in


def in_present_names(corpus: Corpus, state: State) -> Corpus:
    """A label that a class of the model once had is read as that class."""
    former = {old: new for old, new in state.former_names.items() if old in corpus.classes}
    if not former:
        return corpus
    for old, new in former.items():
        say(f"Reading the label '{old}' as '{new}', which it was renamed to.")

    def renamed(sample: Sample) -> Sample:
        boxes = (box._replace(name=former.get(box.name, box.name)) for box in sample.boxes)
        return replace(sample, boxes=tuple(boxes))

    classes = list(dict.fromkeys(former.get(name, name) for name in corpus.classes))
    return replace(
        corpus,
        splits={name: list(map(renamed, samples)) for name, samples in corpus.splits.items()},
        classes=classes,
        unused_classes=[name for name in corpus.unused_classes if name not in classes],
    )


def asked_names(entries: list[str] | None, corpus: Corpus, state: State) -> list[str]:
    """The classes that an option names, as the model calls them now."""
    known = {*corpus.classes, *corpus.unused_classes, *state.columns, *state.former_names}
    return [state.former_names.get(n, n) for n in map(clean_name, names_in(entries, known))]


def classes_to_update(asked: list[str], manifest: Manifest, train: Sequence[Sample]) -> list[str]:
    """`all` is of the learned classes. One of the base's is updated only by name, from boxes."""
    known, learned, with_boxes = (
        manifest.classes,
        manifest.learned_classes,
        classes_with_boxes(train),
    )
    if not asked:
        return []
    if asked == ["all"] and "all" not in known:
        if names := [name for name in learned if name in with_boxes]:
            return names
        raise DatasetError(
            "--update all: these images have no box of a class that the model learned. To correct "
            "false detections with images that have no objects, name the classes: --update a,b."
        )
    for name in (name for name in asked if name not in known):
        hint = suggestion(name, known) or " Name a new class with --classes."
        raise OptionError(f"--update: the model has no class '{name}'.{hint}")
    for name in sorted(set(asked).difference(learned, with_boxes)):
        raise OptionError(
            f"--update: '{name}' is the base's own class, which images without it cannot correct. "
            f"Remove it with `hf-iod edit --drop`, or give images with boxes of it."
        )
    return list(dict.fromkeys(asked))


def require_declared(corpus: Corpus, known: Collection[str], asked: list[str]) -> None:
    declared = corpus.classes + corpus.unused_classes
    for name in sorted(set(asked).difference(declared, known)):
        raise OptionError(f"The dataset has no class '{name}'.{suggestion(name, declared)}")


def new_classes(
    corpus: Corpus,
    train: Sequence[Sample],
    known: Collection[str],
    dropped: set[str],
    asked: list[str],
) -> tuple[list[str], list[str]]:
    """The classes to learn, and a sentence on each kind that is skipped."""
    require_declared(corpus, known, asked)
    wanted = set(asked or corpus.classes)
    require_same_spelling(wanted, known)
    reasons = {
        "already known (--update improves a known class with new images)": set(known),
        "dropped from the model (--classes learns it again)": set() if asked else dropped,
        "a reserved name": {name for name in wanted if name.casefold() == UNKNOWN},
        "only boxes that are marked as crowds (iscrowd), which are not learned": {
            box.name for sample in train for box in sample.boxes
        }
        - classes_with_boxes(train),
        "no training box": wanted - classes_with_boxes(train),
    }
    skipped = []
    for reason, names in reasons.items():
        if names := wanted & names:
            skipped.append(f"Skipping {', '.join(sorted(names))}: {reason}.")
            wanted -= names
    if corpus.unused_classes and not asked:
        skipped.append(f"Skipping {', '.join(corpus.unused_classes)}: declared, but with no box.")
    return [name for name in corpus.classes if name in wanted], skipped


def without_case_clashes(base_classes: Sequence[str], own: Collection[str]) -> list[str]:
    """A model with both `Car` and the base's `car` could not tell which a dataset means."""
    spelling = {name.casefold(): name for name in own}
    clashes = [name for name in base_classes if spelling.get(name.casefold(), name) != name]
    if clashes:
        say(f"Leaving out the base's {', '.join(clashes)}: the model has its own, in another case.")
    return [name for name in base_classes if name not in clashes]


def classes_with_boxes(samples: Sequence[Sample]) -> set[str]:
    return {box.name for sample in samples for box in sample.boxes if not box.crowd}
