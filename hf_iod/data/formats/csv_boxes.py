"""CSV with a row a box, in pixels, as TensorFlow, Roboflow and makesense.ai write it."""

import csv
import io
import re
from itertools import islice
from pathlib import Path

from hf_iod.data.parsing import blaming, declared_size, flag, number, read_text
from hf_iod.data.records import Box, Reading, Record
from hf_iod.data.tree import Tree, is_image, split_named
from hf_iod.errors import DatasetError

NAME = "CSV"
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_XYWH = ("bboxx", "bboxy", "bboxwidth", "bboxheight")
# Headings are compared in lower case, without spaces and punctuation.
_SYNONYMS = {
    **dict.fromkeys(("image", "imagename", "imagepath", "filepath", "path"), "filename"),
    **dict.fromkeys(("label", "labelname", "classname", "category"), "class"),
    **dict(zip(("x1", "y1", "x2", "y2"), _CORNERS, strict=True)),
    **{"imagewidth": "width", "imageheight": "height", "subset": "split", "rotation": "angle"},
}
# Files with no header: Roboflow's for RetinaNet, and makesense.ai's older ones.
_HEADERLESS = (["filename", *_CORNERS, "class"], ["class", *_XYWH, "filename", "width", "height"])
_MAX_TITLE_ROWS = 10


def read(tree: Tree, file: Path | None) -> list[Reading]:
    reading = Reading("")
    for path in [file] if file else tree.with_suffix(".csv"):
        if path.suffix.lower() == ".csv":
            whole = Record(str(path), tree.split_of_labels(path))
            with blaming(whole):
                try:
                    _read_file(path, whole.split, tree, reading)
                except csv.Error as error:
                    raise DatasetError(f"not valid CSV ({error})") from None
            reading.records += [whole] if whole.problems else []
    if not file:
        reading.left_out = dict.fromkeys(tree.images, "images in no row, left out")
    return [reading] if reading.records else []


def _read_file(path: Path, split: str | None, tree: Tree, reading: Reading) -> None:
    content = read_text(path)
    if not (layout := _layout(content)):
        return
    delimiter, columns, skipped = layout
    reading.format = NAME
    records: dict[tuple[str, str], Record] = {}
    rows = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
    for cells in islice(rows, skipped, None):
        if not "".join(cells).strip() or _headings(cells) == columns:
            continue
        row = dict.fromkeys(columns, "") | dict(zip(columns, map(str.strip, cells), strict=False))
        key, place = (row["filename"], row.get("split", "")), f"line {rows.line_num}"
        if key not in records:
            record = records[key] = reading.add(path, split_named(key[1]) or split)
            with blaming(record, place):
                record.image = tree.find_image(row["filename"], path, record.split)
                if key[1] and not split_named(key[1]):
                    raise DatasetError(f"the split '{key[1]}' is not train, val or test")
        with blaming(records[key], place):
            if "".join(cells[len(columns) :]).strip():
                raise DatasetError(f"{len(cells)} values, but {len(columns)} columns")
            _read_row(row, delimiter != ",", records[key], place)


def _layout(content: str) -> tuple[str, list[str], int] | None:
    """The delimiter, the columns, and how many rows come before the boxes."""
    for delimiter in ",;\t":
        rows = csv.reader(io.StringIO(content), delimiter=delimiter, skipinitialspace=True)
        for index, cells in enumerate(islice(rows, _MAX_TITLE_ROWS)):
            columns = columns_seen = _headings(cells)
            if any({"filename", "class", *box} <= set(columns) for box in (_CORNERS, _XYWH)):
                if repeated := [name for name in columns if name and columns.count(name) > 1]:
                    raise DatasetError(f"two columns stand for '{repeated[0]}'; keep one")
                return delimiter, columns, index + 1
            for columns in _HEADERLESS if index == 0 else ():
                if len(cells) == len(columns) and is_image(Path(cells[columns.index("filename")])):
                    return delimiter, columns, 0
            _refuse_missing_column(columns_seen)
    return None


def _refuse_missing_column(columns: list[str]) -> None:
    """A table that lacks one heading of a table of boxes was meant to be one."""
    for wanted in (("filename", "class", *box) for box in (_CORNERS, _XYWH)):
        if len(missing := [name for name in wanted if name not in columns]) == 1:
            raise DatasetError(f"a table of boxes needs the column '{missing[0]}'")


def _headings(cells: list[str]) -> list[str]:
    plain = [re.sub(r"[\W_]", "", cell.lower()) for cell in cells]
    # A synonym gives way to the heading itself: `path` may stand beside `filename`.
    return [name if _SYNONYMS.get(name) in plain else _SYNONYMS.get(name, name) for name in plain]


def _read_row(row: dict[str, str], decimal_comma: bool, record: Record, place: str) -> None:
    numbers = {key: value.replace(",", ".") for key, value in row.items()} if decimal_comma else row
    has_corners = set(_CORNERS) <= row.keys()
    values = [numbers[column] for column in (_CORNERS if has_corners else _XYWH)]
    if not any(values) and not row["class"]:  # an image without objects
        return
    if number(numbers.get("angle") or 0):
        raise DatasetError("the box is rotated, and a CSV file does not say in what unit")
    x, y, w, h = map(number, values)
    w, h = (w - x, h - y) if has_corners else (w, h)
    size = declared_size(numbers.get("width"), numbers.get("height"))
    if size != (w, h):  # some tables give the box's size under these headings
        record.declared_size = size
    record.boxes.append(Box(row["class"], x, y, w, h, flag(row.get("difficult")), place=place))
