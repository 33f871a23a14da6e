"""The files of a dataset folder, and which image a label file means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile
from operator import eq
from pathlib import Path

from hf_iod.data.images import SUFFIXES
from hf_iod.errors import DatasetError

MAX_DEPTH = 32
MAX_FILES = 5_000_000
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__"}
_SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "minival", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# What may stand beside a split's word in a folder's name, as in obj_train_data.
_FILLERS = {"obj", "data", "set", "split", "images", "image", "imgs", "labels", "annotations"}
_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")  # Label Studio adds it to a file's name
_MASK_FOLDER = re.compile("mask|segmentation|panoptic")


def fold(text: str) -> str:
    """A name as file systems and people compare it."""
    return unicodedata.normalize("NFC", text).casefold()


def path_parts(written: str) -> list[str]:
    """The parts of a path that was written on any machine."""
    return [part for part in re.split(r"[\\/]", written.strip()) if part not in ("", ".")]


def split_named(name: str, loose: bool = False) -> str | None:
    """The split that a name stands for. `loose` allows any other words beside it."""
    words = [word for word in re.findall(r"[^\W\d_]+", name.lower()) if word not in _FILLERS]
    found = [_SPLIT_WORDS[word] for word in words if word in _SPLIT_WORDS]
    if found and (loose or len(found) == len(words)):
        return "train" if "train" in found else found[-1]
    return None


def walk(root: Path, depth: int | None = None) -> Iterator[Path]:
    """Every file under `root`, sorted, without litter. Each linked folder is entered once."""
    seen, count = set(), 0
    for parent, folders, names in os.walk(root, followlinks=True):
        here = Path(parent)
        level = len(here.parts) - len(root.parts)
        count += len(names)
        if level > MAX_DEPTH or count > MAX_FILES:
            raise DatasetError(
                f"{root}: over the limit of {MAX_DEPTH} nested folders or {MAX_FILES:,} files"
            )
        is_repeat = (real := here.resolve()) in seen
        seen.add(real)
        keep = (f for f in folders if f[0] != "." and f.lower() not in _LITTER)
        folders[:] = [] if is_repeat or level == depth else sorted(keep)
        if not is_repeat:
            yield from (here / name for name in sorted(names) if name[0] != ".")


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


class Tree:
    """A dataset's files. When `confined`, no path that a label file names is followed out of it."""

    def __init__(self, root: Path, confined: bool = False, depth: int | None = None) -> None:
        self.root, self.confined = root, confined
        self.files: list[Path] = []
        self.images: list[Path] = []
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._splits: dict[Path, str | None] = {}
        self._image_splits: set[str | None] = set()
        self._around: Path | None = None
        self._collections: dict[str, set[str]] = {}
        self.include(root, depth)

    @classmethod
    def around(cls, file: Path) -> "Tree":
        """For an annotation file given directly: its own folder first, then those beside it."""
        tree = cls(file.parent, depth=3)
        tree._around = file.parent.parent
        return tree

    def include(self, folder: Path, depth: int | None = None) -> None:
        self._collections.clear()
        known = {*self.files, *self.images}
        for path in (path for path in walk(folder, depth) if path not in known):
            (self.images if is_image(path) else self.files).append(path)
            if is_image(path):
                self._by_stem[fold(path.stem)].append(path)
                self._image_splits.add(self.split_of(path))

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def has_image_named(self, stem: str) -> bool:
        return fold(stem) in self._by_stem

    def split_of(self, path: Path) -> str | None:
        """The split of the innermost folder that names one."""
        folder = path.parent
        if folder not in self._splits:
            inside = folder.is_relative_to(self.root)
            parts = folder.parts[len(self.root.parts) - 1 if inside else -2 :]
            self._splits[folder] = next(filter(None, map(split_named, reversed(parts))), None)
        return self._splits[folder]

    def find_image(self, written: str, label_file: Path, split: str | None) -> Path:
        """The image that `label_file` calls `written`, which may be a path on another machine."""
        parts = path_parts(written) or [""]
        stem, suffix = os.path.splitext(parts[-1])
        if suffix.lower() not in SUFFIXES:
            stem = parts[-1]
        candidates = self._by_stem.get(fold(stem)) or self._by_stem.get(
            _UPLOAD_PREFIX.sub("", fold(stem)), []
        )
        candidates = [path for path in candidates if not self._is_foreign(path, parts, label_file)]
        if split and split in self._image_splits:  # another split's a.jpg is another picture
            allowed = {split, None, *map(split_named, parts[:-1])}
            candidates = [path for path in candidates if self.split_of(path) in allowed]
        if len(candidates) == 1 and len(parts) == 1:
            return candidates[0]
        exact = label_file.parent.joinpath(written.replace("\\", "/"))
        if not self.confined and is_image(exact) and os.path.isfile(exact):
            return Path(os.path.normpath(exact))
        candidates = [path for path in candidates if not self._is_namesake(path, parts)]
        if candidates:
            return self._closest(candidates, parts, label_file, split)
        if self._wider:
            return self._wider.find_image(written, label_file, split)
        raise DatasetError(f"the image '{written}' is missing")

    @cached_property
    def _wider(self) -> "Tree | None":
        return Tree(self._around, depth=3) if self._around else None

    @cached_property
    def _image_folders(self) -> set[str]:
        return {fold(path.parent.name) for path in self.images}

    def _is_namesake(self, path: Path, parts: list[str]) -> bool:
        """Whether `parts` names another of this dataset's image folders than the one of `path`."""
        folder = fold(parts[-2]) if len(parts) > 1 else None
        return folder in self._image_folders and folder not in map(fold, path.parts[:-1])

    def _is_foreign(self, image: Path, parts: list[str], label_file: Path) -> bool:
        """Whether an image of the right stem is a mask, or belongs to other label files."""
        meant = {*label_file.parts[:-1], *parts[:-1]}
        if image.suffix == ".png" and fold(image.name) != fold(parts[-1]):
            folder = image.parent.name
            if _MASK_FOLDER.search(fold(folder)) and folder not in meant:
                return True
        actual, collections = set(image.parts[:-1]), self._collection_names(label_file.suffix)
        return bool(collections & (meant - actual)) and bool(collections & (actual - meant))

    def _collection_names(self, suffix: str) -> set[str]:
        """Names of folders, such as batch1, that lead both to images and to such label files."""
        if suffix not in self._collections:
            sides = self.images, self.with_suffix(suffix.lower())
            images, labels = (
                {name for folder in {path.parent for path in side} for name in folder.parts}
                for side in sides
            )
            self._collections[suffix] = {name for name in images & labels if not split_named(name)}
        return self._collections[suffix]

    def _closest(self, paths: list[Path], parts: list[str], near: Path, split: str | None) -> Path:
        def closeness(path: Path) -> tuple[int, ...]:
            return (
                shared_start(map(fold, reversed(path.parts)), map(fold, reversed(parts))),
                shared_start(reversed(path.parts[:-1]), reversed(parts[:-1])),
                self.split_of(path) == split,
                shared_start(path.parts, near.parts),
                path.name == parts[-1],
                shared_start(reversed(path.parts[:-1]), reversed(near.parts[:-1])),
                fold(path.parent.name) in ("jpegimages", "images"),  # and not VOC's masks
            )

        best, *others = sorted(paths, key=closeness, reverse=True)
        if others and closeness(others[0]) == closeness(best):
            raise DatasetError(f"the image '{parts[-1]}' could be {best} or {others[0]}")
        return best


def shared_start(first: Iterable[str], second: Iterable[str]) -> int:
    """How many leading items are equal."""
    return sum(takewhile(bool, map(eq, first, second)))
