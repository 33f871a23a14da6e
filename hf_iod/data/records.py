"""The two forms of a dataset: what a reader found, and what the checker made of it."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from hf_iod.media.images import ImageSource

SPLITS = ("train", "validation", "test")
FRACTION_LIMIT = 1.5  # a coordinate that is a fraction of the image may overshoot this far


class Box(NamedTuple):
    """An object. After the checker, x, y, w and h are pixels of the upright image, from 0."""

    name: str
    x: float
    y: float
    w: float
    h: float
    difficult: bool = False
    crowd: bool = False
    area: float | None = None  # COCO's own, which is the mask's
    place: str = ""  # where in its label file, for messages
    certainty: float = 1.0  # less, where a model made the label

    @property
    def xyxy(self) -> tuple[float, float, float, float]:
        return self.x, self.y, self.x + self.w, self.y + self.h

    @property
    def must_be_found(self) -> bool:
        return not (self.difficult or self.crowd)

    def part_in(self, window_xyxy: tuple[int, int, int, int]) -> Self | None:
        """What lies in a window, in that window's pixels."""
        x0, y0, x1, y1 = window_xyxy
        left, top = max(self.x, x0), max(self.y, y0)
        w, h = min(self.x + self.w, x1) - left, min(self.y + self.h, y1) - top
        if min(w, h) <= 0:
            return None
        return self._replace(x=left - x0, y=top - y0, w=w, h=h, area=None)


@dataclass(slots=True)
class Record:
    """One image's labels as they were written, with whatever the reader found wrong."""

    source: str
    split: str | None
    image: ImageSource | None = None
    boxes: list[Box] = field(default_factory=list)
    declared_size: tuple[float, float] | None = None
    in_fractions: bool = False
    problems: list[str] = field(default_factory=list)
    other_formats: list["Record"] = field(default_factory=list)  # the same image's other labels

    def complain(self, message: object, place: str = "") -> None:
        self.problems.append(f"{self.source}{place and ', '}{place}: {message}")


@dataclass
class Reading:
    """What every reader returns."""

    format: str
    records: list[Record] = field(default_factory=list)
    declared_classes: list[str] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    left_out: dict[ImageSource, str] = field(default_factory=dict)  # with the note that counts it
    is_predicted: bool = False

    def add(self, source: object, split: str | None) -> Record:
        self.records.append(Record(str(source), split))
        return self.records[-1]


@dataclass(frozen=True, slots=True)
class Sample:
    """A checked image."""

    image: ImageSource
    size_wh: tuple[int, int]
    boxes: tuple[Box, ...]

    def only(self, classes: Collection[str]) -> Self:
        return replace(self, boxes=tuple(box for box in self.boxes if box.name in classes))


@dataclass
class Corpus:
    """A checked dataset. `classes` are those that have a box, in the dataset's order."""

    format: str
    splits: dict[str, list[Sample]]
    classes: list[str]
    unused_classes: list[str] = field(default_factory=list)
    notes: Counter[str] = field(default_factory=Counter)
    skipped: list[str] = field(default_factory=list)  # the problems of the files left out
    is_predicted: bool = False  # its labels are a model's detections, which nobody edited

    def summary(self) -> str:
        images = ", ".join(f"{len(samples)} {name}" for name, samples in self.splits.items())
        lines = [f"Read {self.format}: {images} images; classes: {len(self.classes)}."]
        lines += [f"  {note}: {count}" for note, count in self.notes.items() if count]
        return "\n".join(lines)
