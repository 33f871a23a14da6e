"""Which text file labels which image in a YOLO dataset, and which split each image is in."""

import os
from collections import defaultdict
from collections.abc import Iterator
from itertools import product
from pathlib import Path

from hf_iod.data.formats.text_rows import file_format
from hf_iod.data.formats.yolo_names import Settings, is_name_list
from hf_iod.data.parsing import read_lines
from hf_iod.data.records import SPLITS, Reading
from hf_iod.data.tree import SPLIT_WORDS, Tree, fold, is_image, path_parts, split_named
from hf_iod.errors import DatasetError

Entry = tuple[str, Path, Path]  # a split, its folder or list of images, and where that is stated


def label_files(tree: Tree) -> tuple[dict[Path, Path], list[Path]]:
    """Each image's label file; and the label files that have no image."""
    texts = [path for path in tree.with_suffix(".txt") if not is_name_list(path)]
    stems = {path: tree.image_stems(_image_stem(path)) for path in texts}
    by_stem_and_folder: dict[tuple[str, ...], list[Path]] = defaultdict(list)
    for path in texts:
        for stem in stems[path]:
            by_stem_and_folder[stem, *_folder_key(path)].append(path)
    labels = {}
    for image in tree.images:
        if candidates := by_stem_and_folder.get((fold(image.stem), *_folder_key(image))):
            labels[image] = max(candidates, key=lambda path: _path_similarity(path, image))
    taken = set(labels.values())
    # Folders with other names than images/ and labels/: the one nearest file of the image's name.
    below: dict[tuple[str, Path, str | None], list[Path]] = defaultdict(list)
    for path in texts:
        for stem, folder in product(stems[path], path.parents) if path not in taken else ():
            below[stem, folder, tree.split_of(path)].append(path)
    for image in tree.images if below else ():
        split = tree.split_of(image)
        allowed = (split, None) if split else (*SPLITS, None)
        for folder in image.parents if image not in labels else ():
            groups = [below.get((fold(image.stem), folder, each), []) for each in allowed]
            if count := sum(map(len, groups)):
                if count == 1:
                    labels[image] = max(groups, key=len)[0]
                break
    taken = set(labels.values())
    alternatives = {
        path
        for candidates in by_stem_and_folder.values()
        if taken.intersection(candidates)
        for path in candidates
    }
    labelled = {fold(image.stem) for image in labels}
    orphans = [
        path
        for path in texts
        if path not in taken and _is_orphan(path, not labelled.isdisjoint(stems[path]))
    ]
    # Two uploads of one name, and a single image: neither file is known to be its own.
    doubtful = {stem for path in alternatives.intersection(orphans) for stem in stems[path]}
    for image, path in list(labels.items()):
        if fold(image.stem) in doubtful and not tree.has_image_named(_image_stem(path)):
            orphans.append(labels.pop(image))
    return labels, orphans


def _image_stem(label_file: Path) -> str:
    inner = Path(label_file.stem)  # some tools write a.jpg.txt
    return inner.stem if is_image(inner) else label_file.stem


def _path_similarity(label_file: Path, image: Path) -> tuple[bool, ...]:
    return (
        fold(_image_stem(label_file)) == fold(image.stem),
        label_file.stem == image.stem,
        label_file.parent != image.parent,
    )


def _folder_key(path: Path) -> list[str]:
    return [fold(part) for part in path.parts[:-1] if fold(part) not in ("images", "labels")]


def _is_orphan(unpaired: Path, has_counterpart: bool) -> bool:
    """DOTA's originals are often kept beside their conversion to YOLO."""
    found = file_format(unpaired)
    return found == "YOLO" or (found == "DOTA" and not has_counterpart)


def splits_of_images(tree: Tree, settings: Settings, reading: Reading) -> dict[Path, str | None]:
    """What the YAML files or the image lists say; where they say nothing, the folders' names.

    Where they say what is for training, nothing else is: such images are left out.
    """
    folders: dict[Path, str] = {}
    listed: dict[Path, tuple[str, Path]] = {}  # an image's split, and the list that says so
    closed: set[Path] = set()
    absent: list[str] = []
    entries = _yaml_entries(tree, settings, absent) if settings else _darknet_entries(tree, reading)
    for split, path, home in sorted(entries, key=_precedence):
        if split == "train":
            closed.add(home)
        if not path.is_relative_to(tree.root) and path not in folders:
            _include_outside(tree, path)
        if path.is_dir():
            folders.setdefault(path, split)
            continue
        for line_number, line in enumerate(read_lines(path), 1):
            try:
                image = tree.find_image(line, path, None) if line else None
            except DatasetError as error:
                reading.add(path, split).complain(error, f"line {line_number}")
                continue
            first_split, first = listed.setdefault(image, (split, path)) if image else (split, path)
            if first_split != split and first.parent != path.parent and not settings:
                raise DatasetError(
                    f"{first} and {path} put {image} in different splits. Keep one folder of "
                    "lists, or name the ones to use in a data.yaml."
                )
    splits = {}
    for image in tree.images:
        stated = listed[image][0] if image in listed else _split_by_folder(image, folders)
        found = stated or tree.split_of(image)
        if stated or found not in ("train", None) or closed.isdisjoint(image.parents):
            splits[image] = found
    reading.notes["paths in the YAML file that do not exist, ignored"] += len(absent)
    omitted = {image.parent for image in tree.images if image not in splits} if absent else set()
    labelled = {image.parent for image in label_files(tree)[0]} if omitted else set()
    if meant := min(omitted & labelled, default=None):
        raise DatasetError(f"{absent[0]} does not exist, and no split names {meant}. Correct it.")
    return splits


def _precedence(entry: Entry) -> tuple[bool, int]:
    """trainval.txt gives to training only what no other list has."""
    split, path, _ = entry
    return fold(path.name) == "trainval.txt", SPLITS.index(split)


def _split_by_folder(image: Path, folders: dict[Path, str]) -> str | None:
    for folder in image.parents if folders else ():
        if split := folders.get(folder) or split_named(folder.name):
            return split if any(map(folders.get, image.parents)) else None
    return None


def _include_outside(tree: Tree, path: Path) -> None:
    """Add a folder of images with its labels, or the folder that a list of images lies in."""
    images = path if path.is_dir() else path.parent
    labels = Path(*("labels" if part == "images" else part for part in images.parts))
    for folder in dict.fromkeys([images, labels]):
        tree.include(folder)


def _darknet_entries(tree: Tree, reading: Reading) -> Iterator[Entry]:
    """Darknet and CVAT keep train.txt and valid.txt near the top."""
    lists: dict[tuple[str, Path], list[Path]] = defaultdict(list)
    for file in tree.with_suffix(".txt"):
        split, is_voc = split_named(file.stem), "imagesets" in map(fold, file.parts)
        if split and not is_voc and not tree.has_image_named(file.stem) and not file_format(file):
            lists[split, file.parent].append(file)
    for (split, home), files in lists.items():
        # train1.txt beside train.txt is another division of the same images.
        plain = [file for file in files if fold(file.stem) in SPLIT_WORDS]
        if not plain and len(files) > 1:
            raise DatasetError(
                f"{files[0]} and {files[1]} both list the {split} images. Keep one, or name the "
                "ones to use in a data.yaml."
            )
        for file in files:
            if file in plain or not plain:
                yield split, file, home
            else:
                reading.notes[f"{file.name} beside {plain[0].name}, ignored"] += 1


def _yaml_entries(tree: Tree, settings: Settings, absent: list[str]) -> Iterator[Entry]:
    for path, content in settings.items():
        home = content["path"] if isinstance(content.get("path"), str) else ""
        for key, value in content.items() if path.is_relative_to(tree.root) else ():
            for written in value if isinstance(value, list) else [value]:
                if (split := split_named(key)) and written and isinstance(written, str):
                    if found := _locate(written, home, path.parent, tree):
                        yield split, found, path.parent
                    else:
                        absent.append(f"{path}: the path '{written}'")


def _locate(written: str, home: str, beside: Path, tree: Tree) -> Path | None:
    """The longest end of a path that exists beside the YAML file, or else the path as written."""
    parts = path_parts(f"{home}/{written}")
    ends = [
        beside.joinpath(*parts[start:]) for start in range(len(parts)) if ".." not in parts[start:]
    ]
    literal = [] if tree.confined else [Path(os.path.normpath(beside / home / written))]
    inside = [path for path in ends if path.is_relative_to(tree.root)]
    return next((path for path in inside + literal if os.path.exists(path)), None)
