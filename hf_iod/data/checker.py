"""One checker for every format: repairs what has one meaning, and reports all the rest at once."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable

from hf_iod.data.records import FRACTION_LIMIT, SPLITS, Box, Corpus, Reading, Record, Sample
from hf_iod.errors import DatasetError
from hf_iod.media.images import ImageSource, probe_image

MAX_PROBLEMS_SHOWN = 500
MAX_NAME_LENGTH = 200
_NAME_RULE = f"a class name must be 1 to {MAX_NAME_LENGTH} printable characters"
# Soft hyphens, zero-width spaces, byte-order marks and direction marks.
_INVISIBLE = re.compile(r"[\xad\u061c\u180e\u200b\u200e\u200f\u202a-\u202e\u2060-\u206f\ufeff]")
# Zero-width joiners are spelling in Persian, Indic scripts and emoji, but not after ASCII.
_STRAY_JOINERS = re.compile(r"(?:^|(?<=[\s!-~]))[\u200c\u200d]+")


def check(reading: Reading, skip_bad: bool) -> Corpus:
    notes = reading.notes
    checked = [(record, _check_record(record, notes)) for record in reading.records]
    _refuse_corner_boxes(checked, reading.format)
    _compare_formats(checked)
    problems = list(dict.fromkeys(p for record in reading.records for p in record.problems))
    declared = list(dict.fromkeys(map(clean_name, reading.declared_classes)))
    for name in filter(_has_control, declared):
        problems.append(f"the declared classes: {_NAME_RULE}, not {name[:40]!r}")
    bad_images = {record.image for record in reading.records if record.problems}
    good = [(r.split or "train", s) for r, s in checked if s and s.image not in bad_images]
    splits = _merge(good, notes)
    used = {box.name for samples in splits.values() for s in samples for box in s.boxes}
    clashes = _name_clashes(used, reading)
    if clashes or (problems and not (skip_bad and splits)):
        raise DatasetError(describe(clashes + problems, can_skip=bool(splits) and not clashes))
    if not splits:
        raise DatasetError(f"The {reading.format} labels describe no image.")
    notes["bad files skipped"] += len(reading.records) - len(good)
    classes = [name for name in declared if name in used]
    classes += sorted(used - set(declared), key=str.casefold)
    unused = [name for name in declared if name not in used and not _has_control(name)]
    return Corpus(reading.format, splits, classes, unused, +notes, problems, reading.is_predicted)


def describe(problems: list[str], can_skip: bool) -> str:
    lines = [f"{len(problems)} problem{'s' * (len(problems) > 1)} in the dataset:"]
    lines += [f"  {problem}" for problem in problems[:MAX_PROBLEMS_SHOWN]]
    if len(problems) > MAX_PROBLEMS_SHOWN:
        lines.append(f"  and {len(problems) - MAX_PROBLEMS_SHOWN} more")
    if can_skip:
        lines.append("Fix them, or pass --skip-bad to go on without those files.")
    return "\n".join(lines)


def clean_name(name: str) -> str:
    """One spelling for names that print alike."""
    visible = _STRAY_JOINERS.sub("", _INVISIBLE.sub("", name))
    return " ".join(unicodedata.normalize("NFC", visible).split())


def require_same_spelling(
    names: Iterable[str],
    known: Iterable[str],
    pair: str = "The dataset's '{}' and the model's '{}'",
) -> None:
    spelling = {clean_name(name).casefold(): name for name in known}
    for name in names:
        if (other := spelling.get(name.casefold(), name)) != name:
            difference = "case" if clean_name(other) == other else "spacing or hidden characters"
            raise DatasetError(
                f"{pair.format(name, other)} differ only in {difference}. "
                "Spell them alike if they are one class, and rename one if they are two."
            )


def _check_record(record: Record, notes: Counter[str]) -> Sample | None:
    if record.image is None:
        return None
    try:
        size, turned, conversions = probe_image(record.image)
    except DatasetError as error:
        record.problems.append(str(error))
        return None
    notes["images turned upright by EXIF"] += turned
    notes.update(conversions)
    _check_size(record, size, turned)
    _check_unit(record, size)
    boxes = [_repair(box, record, size, notes) for box in record.boxes]
    return Sample(record.image, size, tuple(box for box in boxes if box))


def _check_size(record: Record, size: tuple[int, int], turned: bool) -> None:
    declared = record.declared_size
    if declared is None or declared == size:
        return
    message = f"declares the size {declared[0]:g} x {declared[1]:g}, but {record.image} is "
    message += f"{size[0]} x {size[1]}"
    if turned and declared == size[::-1]:
        message += " once its EXIF orientation is applied; the boxes may be for the unturned image"
    record.complain(message)


def _check_unit(record: Record, size: tuple[int, int]) -> None:
    if record.in_fractions:
        for box in record.boxes:
            centre = box.x + box.w / 2, box.y + box.h / 2
            if (
                max(*centre, box.w, box.h) > FRACTION_LIMIT
                or min(centre) < -0.5
                or min(box.w, box.h) < 0
            ):
                message = "coordinates must be fractions of the image, from 0 to 1, not pixels"
                record.complain(message, box.place)
        return
    solid = [box for box in record.boxes if box.w and box.h]
    values = [value for box in solid for value in (box.x, box.y, box.w, box.h)]
    if solid and max(values) < FRACTION_LIMIT < min(size) and any(value % 1 for value in values):
        message = "coordinates must be pixels, but these look like fractions of the image"
        record.complain(message, solid[0].place)


def _repair(box: Box, record: Record, size: tuple[int, int], notes: Counter[str]) -> Box | None:
    name = clean_name(box.name)
    if not name or len(name) > MAX_NAME_LENGTH or _has_control(name):
        record.complain(f"{_NAME_RULE}, not {name[:40]!r}", box.place)
    is_cleaned = name != unicodedata.normalize("NFC", box.name)
    notes["names cleaned of odd spaces or invisible characters"] += is_cleaned
    scale_x, scale_y = size if record.in_fractions else (1, 1)
    x, w, clipped_x = _clip(box.x * scale_x, box.w * scale_x, size[0])
    y, h, clipped_y = _clip(box.y * scale_y, box.h * scale_y, size[1])
    if w <= 0 or h <= 0:
        notes["boxes of no area, or outside the image, dropped"] += 1
        return None
    notes["boxes with swapped corners put right"] += box.w < 0 or box.h < 0
    notes["boxes clipped to the image"] += clipped_x or clipped_y
    return Box(name, x, y, w, h, box.difficult, box.crowd, box.area)


def _has_control(name: str) -> bool:
    return any(unicodedata.category(character) in ("Cc", "Cs") for character in name)


def _clip(start: float, length: float, limit: int) -> tuple[float, float, bool]:
    """One axis of a box inside the image, and whether more than rounding was cut off."""
    low, high = min(start, start + length), max(start, start + length)
    inner_low, inner_high = round(max(low, 0.0), 6), min(high, limit)
    return inner_low, round(inner_high - inner_low, 6), low < -1 or high > limit + 1


def _refuse_corner_boxes(checked: list[tuple[Record, Sample | None]], label_format: str) -> None:
    """Corners written where a width and height belong would pass as boxes over the edge."""
    is_table = label_format == "datasets"  # whose sources are rows, such as train[3]
    if not is_table and label_format != "COCO JSON":
        return
    # The whole dataset is judged, and each file of it, since one may come from another tool.
    tallies: dict[str, Counter[str]] = defaultdict(Counter)
    whole: Counter[str] = Counter()
    for record, sample in checked:
        if sample and not record.in_fractions:
            verdicts = [_as_corners(box, sample.size_wh) for box in record.boxes]
            tallies[record.source.partition("[")[0] if is_table else record.source].update(verdicts)
            whole.update(verdicts)
    for source, tally in [*tallies.items(), (next(iter(tallies), ""), whole)]:
        count, likely, impossible = tally.total(), tally["likely"], tally["impossible"]
        if count >= 4 and impossible <= count / 4 <= likely and impossible < likely:
            raise DatasetError(
                f"{source}: the boxes look like [xmin, ymin, xmax, ymax], but must be "
                "[x, y, width, height]. For a `datasets` source, pass --box-format xyxy."
            )


def _as_corners(box: Box, size: tuple[int, int]) -> str:
    """Whether w and h are impossible, possible or likely as the far corner."""
    width, height = size
    if not (box.x <= box.w <= width + 1 and box.y <= box.h <= height + 1):
        return "impossible"
    return "likely" if box.x + box.w > width + 2 or box.y + box.h > height + 2 else "possible"


def _compare_formats(checked: list[tuple[Record, Sample | None]]) -> None:
    """An object that only another format has would be learned as background."""
    read: dict[ImageSource, list[Box]] = defaultdict(list)
    for _, sample in checked:
        if sample:
            read[sample.image] += sample.boxes
    for record, sample in checked:
        if sample is None:
            continue
        for other in record.other_formats:
            for written in other.boxes:
                box = _repair(written, other, sample.size_wh, Counter())
                if not box or box.difficult or box.crowd:  # converters drop these on purpose
                    continue
                if not any(_is_same_object(box, each) for each in read[sample.image]):
                    record.complain(
                        f"lacks the '{box.name}' that {other.source} has at {box.place}; "
                        "keep the image's labels in one format"
                    )
                    break


def _is_same_object(first: Box, second: Box) -> bool:
    """IoU over 0.5, on boxes grown by 2 pixels a side, since formats round differently."""
    (ax1, ay1, ax2, ay2), (bx1, by1, bx2, by2) = first.xyxy, second.xyxy
    grow = 4
    wide, tall = min(ax2, bx2) - max(ax1, bx1) + grow, min(ay2, by2) - max(ay1, by1) + grow
    overlap = max(wide, 0) * max(tall, 0)
    areas = sum((box.w + grow) * (box.h + grow) for box in (first, second))
    return overlap > (areas - overlap) / 2


def _merge(samples: list[tuple[str, Sample]], notes: Counter[str]) -> dict[str, list[Sample]]:
    """One sample an image, with no repeated box. An image that is trained on is never held out."""
    merged: dict[ImageSource, tuple[str, Sample]] = {}
    for split, sample in sorted(samples, key=lambda pair: SPLITS.index(pair[0])):
        first_split, first = merged.get(sample.image, (split, None))
        if first_split != split:
            notes["images in two splits, kept in the earlier one"] += 1
            continue
        notes["images labelled more than once, merged"] += first is not None
        boxes = (first.boxes if first else ()) + sample.boxes
        distinct: dict[tuple[object, ...], Box] = {}
        for box in boxes:
            distinct.setdefault(box[:5], box)
        notes["repeated boxes dropped"] += len(boxes) - len(distinct)
        merged[sample.image] = split, Sample(sample.image, sample.size_wh, (*distinct.values(),))
    splits: dict[str, list[Sample]] = {}
    for split, sample in merged.values():
        splits.setdefault(split, []).append(sample)
        notes["images without objects, kept"] += not sample.boxes
    return splits


def _name_clashes(names: Iterable[str], reading: Reading) -> list[str]:
    def first_use(name: str) -> str:
        uses = (r for r in reading.records if any(clean_name(b.name) == name for b in r.boxes))
        return f"'{name}' ({next(uses).source})"

    spellings: dict[str, list[str]] = {}
    for name in sorted(names):
        spellings.setdefault(name.casefold(), []).append(name)
    return [
        f"{' and '.join(map(first_use, group))} differ only in case: "
        "spell them alike if they are one class, and rename one if they are two"
        for group in spellings.values()
        if len(group) > 1
    ]
