"""From whatever a user calls DATA to a checked corpus."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from hf_iod.console import say
from hf_iod.data.checker import check
from hf_iod.data.formats import choice
from hf_iod.data.records import Corpus, Reading
from hf_iod.data.tree import Tree
from hf_iod.errors import DatasetError, OptionError

if TYPE_CHECKING:
    import datasets

_DATASETS_FILES = ("dataset_dict.json", "state.json", "metadata.jsonl")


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
            if not isinstance(data, str) or not re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", data):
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
    if reading := choice.read(tree, file):
        _place_unsplit(reading, tree)
        return reading
    files = [file] if file else tree.files
    if not confined and any(p.name in _DATASETS_FILES or p.suffix == ".parquet" for p in files):
        return None
    raise DatasetError(
        f"{path}: found no labels. Expected COCO JSON, Pascal VOC XML, YOLO text files with "
        "class names, or an export of CVAT, Label Studio or `datasets`."
    )


def _place_unsplit(reading: Reading, tree: Tree) -> None:
    """Where a label file names no split, the image's other label file or its folder may."""
    named = {record.image: record.split for record in reversed(reading.records) if record.split}
    unsplit = [(r, r.image) for r in reading.records if not r.split and isinstance(r.image, Path)]
    splits = [named.get(image) or tree.split_of(image) for _, image in unsplit]
    if {"train", None} & {*splits, *named.values()}:  # or nothing would be left to learn from
        for (record, _), split in zip(unsplit, splits, strict=True):
            record.split = split
