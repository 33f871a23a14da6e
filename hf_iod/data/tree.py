"""The files of a dataset folder, and which image a label file means."""

import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import filterfalse, takewhile
from operator import eq
from pathlib import Path
from urllib.parse import unquote

from hf_iod.data.namesakes import Namesakes
from hf_iod.data.uploads import as_uploaded, path_in, without_prefix
from hf_iod.errors import DatasetError
from hf_iod.media.images import HEIC_ADVICE, SUFFIXES

MAX_DEPTH = 32
MAX_FILES = 5_000_000
_FEW = 4  # so many images of one name are quicker to scan than to index
_LITTER = {"__macosx", "@eadir", "$recycle.bin", "system volume information", "__pycache__"}
SPLIT_WORDS = {
    **dict.fromkeys(("train", "training", "trainval"), "train"),
    **dict.fromkeys(("val", "valid", "validate", "validating", "validation"), "validation"),
    **dict.fromkeys(("minival", "dev", "eval", "evaluate", "evaluation"), "validation"),
    **dict.fromkeys(("test", "testing", "holdout", "heldout"), "test"),
}
# What may stand beside a split's word in a folder's name, as in obj_train_data or testset.
_FILLERS = re.compile("(obj|data|dataset|set|split|images?|imgs?|labels|annotations)$")
PICTURE_SUFFIX = ".detections.jpg"
HEIC = (".heic", ".heif")
_MASK_FOLDER = re.compile("mask|segmentation|panoptic")


def fold(text: str) -> str:
    """A name as file systems and people compare it."""
    return unicodedata.normalize("NFC", text).casefold()


def path_parts(written: str) -> list[str]:
    """The parts of a path that was written on any machine."""
    return [part for part in re.split(r"[\\/]", written.strip()) if part not in ("", ".")]


def split_named(name: str, loose: bool = False) -> str | None:
    """The split that a name stands for. `loose` allows any other words beside it."""
    words = [_FILLERS.sub("", word) for word in re.findall(r"[^\W\d_]+", name.lower())]
    words = [word for word in words if word]
    found = [SPLIT_WORDS[word] for word in words if word in SPLIT_WORDS]
    if found and (loose or len(found) == len(words)):
        return "train" if "train" in found else found[-1]
    return None


def _split_in(folders: Sequence[str]) -> str | None:
    return next(filter(None, map(split_named, reversed(folders))), None)


def walk(root: Path, depth: int | None = None) -> Iterator[Path]:
    """Every file under `root`, sorted, without litter. Each linked folder is entered once."""
    real_root = root.resolve()
    seen, count = {real_root}, 0
    for parent, folders, names in os.walk(root, followlinks=True):
        here = Path(parent)
        level = len(here.parts) - len(root.parts)
        count += len(names)
        if level > MAX_DEPTH or count > MAX_FILES:
            raise DatasetError(
                f"{root}: over the limit of {MAX_DEPTH} nested folders or {MAX_FILES:,} files"
            )
        entered = []
        wanted = [] if level == depth else sorted(filterfalse(_is_litter, folders))
        # Of two names for one folder, the one that states a split is kept.
        for name in sorted(wanted, key=lambda name: not split_named(name)):
            real = (here / name).resolve()
            if real not in seen and not _hides_split(here / name, root, real, real_root):
                seen.add(real)
                entered.append(name)
        folders[:] = sorted(entered)
        yield from (here / name for name in sorted(names) if name[0] != ".")


def _is_litter(folder: str) -> bool:
    return folder[0] == "." or folder.lower() in _LITTER


def _hides_split(folder: Path, root: Path, real: Path, real_root: Path) -> bool:
    """Whether `folder` is a link into another of the dataset's splits, such as latest -> test."""
    if not folder.is_symlink() or not real.is_relative_to(real_root):
        return False
    target = real.relative_to(real_root).parts
    stated = _split_in(folder.relative_to(root).parts)
    return not any(map(_is_litter, target)) and _split_in(target) not in (None, stated)


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def images_at(path: Path) -> list[Path]:
    """Those in a folder, but for the ones that `predict` drew; of a file, itself if it is one."""
    inside = walk(path) if path.is_dir() else [path]
    images = (each for each in inside if is_image(each) or each.suffix.lower() in HEIC)
    return [each for each in images if not each.name.endswith(PICTURE_SUFFIX)]


def _stem(written: str) -> str:
    """The name in a path, less any image's suffix."""
    name = (path_parts(written) or [""])[-1]
    stem, suffix = os.path.splitext(name)
    return stem if suffix.lower() in SUFFIXES or suffix.lower() in HEIC else name


class Tree:
    """A dataset's files. When `confined`, no path that a label file names is followed out of it."""

    def __init__(self, root: Path, confined: bool = False, depth: int | None = None) -> None:
        self.root, self.confined = root, confined
        self.files: list[Path] = []
        self.images: list[Path] = []
        self._by_stem: dict[str, list[Path]] = defaultdict(list)
        self._aliases: dict[str, set[str]] = defaultdict(set)  # stems, by their names once uploaded
        self._namesakes: dict[tuple[str, str], Namesakes] = {}
        self._heic: dict[str, Path] = {}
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
        self._namesakes.clear()
        known = {*self.files, *self.images}
        for path in (path for path in walk(folder, depth) if path not in known):
            (self.images if is_image(path) else self.files).append(path)
            if is_image(path):
                self._by_stem[fold(path.stem)].append(path)
                self._aliases[as_uploaded(fold(unquote(path.stem)))].add(fold(path.stem))
                self._image_splits.add(self.split_of(path))
            elif path.suffix.lower() in HEIC:
                self._heic[fold(path.stem)] = path

    def with_suffix(self, *suffixes: str) -> list[Path]:
        return [path for path in self.files if path.suffix.lower() in suffixes]

    def has_images(self) -> bool:
        return bool(self.images or (self._wider and self._wider.images))

    def has_image_named(self, stem: str) -> bool:
        return fold(stem) in self._by_stem

    def image_stems(self, written: str, is_upload: bool = False) -> list[str]:
        """The images' stems that `written` may be: as it is, percent-encoded, or as uploaded."""
        decoded = fold(unquote(written))
        bare = without_prefix(decoded)
        for stem in (fold(written), decoded, bare):
            if stem in self._by_stem:
                return [stem]
        stems = sorted(self._aliases.get(as_uploaded(bare), ()))
        if is_upload or bare != decoded:
            return stems
        return [stem for stem in stems if fold(unquote(stem)) == decoded]

    def missing(self, written: str) -> str:
        """Why there is no image of this name."""
        stem = _stem(written)
        if photo := self._heic.get(without_prefix(fold(stem))) or self._heic.get(fold(stem)):
            return f"{photo} is {HEIC_ADVICE}"
        return f"the image '{written}' is missing"

    def split_of(self, path: Path) -> str | None:
        """The split of the innermost folder that names one."""
        folder = path.parent
        if folder not in self._splits:
            inside = folder.is_relative_to(self.root)
            parts = folder.parts[len(self.root.parts) - 1 if inside else -2 :]
            if inside and "dataset" in fold(self.root.name):  # test_dataset/ alone is no split
                parts = parts[1:]
            self._splits[folder] = _split_in(parts)
        return self._splits[folder]

    def split_in_name(self, label_file: Path) -> str | None:
        """The split that a label file's name states, unless that name is its image's."""
        is_sidecar = self.has_image_named(_stem(label_file.stem))
        return None if is_sidecar else split_named(label_file.stem, loose=True)

    def split_of_labels(self, label_file: Path) -> str | None:
        return self.split_in_name(label_file) or self.split_of(label_file)

    def find_image(self, written: str, label_file: Path, split: str | None) -> Path:
        """The image that `label_file` calls `written`, which may be a path on another machine."""
        written = path_in(written)
        parts = path_parts(written) or [""]
        stems = self.image_stems(_stem(written), is_upload="upload" in parts[:-1])
        candidates = [path for stem in stems for path in self._shortlist(stem, parts, label_file)]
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
        raise DatasetError(self.missing(written))

    def _shortlist(self, stem: str, parts: list[str], label_file: Path) -> list[Path]:
        images, key = self._by_stem[stem], (stem, label_file.suffix)
        if len(images) <= _FEW:
            return images
        if key not in self._namesakes:
            self._namesakes[key] = Namesakes(images, self._collection_names(label_file.suffix))
        return self._namesakes[key].shortlist(parts[:-1], label_file.parts[:-1])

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
