"""Label files that describe one image each, and also state its name: VOC's and LabelMe's."""

from collections import Counter
from pathlib import Path

from hf_iod.data.records import Record
from hf_iod.data.tree import Tree, fold, path_parts


def image_name(written: str, label_file: Path, tree: Tree) -> str:
    """People rename an image together with its label file, and the name inside goes stale."""
    parts = path_parts(written)
    if not parts or (
        tree.has_image_named(label_file.stem)
        and fold(Path(parts[-1]).stem) != fold(label_file.stem)
    ):
        return label_file.stem
    return written.strip()


def refuse_borrowed_images(records: list[Record]) -> None:
    """A stale name must not give a file the image of another, when its own is gone."""
    claims = Counter(record.image for record in records)
    for record in records:
        image, stem = record.image, Path(record.source).stem
        if isinstance(image, Path) and claims[image] > 1 and fold(image.stem) != fold(stem):
            record.image = None
            record.complain(f"the image '{stem}' is missing; {image.name} has another label file")
