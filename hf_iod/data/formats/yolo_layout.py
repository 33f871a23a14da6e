"""Which text file labels which image in a YOLO dataset, and which split each image is in."""

import os
import re
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import Any

from hf_iod.data.parsing import read_lines
from hf_iod.data.records import SPLITS, Reading
from hf_iod.data.tree import Tree, fold, path_parts, split_named
from hf_iod.errors import DatasetError


def label_files(tree: Tree, name_lists: Collection[str]) -> tuple[dict[Path, Path], list[Path]]:
    """Each image's label file; and the label files that have no image."""
    texts = [path for path in tree.with_suffix(".txt") if fold(path.name) not in name_lists]
    by_stem: dict[str, list[Path]] = defaultdict(list)
    for path in texts:
        by_stem[fold(path.stem)].append(path)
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
        free = [path for path in free if tree.split_of(path) in (tree.split_of(image), None)]
        if len(free) == 1:
            labels[image] = free[0]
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


def splits_of_images(
    tree: Tree, settings_path: Path | None, settings: dict[str, Any], reading: Reading
) -> dict[Path, str | None]:
    """What the YAML file or the image lists say; where they say nothing, the folders' names."""
    folders: dict[Path, str] = {}
    listed: dict[Path, str] = {}
    for split, path in _split_entries(tree, settings_path, settings):
        if path.is_dir():
            if not path.is_relative_to(tree.root) and path not in folders:
                _include_outside(tree, path)
            folders.setdefault(path, split)
            continue
        for line_number, line in enumerate(read_lines(path), 1):
            try:
                if line:
                    listed.setdefault(tree.find_image(line, path, None), split)
            except DatasetError as error:
                reading.add(path, split).complain(error, f"line {line_number}")
    return {
        image: listed.get(image) or _split_by_folder(image, folders) or tree.split_of(image)
        for image in dict.fromkeys(tree.images)
    }


def _split_by_folder(image: Path, folders: dict[Path, str]) -> str | None:
    for folder in image.parents if folders else ():
        if split := folders.get(folder) or split_named(folder.name):
            return split if any(map(image.is_relative_to, folders)) else None
    return None


def _include_outside(tree: Tree, images: Path) -> None:
    tree.include(images)
    labels = Path(*("labels" if part == "images" else part for part in images.parts))
    if labels != images:
        tree.include(labels)


def _split_entries(
    tree: Tree, path: Path | None, settings: dict[str, Any]
) -> list[tuple[str, Path]]:
    """The folders and image lists of each split, training first."""
    entries = []
    if path is None:  # Darknet and CVAT keep train.txt and valid.txt near the top
        for file in tree.with_suffix(".txt"):
            split = split_named(file.stem)
            if split and not tree.has_image_named(file.stem) and not _holds_labels(file):
                entries += [(split, file)] if "imagesets" not in map(fold, file.parts) else []
    elif path.is_relative_to(tree.root):
        home = settings.get("path")
        for key, value in settings.items():
            for written in value if isinstance(value, list) else [value]:
                split = split_named(key)
                if split and written and isinstance(written, str):
                    found = _locate(
                        written, home if isinstance(home, str) else "", path.parent, tree
                    )
                    entries += [(split, found)] if found else []
    return sorted(entries, key=lambda entry: SPLITS.index(entry[0]))


def _locate(written: str, home: str, beside: Path, tree: Tree) -> Path | None:
    """The longest end of a path that exists beside the YAML file, or else the path as written."""
    parts = path_parts(f"{home}/{written}")
    ends = [
        beside.joinpath(*parts[start:]) for start in range(len(parts)) if ".." not in parts[start:]
    ]
    literal = [] if tree.confined else [Path(os.path.normpath(beside / home / written))]
    inside = [path for path in ends if path.is_relative_to(tree.root)]
    return next((path for path in inside + literal if os.path.exists(path)), None)
