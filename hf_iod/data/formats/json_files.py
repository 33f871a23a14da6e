"""Finds the JSON label files of a dataset, and hands each to the reader of its dialect."""

from pathlib import Path

from hf_iod.data.formats import coco, create_ml, label_studio, tt100k
from hf_iod.data.parsing import blaming, read_json
from hf_iod.data.records import Reading, Record
from hf_iod.data.tree import Tree, split_named
from hf_iod.errors import DatasetError

DIALECTS = (coco, tt100k, label_studio, create_ml)
# COCO's download keeps these beside its instances_*.json.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def read(tree: Tree, file: Path | None) -> Reading | None:
    paths = [file] if file else tree.with_suffix(".json")
    if any(path.name.startswith("instances_") for path in paths):
        paths = [path for path in paths if not path.name.startswith(_OTHER_TASKS)]
    reading = Reading("")
    for path in sorted(paths, key=lambda path: _split(path, tree) != "train"):
        if path.suffix.lower() == ".json":
            _read_file(path, tree, reading)
    return reading if reading.records else None


def _split(path: Path, tree: Tree) -> str | None:
    if tree.has_image_named(path.stem):  # one file an image: the name is the picture's
        return tree.split_of(path)
    return split_named(path.stem, loose=True) or tree.split_of(path)


def _read_file(path: Path, tree: Tree, reading: Reading) -> None:
    whole = Record(str(path), _split(path, tree))
    with blaming(whole):
        document = read_json(path, coco.drop_mask)
        if dialect := next((each for each in DIALECTS if each.recognises(document)), None):
            reading.format = dialect.NAME
            known = len(reading.records)
            try:
                dialect.read(document, path, whole.split, tree, reading)
            except (DatasetError, LookupError, TypeError, AttributeError):
                del reading.records[known:]  # half of a file's labels are worse than none
                raise
    if whole.problems:
        reading.records.append(whole)
