"""DOTA's rows: four corners in pixels, the class's name, and whether the object is difficult."""

from hf_iod.data.formats.text_rows import Row
from hf_iod.data.parsing import blaming, bounds
from hf_iod.data.records import Box, Reading, Record
from hf_iod.errors import DatasetError


def read(rows: list[Row], record: Record, reading: Reading) -> None:
    for place, values in rows:
        with blaming(record, place):
            corners, words = values[:8], values[8:]
            if not words:
                raise DatasetError(f"{len(values)} values; expected four corners and a class name")
            difficult = len(words) > 1 and words[-1] in ("0", "1", "2") and words.pop() != "0"
            record.boxes.append(Box(" ".join(words), *bounds(corners), difficult, place=place))
            reading.notes["rotated boxes replaced by their bounds"] += 1
