"""From whatever a user calls DATA to a checked corpus."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.console import say
from hf_iod.data.checker import check
from hf_iod.data.formats import choice, unread
from hf_iod.data.records import Corpus, Reading
from hf_iod.data.split_folders import place_images
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError, OptionError

if TYPE_CHECKING:
    import datasets

_DATASETS_FILES = ("dataset_dict.json", "state.json", "metadata.jsonl")
# [namespace/]name[:config]. With no namespace, a name with a dot is taken for a file's.
_HUB_DATASET = re.compile(r"(\w[\w.-]*/\w[\w.-]*|\w[\w-]+)(:[^:/\\]+)?")


class NoLabels(DatasetError):
    """There is nothing that could be read as labels."""


def read_dataset(
    data: Any, *, skip_bad: bool = False, box_format: str | None = None
) -> "datasets.DatasetDict":
    """Read and check a folder, an annotation file, a Hub dataset id or a `datasets` object."""
    from hf_iod.data.formats import hf_datasets  # slow to import, so only when needed

    corpus = read_corpus(data, skip_bad=skip_bad, box_format=box_format)
    if corpus.notes:
        say(corpus.summary())
    return hf_datasets.to_dataset_dict(corpus)


def read_corpus(
    data: Any, *, skip_bad: bool = False, box_format: str | None = None, confined: bool = False
) -> Corpus:
    """`confined` is for a stranger's folder: nothing outside it is read."""
    if isinstance(data, Corpus):
        return data
    if isinstance(data, str | os.PathLike):
        path = Path(os.path.abspath(os.path.expanduser(data)))
        if not os.path.exists(path):
            if not isinstance(data, str) or not _HUB_DATASET.fullmatch(data):
                raise DatasetError(f"{data}: no such folder or file")
        elif reading := _read_files(path, confined):
            if box_format:
                raise OptionError(f"--box-format is for `datasets` sources, not {reading.format}.")
            return check(reading, skip_bad)
    from hf_iod.data.formats import hf_datasets

    if isinstance(data, str | os.PathLike):
        data = hf_datasets.load(os.fspath(data))
    return check(hf_datasets.read(data, box_format), skip_bad)


def _read_files(path: Path, confined: bool) -> Reading | None:
    """The labels at `path`, or None if they are for the `datasets` library to read."""
    file = None if path.is_dir() else path
    tree = Tree.around(file) if file else Tree(path, confined)
    files = [file] if file else list(tree.files)
    tables = [p for p in files if p.name in _DATASETS_FILES or p.suffix == ".parquet"]
    reading = choice.read(tree, file)
    if reading and not (tables and all(record.image is None for record in reading.records)):
        if reading.format != "damaged" and not tree.has_images():
            _require_an_image(reading, tree)
        place_images(reading, tree)
        return reading
    if tables and confined:  # the library would follow the paths in them anywhere
        raise DatasetError(
            f"{tables[0]}: the formats of the `datasets` library are not read from an upload. Use "
            "COCO, VOC or YOLO labels, or run `hf-iod learn` on the folder."
        )
    if tables:
        return None
    raise NoLabels(unread.why_no_labels(path, files))


def _require_an_image(reading: Reading, tree: Tree) -> None:
    """A label file may name images outside the folder."""
    if reading.records and not any(record.image for record in reading.records):
        raise DatasetError(unread.why_no_images(reading.records[0].source, tree.files))
