"""Which text file labels which image in a YOLO dataset, and which split each image is in."""

import os
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

from hf_iod.data.formats.yolo_names import Settings, is_name_list
from hf_iod.data.parsing import read_lines
from hf_iod.data.records import SPLITS, Reading
from hf_iod.data.tree import Tree, fold, is_image, path_parts, shared_start, split_named
from hf_iod.errors import DatasetError

Entry = tuple[str, Path, Path]  # a split, its folder or list of images, and where that is stated


def label_files(tree: Tree) -> tuple[dict[Path, Path], list[Path]]:
    """Each image's label file; and the label files that have no image."""
    texts = [path for path in tree.with_suffix(".txt") if not is_name_list(path)]
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for path in texts:
        inner = Path(path.stem)  # some tools write a.jpg.txt
        by_stem[fold(inner.stem if is_image(inner) else path.stem)].append(path)
    labels, unpaired = {}, []
    for image in tree.images:
        candidates = by_stem.get(fold(image.stem), [])
        if twins := [path for path in candidates if _shelf(path) == _shelf(image)]:
            labels[image] = max(
                twins, key=lambda p: (p.stem == image.stem, p.parent != image.parent)
            )
        elif candidates:
            unpaired.append(image)
    taken = set(labels.values())
    for image in unpaired:  # folders with other names than images/ and labels/
        free = [path for path in by_stem[fold(image.stem)] if path not in taken]
        split = tree.split_of(image)
        free = [path for path in free if not split or tree.split_of(path) in (split, None)]
        nearness = [shared_start(path.parts, image.parts) for path in free]
        if free and nearness.count(max(nearness)) == 1:
            labels[image] = free[nearness.index(max(nearness))]
    taken = set(labels.values())
    return labels, [path for path in texts if path not in taken and _holds_labels(path)]


def _shelf(path: Path) -> list[str]:
    return [fold(part) for part in path.parts[:-1] if fold(part) not in ("images", "labels")]


def _holds_labels(path: Path) -> bool:
    """Tells a label file from a README or a list of images."""
    try:
        first = next(filter(None, read_lines(path)), "")
    except DatasetError:
        return False
    words = first.split()
    return len(words) >= 5 and all(re.fullmatch(r"[-+.\deE]+", word) for word in words)


def splits_of_images(tree: Tree, settings: Settings, reading: Reading) -> dict[Path, str | None]:
    """What the YAML files or the image lists say; where they say nothing, the folders' names.

    Where they say what is for training, nothing else is: such images are left out.
    """
    folders: dict[Path, str] = {}
    listed: dict[Path, str] = {}
    closed: set[Path] = set()
    entries = _yaml_entries(tree, settings, reading) if settings else _darknet_entries(tree)
    for split, path, home in sorted(entries, key=lambda entry: SPLITS.index(entry[0])):
        if split == "train":
            closed.add(home)
        if not path.is_relative_to(tree.root) and path not in folders:
            _include_outside(tree, path)
        if path.is_dir():
            folders.setdefault(path, split)
            continue
        for line_number, line in enumerate(read_lines(path), 1):
            try:
                if line:
                    listed.setdefault(tree.find_image(line, path, None), split)
            except DatasetError as error:
                reading.add(path, split).complain(error, f"line {line_number}")
    splits = {}
    for image in tree.images:
        stated = listed.get(image) or _split_by_folder(image, folders)
        found = stated or tree.split_of(image)
        if stated or found not in ("train", None) or closed.isdisjoint(image.parents):
            splits[image] = found
    return splits


def _split_by_folder(image: Path, folders: dict[Path, str]) -> str | None:
    for folder in image.parents if folders else ():
        if split := folders.get(folder) or split_named(folder.name):
            return split if any(map(image.is_relative_to, folders)) else None
    return None


def _include_outside(tree: Tree, path: Path) -> None:
    """Add a folder of images with its labels, or the folder that a list of images lies in."""
    images = path if path.is_dir() else path.parent
    labels = Path(*("labels" if part == "images" else part for part in images.parts))
    for folder in dict.fromkeys([images, labels]):
        tree.include(folder)


def _darknet_entries(tree: Tree) -> Iterator[Entry]:
    """Darknet and CVAT keep train.txt and valid.txt near the top."""
    for file in tree.with_suffix(".txt"):
        split, is_voc = split_named(file.stem), "imagesets" in map(fold, file.parts)
        if split and not is_voc and not tree.has_image_named(file.stem) and not _holds_labels(file):
            yield split, file, file.parent


def _yaml_entries(tree: Tree, settings: Settings, reading: Reading) -> Iterator[Entry]:
    for path, content in settings.items():
        home = content["path"] if isinstance(content.get("path"), str) else ""
        for key, value in content.items() if path.is_relative_to(tree.root) else ():
            for written in value if isinstance(value, list) else [value]:
                if (split := split_named(key)) and written and isinstance(written, str):
                    if found := _locate(written, home, path.parent, tree):
                        yield split, found, path.parent
                    else:
                        reading.notes[f"paths in {path.name} that do not exist, ignored"] += 1


def _locate(written: str, home: str, beside: Path, tree: Tree) -> Path | None:
    """The longest end of a path that exists beside the YAML file, or else the path as written."""
    parts = path_parts(f"{home}/{written}")
    ends = [
        beside.joinpath(*parts[start:]) for start in range(len(parts)) if ".." not in parts[start:]
    ]
    literal = [] if tree.confined else [Path(os.path.normpath(beside / home / written))]
    inside = [path for path in ends if path.is_relative_to(tree.root)]
    return next((path for path in inside + literal if os.path.exists(path)), None)
