"""A text file an image, with a row an object: YOLO, and DOTA, which is laid out alike."""

from collections import Counter
from pathlib import Path

from hf_iod.data.formats import dota, text_rows
from hf_iod.data.formats.yolo_layout import label_files, splits_of_images
from hf_iod.data.formats.yolo_names import YAML, Names, find_settings, is_name_list
from hf_iod.data.formats.yolo_rows import RowReader
from hf_iod.data.parsing import blaming
from hf_iod.data.records import Reading
from hf_iod.data.tree import Tree


def read(tree: Tree, file: Path | None) -> list[Reading]:
    if file and file.suffix.lower() not in YAML and not is_name_list(file):
        return []
    settings = find_settings(tree, file)
    splits = splits_of_images(tree, settings, reading := Reading("YOLO"))
    labels, orphans = label_files(tree)
    if not labels and not orphans:
        return []
    names = Names(tree, settings, labels.values(), only_settings=file in settings)
    labelled_folders, owners = {image.parent for image in labels}, Counter(labels.values())
    row_reader, formats = RowReader(reading), set()
    for path in orphans:
        cause = tree.missing(path.stem)
        if tree.image_stems(path.stem):
            cause += ", or has more than one label file"
        reading.add(path, None).complain(cause)
    for image in tree.images:
        path = labels.get(image, image)
        if image.parent not in labelled_folders:
            reading.left_out[image] = "images in folders with no label file, left out"
        elif image not in splits:
            reading.left_out[image] = "images that no split names, left out"
        elif orphans and image not in labels:  # one of those may be its own, under another name
            reading.left_out[image] = "images with no label file, left out"
        else:
            record = reading.add(path, splits[image] or tree.split_of(path))
            record.image, rows = image, []
            if owners[path] > 1:
                record.complain(f"could belong to {image}, or to another image of that name")
            elif image in labels:
                with blaming(record):
                    rows = text_rows.read_rows(path)
            formats.add(found := text_rows.format_of(rows))
            if found == "DOTA":
                dota.read(rows, record, reading)
            elif found in text_rows.UNREAD:
                record.complain(f"this is {found} text, not YOLO; convert it to YOLO")
            elif found or (rows and names.by_folder):
                row_reader.read(rows, names.of(path), names.has_keypoints(path), record)
            elif rows:
                record.complain("expected a class id with cx, cy, w and h", rows[0][0])
    row_reader.finish()
    if formats.intersection(text_rows.UNREAD) and formats.isdisjoint(("YOLO", "DOTA")):
        return []
    reading.format = "DOTA" if "DOTA" in formats and "YOLO" not in formats else "YOLO"
    reading.declared_classes = [name for each in names.by_folder.values() for name in each.values()]
    return [reading]
