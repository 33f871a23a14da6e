"""YOLO: a text file an image, with names in a YAML file, classes.txt or obj.names."""

from collections import defaultdict
from pathlib import Path
from typing import Any

from hf_iod.data.formats.yolo_layout import label_files, splits_of_images
from hf_iod.data.parsing import blaming, bounds, number, read_lines, read_yaml
from hf_iod.data.records import Box, Reading, Record
from hf_iod.data.tree import Tree, fold
from hf_iod.errors import DatasetError

NAME_LISTS = ("classes.txt", "obj.names", "classes.names", "_darknet.labels", "labels.txt")
_YAML = (".yaml", ".yml")


def read(tree: Tree, file: Path | None) -> Reading | None:
    if file and file.suffix.lower() not in _YAML and fold(file.name) not in NAME_LISTS:
        return None
    settings_path, settings = _settings(tree, file)
    splits = splits_of_images(tree, settings_path, settings, reading := Reading("YOLO"))
    labels, orphans = label_files(tree, NAME_LISTS)
    if not labels and not (orphans and settings):
        return None
    names_near = _class_names(tree, settings_path, settings)
    labelled_folders = {image.parent for image in labels}
    owners: dict[Path, list[Path]] = defaultdict(list)
    for image, label in labels.items():
        owners[label].append(image)
    for image, split in splits.items():
        if image.parent not in labelled_folders:
            reading.notes["images in folders with no label file, left out"] += 1
            continue
        record = reading.add(path := labels.get(image, image), split)
        record.image, record.in_fractions = image, True
        if len(owners[path]) > 1:
            record.complain(f"could belong to {' or '.join(map(str, owners[path]))}")
        elif image in labels:
            names = _nearest(names_near, path, tree)
            _read_file(path, names, "kpt_shape" in settings, record, reading)
    for path in orphans:
        reading.add(path, None).complain("its image is missing")
    reading.declared_classes = [name for names in names_near.values() for name in names.values()]
    return reading


def _settings(tree: Tree, file: Path | None) -> tuple[Path | None, dict[str, Any]]:
    paths = sorted(tree.with_suffix(*_YAML), key=lambda p: (len(p.parts), p.stem != "data"))
    if not paths and not tree.confined and tree.split_of(tree.root / "any"):
        # One split's folder was given, and the names are a level or two up.
        above = [folder / "data.yaml" for folder in tree.root.parents[:2]]
        paths = [path for path in above if path.is_file()]
    for path in [file] if file and file.suffix.lower() in _YAML else paths:
        settings = read_yaml(path)
        if isinstance(settings, dict) and "names" in settings:
            return path, settings
    return None, {}


def _class_names(tree: Tree, path: Path | None, settings: Any) -> dict[Path, dict[int, str]]:
    """Names by id, for each folder that declares them."""
    if path is None:
        lists = [file for file in tree.files if fold(file.name) in NAME_LISTS]
        return {file.parent: _listed_names(file) for file in lists}
    names = settings["names"]
    pairs = {str(i): name for i, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in pairs.items()
    ):
        raise DatasetError(f"{path}: 'names' must be a list of names, or a map from id to name")
    return {path.parent: dict(sorted((int(key), name) for key, name in pairs.items()))}


def _listed_names(path: Path) -> dict[int, str]:
    return dict(enumerate(filter(None, read_lines(path))))


def _nearest(names_near: dict[Path, dict[int, str]], label: Path, tree: Tree) -> dict[int, str]:
    if not names_near:
        raise DatasetError(
            f"{tree.root}: YOLO labels, but no class names. Add a data.yaml with 'names', "
            "or a classes.txt with one name a line."
        )
    above = (names_near[folder] for folder in label.parents if folder in names_near)
    return next(above, next(iter(names_near.values())))


def _read_file(
    path: Path, names: dict[int, str], has_keypoints: bool, record: Record, reading: Reading
) -> None:
    with blaming(record):
        for line_number, line in enumerate(read_lines(path), 1):
            if line and line[0] != "#":
                with blaming(record, place := f"line {line_number}"):
                    values = [number(word) for word in line.split()]
                    values = values[:5] if has_keypoints else values
                    record.boxes.append(_box(values, names, place))
                    reading.notes["polygons replaced by their bounds"] += len(values) > 5


def _box(values: list[float], names: dict[int, str], place: str) -> Box:
    class_id, *geometry = values
    if len(geometry) < 4 or len(geometry) % 2:
        raise DatasetError(
            f"{len(values)} values; expected a class with cx, cy, w and h, or with a polygon"
        )
    if not class_id.is_integer() or int(class_id) not in names:
        raise DatasetError(f"the class {class_id:g} is not among the {len(names)} declared names")
    if len(geometry) > 4:
        return Box(names[int(class_id)], *bounds(geometry), place=place)
    cx, cy, w, h = geometry
    return Box(names[int(class_id)], cx - w / 2, cy - h / 2, w, h, place=place)
