"""Tells apart the formats that keep a text file an image, and splits their rows."""

import re
from pathlib import Path

from hf_iod.data.parsing import read_lines
from hf_iod.data.records import FRACTION_LIMIT
from hf_iod.errors import DatasetError

UNREAD = ("KITTI", "VisDrone", "MOT")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_NOT_A_ROW = ("#", "imagesource:", "gsd:")  # a comment, or DOTA's header
Row = tuple[str, list[str]]  # its place, and its values


def read_rows(path: Path) -> list[Row]:
    lines = enumerate(read_lines(path), 1)
    return [(f"line {n}", _values(line)) for n, line in lines if _is_row(line)]


def _is_row(line: str) -> bool:
    return bool(line.strip(",;")) and not line.startswith(_NOT_A_ROW)


def _values(line: str) -> list[str]:
    """Commas separate the values where nothing else does, and else are decimal commas."""
    values = [value.strip() for value in line.rstrip(",").split(",")]
    if not any(re.search(r"[\s;]", value) for value in values):
        return values
    return re.sub(r"(?<=\d),(?=\d)", ".", line).replace(";", " ").split()


def format_of(rows: list[Row]) -> str | None:
    """The format of the first row, if it is one of labels."""
    values = rows[0][1] if rows else []
    kinds = "".join("n" if _NUMBER.fullmatch(value) else "w" for value in values)  # number, word
    if re.fullmatch("n{8}w[nw]*", kinds):
        return "DOTA"
    if re.fullmatch("wn{14,15}", kinds):
        return "KITTI"
    if kinds == "n" * 8 and not any("." in value for value in values):
        return "VisDrone"
    if re.fullmatch("n{9,10}", kinds) and all(float(v).is_integer() for v in values[:2]):
        is_pixels = max(map(float, values[2:6])) > FRACTION_LIMIT
        if is_pixels and float(values[6]) <= 1:  # frame, id, x, y, w, h, confidence, ...
            return "MOT"
    return "YOLO" if re.fullmatch("n{5,}", kinds) else None


def file_format(path: Path) -> str | None:
    """Tells a label file from a README or a list of images."""
    try:
        return format_of(read_rows(path))
    except DatasetError:
        return None
