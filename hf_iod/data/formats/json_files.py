"""Finds the JSON label files of a dataset, and hands each to the reader of its dialect."""

from pathlib import Path

from hf_iod.data.formats import coco, create_ml, label_studio, labelme, sidecars, tt100k
from hf_iod.data.parsing import blaming, read_json
from hf_iod.data.records import Reading, Record
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError

DIALECTS = (coco, tt100k, label_studio, create_ml, labelme)
# COCO's download keeps these beside its instances_*.json.
_OTHER_TASKS = ("captions_", "person_keypoints_", "stuff_", "panoptic_", "image_info_")


def read(tree: Tree, file: Path | None) -> list[Reading]:
    """A reading for each dialect. A damaged file may be of any, so it is a problem of each."""
    paths = [file] if file else tree.with_suffix(".json")
    if any(path.name.startswith("instances_") for path in paths):
        paths = [path for path in paths if not path.name.startswith(_OTHER_TASKS)]
    readings = {dialect.NAME: Reading(dialect.NAME) for dialect in DIALECTS}
    damaged = []
    for path in sorted(paths, key=lambda path: tree.split_of_labels(path) != "train"):
        if path.suffix.lower() == ".json":
            whole = Record(str(path), tree.split_of_labels(path))
            with blaming(whole):
                _read_file(path, whole.split, tree, readings)
            damaged += [whole] if whole.problems else []
    sidecars.refuse_borrowed_images(readings[labelme.NAME].records)
    if not file:
        note = "images with no label file, left out"
        readings[labelme.NAME].left_out = dict.fromkeys(tree.images, note)
    found = [reading for reading in readings.values() if reading.records]
    if damaged and not found:
        found = [Reading("")]
    for reading in found:
        reading.records += damaged
    return found


def _read_file(path: Path, split: str | None, tree: Tree, readings: dict[str, Reading]) -> None:
    document = read_json(path, coco.drop_mask)
    if dialect := next((each for each in DIALECTS if each.recognises(document)), None):
        reading = readings[dialect.NAME]
        known = len(reading.records)
        try:
            dialect.read(document, path, split, tree, reading)
        except (DatasetError, LookupError, TypeError, AttributeError):
            del reading.records[known:]  # half of a file's labels are worse than none
            raise
