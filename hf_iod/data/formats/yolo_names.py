"""Where a YOLO dataset declares its class names: YAML files, classes.txt and the like."""

from pathlib import Path
from typing import Any

from hf_iod.data.parsing import read_lines, read_yaml
from hf_iod.data.tree import Tree, fold
from hf_iod.errors import DatasetError

YAML = (".yaml", ".yml")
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
            first = next((other for other in found if other.parent == path.parent), path)
            names = _names_in(first, found.setdefault(first, content))
            if first.stem != "data" and names != _names_in(path, content):
                raise DatasetError(f"{first} and {path} declare different names. Give one as DATA.")
    if damage and not found and not any(map(is_name_list, tree.files)):
        raise damage
    return found


class Names:
    """The names by id that hold for a label file: those declared nearest above it."""

    def __init__(self, tree: Tree, settings: Settings, only_settings: bool) -> None:
        self._root = tree.root
        self.by_folder = {path.parent: _names_in(path, each) for path, each in settings.items()}
        for path in [] if only_settings else filter(is_name_list, tree.files):
            if not any(path.is_relative_to(file.parent) for file in settings):
                self.by_folder[path.parent] = dict(enumerate(filter(None, read_lines(path))))

    def of(self, label_file: Path) -> dict[int, str]:
        for folder in label_file.parents:
            if folder in self.by_folder:
                return self.by_folder[folder]
        if not self.by_folder:
            raise DatasetError(
                f"{self._root}: YOLO labels, but no class names. Add a data.yaml with 'names', "
                "or a classes.txt with one name a line."
            )
        first, *others = self.by_folder.values()
        if any(other != first for other in others):
            raise DatasetError(
                f"{label_file}: its class names could be those in "
                f"{' or '.join(map(str, self.by_folder))}. Put a classes.txt beside it."
            )
        return first


def _names_in(path: Path, content: dict[str, Any]) -> dict[int, str]:
    names = content["names"]
    pairs = {str(i): name for i, name in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(pairs, dict) or not all(
        key.isdecimal() and isinstance(name, str) for key, name in pairs.items()
    ):
        raise DatasetError(f"{path}: 'names' must be a list of names, or a map from id to name")
    return dict(sorted((int(key), name) for key, name in pairs.items()))
