"""An index of the images that share a file name, so that finding one takes no scan of them all."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path


class Namesakes:
    """`collections` are folder names, such as batch1, that lead to both images and label files."""

    def __init__(self, images: list[Path], collections: set[str]) -> None:
        self._images, self._collections = images, collections
        self._by_ending: dict[tuple[str, ...], list[Path]] = defaultdict(list)
        self._by_collection: dict[str, list[Path]] = defaultdict(list)
        self._by_rarest: dict[str, list[Path]] = defaultdict(list)
        for image in images:
            for ending in _endings(image.parts[:-1]):
                self._by_ending[ending].append(image)
            for name in collections.intersection(image.parts[:-1]):
                self._by_collection[name].append(image)
        for image in images:
            names = collections.intersection(image.parts[:-1])
            rarest = min(names, key=lambda name: len(self._by_collection[name]), default="")
            self._by_rarest[rarest].append(image)

    def shortlist(self, written_folders: Sequence[str], label_folders: Sequence[str]) -> list[Path]:
        """Few images, among them the one that a label file means, if it is there."""
        endings = map(self._by_ending.get, _endings(written_folders))
        by_path = next(filter(None, endings), self._images)
        # That image is in all of the label file's collections, or in no other than those.
        meant = sorted(self._collections.intersection([*written_folders, *label_folders]))
        in_all = min((self._by_collection[name] for name in meant), key=len, default=self._images)
        groups = [in_all, *(self._by_rarest[name] for name in ["", *meant])]
        if len(by_path) < sum(map(len, groups)):
            return by_path
        return sorted({image for group in groups for image in group})


def _endings(folders: Sequence[str]) -> list[tuple[str, ...]]:
    """The longest first."""
    return [tuple(folders[start:]) for start in range(len(folders))]
