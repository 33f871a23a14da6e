"""YOLO's rows: a class, then a box or a polygon in fractions of the image."""

from hf_iod.data.formats.text_rows import Row
from hf_iod.data.parsing import blaming, bounds, number
from hf_iod.data.records import FRACTION_LIMIT, Box, Reading, Record
from hf_iod.errors import DatasetError

_POLYGONS = "polygons replaced by their bounds"
_EXTRAS = "confidences or track ids after a box, ignored"


class RowReader:
    """Reads all the rows of a dataset, since some can be understood only beside the others.

    Six coordinates are a triangle, or a box with a confidence and a track id. An id is a whole
    number, so the two differ unless it is 0 or 1, which is also an image's edge.
    """

    def __init__(self, reading: Reading) -> None:
        self._notes = reading.notes
        self._polygons = self._tracked = 0
        self._undecided: list[tuple[Record, int, list[float]]] = []  # with the index of the box

    def read(self, rows: list[Row], names: dict[int, str], is_pose: bool, record: Record) -> None:
        record.in_fractions = True
        for place, words in rows:
            with blaming(record, place):
                class_id, *values = map(number, words[:5] if is_pose else words)
                box = self._bounds(values)
                if not class_id.is_integer() or int(class_id) not in names:
                    raise DatasetError(
                        f"the class {class_id:g} is not among the {len(names)} declared names"
                    )
                if _is_undecided(values):
                    self._undecided.append((record, len(record.boxes), values))
                record.boxes.append(Box(names[int(class_id)], *box, place=place))

    def finish(self) -> None:
        """An undecided row is what the dataset's other rows are."""
        are_triangles = not self._tracked and self._polygons >= len(self._undecided)
        for record, index, values in self._undecided:
            box = record.boxes[index]
            if are_triangles:
                record.boxes[index] = Box(box.name, *bounds(values), place=box.place)
            elif self._polygons or not self._tracked:
                record.complain(
                    "7 values may be a polygon, or a box with a confidence and a track id; keep "
                    "the first 5 if it is a box, or repeat the last point if it is a polygon",
                    box.place,
                )
            self._notes[_POLYGONS if are_triangles else _EXTRAS] += 1

    def _bounds(self, values: list[float]) -> tuple[float, float, float, float]:
        extras = values[4:]
        if len(values) < 4 or (len(extras) > 1 and len(extras) % 2):
            raise DatasetError(
                f"{len(values) + 1} values; expected a class with cx, cy, w and h, "
                "or with a polygon"
            )
        if len(extras) > 2 or (len(extras) == 2 and not any(map(float.is_integer, extras))):
            if max(values) > FRACTION_LIMIT:
                raise DatasetError(
                    "a polygon's points must be fractions of the image, from 0 to 1, not pixels; "
                    "keypoints need kpt_shape in the YAML file"
                )
            self._polygons += 1
            self._notes[_POLYGONS] += 1
            return bounds(values)
        if extras and not _is_undecided(values):
            if len(extras) == 1 and not (extras[0].is_integer() or 0 <= extras[0] <= 1):
                raise DatasetError(
                    f"{extras[0]:g} after the box is neither a confidence nor a track id; "
                    "write a rotated box as its four corners"
                )
            self._tracked += len(extras) == 2
            self._notes[_EXTRAS] += 1
        cx, cy, w, h = values[:4]
        return cx - w / 2, cy - h / 2, w, h


def _is_undecided(values: list[float]) -> bool:
    ids = [value for value in values[4:] if value.is_integer()]
    return len(values) == 6 and bool(ids) and all(value in (0, 1) for value in ids)
