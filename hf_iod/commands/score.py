"""`score`: any tool's predictions against a dataset's labels."""

import os
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from hf_iod.boxes import box_size
from hf_iod.commands.options import ScoreOptions
from hf_iod.console import say
from hf_iod.data.checker import clean_name, require_same_spelling
from hf_iod.data.parsing import read_json, text
from hf_iod.data.prediction_files import require_human_labels
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import FRACTION_LIMIT, Corpus, Sample
from hf_iod.data.splits import resolve_splits, samples_of
from hf_iod.data.tree import fold, path_parts, shared_start
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.errors import DatasetError, OptionError, suggestion
from hf_iod.metrics.scores import Scores, score_detections
from hf_iod.options import names_in


def score(predictions: Any, data: Any, **options: Any) -> Scores:
    """`predictions` is what `predict` returns, or a JSON file of it. Images match by file name."""
    settings = ScoreOptions.parse(options)
    is_file = isinstance(predictions, str | os.PathLike)
    entries = _checked(read_json(Path(predictions).expanduser()) if is_file else predictions)
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    require_human_labels(corpus)
    declared = corpus.classes + corpus.unused_classes
    asked = names_in(settings.known, declared) or corpus.classes
    known = [name for name in map(clean_name, asked) if name != UNKNOWN]
    for name in (name for name in known if name not in declared):
        raise OptionError(f"The dataset has no class '{name}'.{suggestion(name, declared)}")
    require_same_spelling(known, {label for _, found in entries for label in found.labels})
    by_image = _by_image(entries, corpus, settings.skip_bad)
    predicted = [  # a split that the tool never saw would count as wholly missed
        name
        for name, split in corpus.splits.items()
        if any(sample.image in by_image for sample in split)
        and (name != "train" or len(corpus.splits) == 1)
    ]
    names = resolve_splits(corpus, settings.split) if settings.split else predicted
    samples = samples_of(corpus, names)
    if not any(sample.image in by_image for sample in samples):
        raise DatasetError("None of the predictions is for an image to be scored; see --split.")
    say(f"Scoring on {len(samples)} images: {' + '.join(names)}.")
    if absent := sum(sample.image not in by_image for sample in samples):
        say(f"{absent} of them have no entry in the predictions, so their objects count as missed.")
    detections = [by_image.get(sample.image, Detections.of([], [], [])) for sample in samples]
    _require_comparable(detections, samples, declared)
    for found in detections:
        found.labels[~np.isin(found.labels, known)] = UNKNOWN
    objects = [sample.boxes for sample in samples]
    unknown = settings.known is not None or UNKNOWN in corpus.classes
    return score_detections(detections, objects, list(dict.fromkeys(known)), settings.ap, unknown)


def _require_comparable(
    detections: list[Detections], samples: list[Sample], classes: list[str]
) -> None:
    """Either mistake would give a score of 0, which says nothing of the predictions."""
    found = Detections.joined(detections)
    labels = set(found.labels) - {UNKNOWN}
    if foreign := ", ".join(sorted(labels.difference(classes))[:5]):
        if labels.isdisjoint(classes):
            raise DatasetError(
                f"No predicted label ({foreign}) is a class of the dataset "
                f"({', '.join(classes[:10])}). Give the predictions the dataset's names."
            )
        say(f"These predicted labels are no class of the dataset, and count as unknown: {foreign}.")
    boxes, longest = found.boxes_xyxy, max(max(sample.size_wh) for sample in samples)
    if len(boxes) and boxes.max() < FRACTION_LIMIT < longest:
        raise DatasetError("The predicted boxes look like fractions of the image. Give pixels.")
    if len(boxes) and (box_size(boxes) < 0).any(1).mean() > 0.25:
        raise DatasetError("Many predicted boxes end before they begin. Give corners, not sizes.")


def _checked(entries: Any) -> list[tuple[str, Detections]]:
    checked = []
    for index, entry in enumerate(entries if isinstance(entries, list) else [{}]):
        try:
            found = Detections.from_json(entry["detections"])
            if not (np.isfinite(found.scores).all() and np.isfinite(found.boxes_xyxy).all()):
                raise ValueError("a score or a corner is not a number")
            labels = (clean_name(text(label)) for label in found.labels)
            found = Detections.of(labels, found.scores, found.boxes_xyxy)
            tiles = max(int(entry.get("tiles", 1)), 1)
            checked.append((os.fspath(entry["image"]), replace(found, views=tiles)))
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise DatasetError(
                f"Entry {index} of the predictions is not in the form that `predict --json` "
                f"prints ({type(error).__name__}: {error})."
            ) from None
    return checked


def _by_image(
    entries: list[tuple[str, Detections]], corpus: Corpus, skip_bad: bool
) -> dict[Any, Detections]:
    by_name: dict[str, list[Sample]] = defaultdict(list)
    for split in corpus.splits.values():
        for sample in split:
            by_name[fold(Path(str(sample.image)).name)].append(sample)
    by_image = {}
    for written, found in entries:
        parts = path_parts(written) or [""]
        candidates = by_name.get(fold(parts[-1]))
        if not candidates:
            problem = f"The predictions name '{written}', which is not in the dataset."
            if not skip_bad:
                raise DatasetError(f"{problem} Pass --skip-bad to leave such entries out.")
            say(problem)
            continue
        depths = [
            shared_start(reversed(parts), reversed(Path(str(s.image)).parts)) for s in candidates
        ]
        if depths.count(max(depths)) > 1:
            raise DatasetError(f"Several images are called '{written}': give more of its path.")
        image = candidates[depths.index(max(depths))].image
        if image in by_image:
            raise DatasetError(f"The predictions have two entries for '{written}'.")
        by_image[image] = found
    return by_image
