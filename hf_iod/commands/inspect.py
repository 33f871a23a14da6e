"""`inspect`: what a dataset holds, before any time is spent on it."""

import os
import tempfile
from collections import Counter, defaultdict
from pathlib import Path
from statistics import median
from typing import Any

from hf_iod.commands.options import InspectOptions
from hf_iod.data.duplicates import copies_among
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import subsample
from hf_iod.display.pictures import labels_sheet
from hf_iod.media.output_files import OutputFolder

_SHOWN = 12


def inspect(data: Any, **options: Any) -> dict[str, Any]:
    """Check a dataset, count its images and boxes, and draw some of its labels."""
    settings = InspectOptions.parse(options)
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    samples = [sample for split in corpus.splits.values() for sample in split]
    picture = _picture_path(settings.out, data)
    with OutputFolder(picture.parent).writing(picture.name) as path:
        labels_sheet(_varied(samples, corpus.classes)).save(path)
    counts = {
        name: Counter(box.name for sample in split for box in sample.boxes)
        for name, split in corpus.splits.items()
    }
    sides = defaultdict(list)
    for box in (box for sample in samples for box in sample.boxes):
        sides[box.name].append((box.w * box.h) ** 0.5)
    return {
        "format": corpus.format,
        "images": {name: len(split) for name, split in corpus.splits.items()},
        "boxes": {
            name: {split: counts[split][name] for split in counts} for name in corpus.classes
        },
        "crowds": sum(box.crowd for sample in samples for box in sample.boxes),
        "picture_sides": _spread([max(sample.size_wh) for sample in samples]),
        "object_sides": {name: _spread(sides[name]) for name in corpus.classes},
        "duplicates": _duplicates(corpus),
        "unused_classes": corpus.unused_classes,
        "notes": dict(corpus.notes),
        "skipped": corpus.skipped,
        "picture": str(picture),
    }


def _spread(sides: list[float]) -> list[int]:
    """The least, the median and the most."""
    return [round(each(sides)) for each in (min, median, max)]


def _duplicates(corpus: Corpus) -> dict[str, list[str]]:
    """For each split after the first, its images that are copies of an earlier split's."""
    splits = list(corpus.splits.items())
    return {
        name: [
            str(each.image)
            for each in copies_among(own, [s for _, split in splits[:index] for s in split])
        ]
        for index, (name, own) in enumerate(splits)
        if index
    }


def _picture_path(out: str | None, data: Any) -> Path:
    if out:
        return (
            Path(out) if Path(out).suffix.lower() in (".png", ".jpg") else Path(out, "labels.png")
        )
    home = Path(data).resolve() if isinstance(data, str | os.PathLike) else None
    if home and Path.cwd().is_relative_to(home.parent if home.is_file() else home):
        return Path(tempfile.mkdtemp(prefix="hf-iod-"), "labels.png")  # never into the dataset
    return Path("labels.png")


def _varied(samples: list[Sample], classes: list[str]) -> list[Sample]:
    """An image of each class, as far as they go, and then images from all over the dataset."""
    firsts = [
        next(s for s in samples if any(b.name == n for b in s.boxes)) for n in classes[:_SHOWN]
    ]
    spread = subsample(samples, _SHOWN)
    return list(dict.fromkeys(firsts + spread))[:_SHOWN]
