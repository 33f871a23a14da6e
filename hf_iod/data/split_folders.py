"""Gives a split to the images whose label files name none, and refuses splits that are unclear."""

from pathlib import Path

from hf_iod.data.records import Reading
from hf_iod.data.tree import Tree, split_named
from hf_iod.errors import DatasetError


def place_images(reading: Reading, tree: Tree) -> None:
    _refuse_folds(reading, tree)
    _place_unsplit(reading, tree)
    _refuse_unnamed_splits(reading, tree)


def _refuse_folds(reading: Reading, tree: Tree) -> None:
    """Merging train.json with train1.json, or one fold with another, would train on everything."""
    held_out = {r.image: r.source for r in reading.records if r.split not in ("train", None)}
    train = [record for record in reading.records if record.split == "train" and record.image]
    files = {s for s in {r.source for r in train} if tree.split_in_name(Path(s)) == "train"}
    for record in train if len(files) > 1 else ():
        if record.source in files and record.image in held_out:
            raise DatasetError(
                f"{record.source} and {min(files - {record.source})} both give the train images, "
                f"and the first has images of {held_out[record.image]}. Keep one file a split."
            )


def _place_unsplit(reading: Reading, tree: Tree) -> None:
    """Where a label file names no split, the image's other label file or its folder may."""
    named = {record.image: record.split for record in reversed(reading.records) if record.split}
    unsplit = [(r, r.image) for r in reading.records if not r.split and isinstance(r.image, Path)]
    splits = [named.get(image) or tree.split_of(image) for _, image in unsplit]
    if {"train", None} & {*splits, *named.values()}:  # or nothing would be left to learn from
        for (record, _), split in zip(unsplit, splits, strict=True):
            record.split = split


def _refuse_unnamed_splits(reading: Reading, tree: Tree) -> None:
    """A folder beside train/ is another split, perhaps misspelt, and must not be trained on."""
    images = [(r, r.image) for r in reading.records if isinstance(r.image, Path)]
    classes = {box.name.casefold() for record in reading.records for box in record.boxes}
    train_in = {
        folder.parent: folder
        for home in {image.parent for record, image in images if record.split == "train"}
        for folder in (home, *home.parents)
        if folder.parent.is_relative_to(tree.root)
        and split_named(folder.name) == "train"
        and folder.name.casefold() not in classes  # the vehicle, in a folder a class
    }
    for record, image in images if train_in else ():
        for folder in () if record.split else image.parents:
            if train := train_in.get(folder.parent):
                record.problems.append(
                    f"{folder}: lies beside {train.name}/, but its name is not a split's; "
                    f"rename it val or test, or move it into {train.name}/"
                )
                break
