"""YOLO: a text file an image, with a line an object."""

from collections import defaultdict
from pathlib import Path

from hf_iod.data.formats.yolo_layout import label_files, splits_of_images
from hf_iod.data.formats.yolo_names import YAML, Names, find_settings, is_name_list
from hf_iod.data.parsing import blaming, bounds, number, read_lines
from hf_iod.data.records import Box, Reading, Record
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError


def read(tree: Tree, file: Path | None) -> Reading | None:
    if file and file.suffix.lower() not in YAML and not is_name_list(file):
        return None
    settings = find_settings(tree, file)
    splits = splits_of_images(tree, settings, reading := Reading("YOLO"))
    labels, orphans = label_files(tree)
    if not labels and not (orphans and settings):
        return None
    names = Names(tree, settings, only_settings=file in settings)
    labelled_folders = {image.parent for image in labels}
    owners: dict[Path, list[Path]] = defaultdict(list)
    for image, label in labels.items():
        owners[label].append(image)
    for image in tree.images:
        if image.parent not in labelled_folders:
            reading.notes["images in folders with no label file, left out"] += 1
            continue
        if image not in splits:
            reading.notes["images that no split names, left out"] += 1
            continue
        path = labels.get(image, image)
        record = reading.add(path, splits[image] or tree.split_of(path))
        record.image, record.in_fractions = image, True
        if len(owners[path]) > 1:
            record.complain(f"could belong to {' or '.join(map(str, owners[path]))}")
        elif image in labels:
            own = [each for yaml, each in settings.items() if path.is_relative_to(yaml.parent)]
            has_keypoints = any("kpt_shape" in each for each in own[-1:] or settings.values())
            _read_file(path, names.of(path), has_keypoints, record, reading)
    for path in orphans:
        reading.add(path, None).complain("its image is missing")
    reading.declared_classes = [name for each in names.by_folder.values() for name in each.values()]
    return reading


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
