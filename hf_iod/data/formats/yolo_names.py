"""Where a YOLO dataset declares its class names: YAML files, classes.txt and the like."""

import re
from collections.abc import Collection
from difflib import SequenceMatcher
from pathlib import Path
from typing import Any

from hf_iod.data.checker import clean_name
from hf_iod.data.parsing import read_lines, read_yaml
from hf_iod.data.tree import Tree, fold
from hf_iod.errors import DatasetError

YAML = (".yaml", ".yml")
_NUMBERED = re.compile(r"(\d{1,9})(?:\s*[:,;=]\s*|[.)]?\s+(?:- )?)(\S.*)")  # 0 cat, or 0: cat
_TYPO_LIKENESS = 0.6  # difflib's own cutoff for a close match
Settings = dict[Path, dict[str, Any]]  # the content of each YAML file that counts


def is_name_list(path: Path) -> bool:
    name = fold(path.name)
    return name in ("classes.txt", "_darknet.labels", "labels.txt") or name.endswith(".names")


def find_settings(tree: Tree, file: Path | None) -> Settings:
    """The YAML file given, or else one with `names` from each folder, data.yaml if it is there."""
    paths = sorted(tree.with_suffix(*YAML), key=lambda p: (len(p.parts), p.stem != "data"))
    if not paths and not tree.confined and tree.split_of(tree.root / "any"):
        # One split's folder was given, and the names are a level or two up.
        above = [folder / "data.yaml" for folder in tree.root.parents[:2]]
        paths = [path for path in above if path.is_file()][:1]
    found: Settings = {}
    firsts: dict[Path, Path] = {}
    damage = None
    for path in [file] if file and file.suffix.lower() in YAML else paths:
        try:
            content = read_yaml(path)
        except DatasetError as error:
            if path == file or path.stem in ("data", "dataset"):
                raise
            damage = damage or error
            continue
        if isinstance(content, dict) and "names" in content:
            first = firsts.setdefault(path.parent, path)
            names = _names_in(first, found.setdefault(first, content))
            if first.stem != "data" and names != _names_in(path, content):
                raise DatasetError(f"{first} and {path} declare different names. Give one as DATA.")
    if damage and not found and not any(map(is_name_list, tree.files)):
        raise damage
    return found


class Names:
    """The names by id that hold for a label file: those declared nearest above it."""

    def __init__(
        self, tree: Tree, settings: Settings, label_files: Collection[Path], only_settings: bool
    ) -> None:
        self._settings = settings
        self._yaml_in = {path.parent: path for path in settings}
        self.by_folder = {path.parent: _names_in(path, each) for path, each in settings.items()}
        # One YAML file speaks for the whole dataset, unless only some labels lie below it.
        is_whole = len(settings) == 1 and len({self._yaml_above(p) for p in label_files}) == 1
        firsts: dict[Path, Path] = {}
        for path in filter(is_name_list, tree.files):
            above = self._yaml_above(path)
            if yaml := above or (next(iter(settings)) if is_whole else None):
                _require_same_order(path, yaml, self.by_folder[yaml.parent])
            elif (first := firsts.setdefault(path.parent, path)) != path and not only_settings:
                _require_same_order(path, first, self.by_folder[path.parent])
            if not above and not only_settings:
                self.by_folder[path.parent] = _names_listed(path, strict=True)

    def _yaml_above(self, path: Path) -> Path | None:
        return next(filter(None, map(self._yaml_in.get, path.parents)), None)

    def has_keypoints(self, label_file: Path) -> bool:
        own = self._yaml_above(label_file)
        return any(
            "kpt_shape" in self._settings[yaml] for yaml in ([own] if own else self._settings)
        )

    def of(self, label_file: Path) -> dict[int, str]:
        for folder in label_file.parents:
            if folder in self.by_folder:
                return self.by_folder[folder]
        if not self.by_folder:
            raise DatasetError(
                f"{label_file}: YOLO labels, but no class names. Add a data.yaml with 'names', "
                "or a classes.txt with one name a line."
            )
        first, *others = self.by_folder.values()
        if any(other != first for other in others):
            raise DatasetError(
                f"{label_file}: its class names could be those in "
                f"{' or '.join(map(str, self.by_folder))}. Put a classes.txt beside it."
            )
        return first


def _names_listed(path: Path, strict: bool) -> dict[int, str]:
    """A name a line. Its id is the number before it, or else its place.

    A list that is only compared with other names need not be `strict` about where its ids start.
    """
    lines = read_lines(path)
    names = [line for line in lines if line]
    numbered = {int(found[1]): found[2] for found in map(_NUMBERED.fullmatch, names) if found}
    if names and len(set(numbered.values())) == len(names):  # and not "30 km/h", "50 km/h"
        if 0 in numbered:
            return dict(sorted(numbered.items()))
        if not strict:
            return dict(enumerate(numbered.values()))
        raise DatasetError(
            f"{path}: the names are numbered from {min(numbered)}, but YOLO's ids start at 0. "
            "Remove the numbers, or declare the names in a data.yaml."
        )
    if strict and "" in lines[: len(names)]:
        raise DatasetError(
            f"{path}, line {lines.index('') + 1}: a blank line, which some tools count as a class "
            "and others skip. Remove it, or write a name there if the labels count it."
        )
    return dict(enumerate(names))


def _require_same_order(name_list: Path, other: Path, declared: dict[int, str]) -> None:
    """A name may be spelt differently in two files, but must not have another class's id."""
    ours, theirs = (
        {class_id: fold(clean_name(name)) for class_id, name in names.items()}
        for names in (_names_listed(name_list, strict=False), declared)
    )
    disputed = {class_id: name for class_id, name in theirs.items() if ours.get(class_id) != name}
    for class_id, name in ours.items():
        if theirs.get(class_id) == name or not disputed:
            continue
        likeness = {i: SequenceMatcher(None, name, each).ratio() for i, each in disputed.items()}
        nearest = max(likeness, key=likeness.__getitem__)
        if likeness[nearest] > max(likeness.get(class_id, 0), _TYPO_LIKENESS):
            raise DatasetError(
                f"{name_list} and {other} order the classes differently: '{declared[nearest]}' is "
                f"{class_id} in the first, and {nearest} in the second. Correct or remove one."
            )


def _names_in(path: Path, content: dict[str, Any]) -> dict[int, str]:
    names = content["names"]
    pairs = {str(i): name for i, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in pairs.items()
    ):
        raise DatasetError(f"{path}: 'names' must be a list of names, or a map from id to name")
    return dict(sorted((int(key), name) for key, name in pairs.items()))
