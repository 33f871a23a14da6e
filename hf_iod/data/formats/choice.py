"""Which of a folder's label files are the dataset, where it holds several formats."""

from pathlib import Path

from hf_iod.data import guesses
from hf_iod.data.formats import json_files, voc, yolo
from hf_iod.data.images import ImageSource
from hf_iod.data.records import Reading
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError

# The format that labels the most images is read; among equals, the first.
READERS = {".json": json_files.read, ".xml": voc.read, ".txt": yolo.read}


def read(tree: Tree, file: Path | None) -> Reading | None:
    """A model's unedited guesses count as labels only where there are no others."""
    unedited = [] if file else list(filter(guesses.is_unedited, tree.with_suffix(".json")))
    for path in unedited:
        tree.files.remove(path)
    if reading := _fullest(tree, file):
        reading.notes["unedited prediction files, left out"] += len(unedited)
        return reading
    tree.files += unedited
    return _fullest(tree, file) if unedited else None


def _fullest(tree: Tree, file: Path | None) -> Reading | None:
    readings: list[tuple[Reading, set[ImageSource]]] = []  # each with the images that it labels
    for suffix, reader in READERS.items():
        most = max((len(images) for each, images in readings if each.format), default=-1)
        if most >= (0 if file else len(tree.with_suffix(suffix))):
            continue
        try:
            if reading := reader(tree, file):
                readings.append((reading, _labelled(reading)))
        except DatasetError:
            if most < 0:
                raise
    if not readings:
        return None
    # A reading with no format is of files that could not be parsed, which may only be strays.
    best, labelled = max(readings, key=lambda pair: (bool(pair[0].format), len(pair[1])))
    best.format = best.format or "damaged"
    elsewhere = {image for _, images in readings for image in images - labelled}
    best.records = [r for r in best.records if r.problems or r.image not in elsewhere]
    best.notes["images labelled only in another format, left out"] += len(elsewhere)
    return best


def _labelled(reading: Reading) -> set[ImageSource]:
    return {record.image for record in reading.records if record.boxes and record.image}
