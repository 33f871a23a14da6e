"""Makes one dataset of a folder's label files, where they are of several formats."""

from collections import Counter
from pathlib import Path

from hf_iod.data import prediction_files
from hf_iod.data.formats import csv_boxes, json_files, unread, voc, yolo
from hf_iod.data.records import Reading, Record
from hf_iod.data.tree import Tree, fold
from hf_iod.errors import DatasetError
from hf_iod.media.images import ImageSource

# The format that labels the most images leads; among equals, one that has splits, then the one
# with the most boxes, and then the first.
READERS = {".json": json_files.read, ".xml": voc.read, ".csv": csv_boxes.read, ".txt": yolo.read}


def read(tree: Tree, file: Path | None) -> Reading | None:
    """A model's unedited guesses count as labels only where there are no others."""
    unedited = [] if file else list(filter(prediction_files.is_unedited, tree.with_suffix(".json")))
    for path in unedited:
        tree.files.remove(path)
    if reading := _read_all(tree, file):
        reading.notes["unedited prediction files, left out"] += len(unedited)
        reading.is_predicted = prediction_files.is_unedited_dataset(tree.root) or bool(
            file and prediction_files.is_unedited(file)
        )
        return reading
    tree.files += unedited
    if reading := _read_all(tree, file) if unedited else None:
        reading.is_predicted = True
    return reading


def _read_all(tree: Tree, file: Path | None) -> Reading | None:
    readings: list[Reading] = []
    failures: dict[str, DatasetError] = {}
    for suffix, reader in READERS.items():
        try:
            readings += reader(tree, file)
        except DatasetError as error:
            failures[suffix] = error
    readings.sort(key=_size, reverse=True)
    if failures and not (readings and readings[0].format):
        raise next(iter(failures.values()))
    if not readings:
        return None
    best, *others = readings
    best.format = best.format or "damaged"
    for other in others:
        if other.format != "YOLO" or _labelled(other):  # else the text files may be captions
            _complete(best, other, tree)
    images = {record.image for record in best.records}
    best.notes.update(Counter(note for image, note in best.left_out.items() if image not in images))
    labelled = {_stem(image) for image in _labelled(best)}
    for suffix, failure in failures.items():  # which matters if it hides an image's only labels
        files = (path for path in tree.with_suffix(suffix) if fold(path.stem) not in labelled)
        if any(tree.has_image_named(path.stem) and path.stat().st_size for path in files):
            raise failure
    if not file:
        understood = {r.source for reading in readings for r in reading.records if r.image}
        unread.doubt_backgrounds(best, [p for p in tree.files if str(p) not in understood])
    return best


def _size(reading: Reading) -> tuple[int, ...]:
    # A reading with no format is of files that could not be parsed, which may only be strays.
    boxes = {(record.image, box[:5]) for record in reading.records for box in record.boxes}
    has_splits = any(record.split not in ("train", None) for record in reading.records)
    return bool(reading.format), len(_labelled(reading)), has_splits, len(boxes)


def _labelled(reading: Reading) -> set[ImageSource]:
    return {record.image for record in reading.records if record.boxes and record.image}


def _stem(image: ImageSource | None) -> str:
    return fold(Path(str(image)).stem)


def _complete(best: Reading, other: Reading, tree: Tree) -> None:
    """Add the images that only `other` labels. The checker compares those that both do."""
    labelled = _labelled(best)
    known = {record.image: record for record in reversed(best.records) if record.image}
    stems = {_stem(image) for image in known}
    is_split = any(_split(record, tree) for record in known.values())
    added: list[Record] = []
    for record in other.records:
        if record.image and (own := known.get(record.image)):
            own.split = record.split = own.split or record.split
        if not record.image or not (record.boxes or record.problems):
            continue
        if record.image in labelled:
            known[record.image].other_formats.append(record)
        elif record.image in known:
            added.append(record)
        elif _stem(record.image) in stems or (is_split and not _split(record, tree)):
            # It may be the original of a held-out image, so it must not be trained on.
            best.left_out[record.image] = "images labelled only in another format, left out"
        else:
            added.append(record)
    images = {record.image for record in added}
    best.records = [r for r in best.records if r.problems or r.image not in images] + added
    best.notes[f"images labelled only in {other.format}, added"] += len(images)


def _split(record: Record, tree: Tree) -> str | None:
    return record.split or tree.split_of(Path(str(record.image)))
