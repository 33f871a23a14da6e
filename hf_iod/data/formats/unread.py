"""Files that no reader took: what they are, and whether they hold an image's objects."""

import re
from pathlib import Path

from hf_iod.data.formats import text_rows
from hf_iod.data.parsing import MAX_TEXT_MB
from hf_iod.data.records import Reading
from hf_iod.data.tree import HEIC, fold
from hf_iod.media.images import HEIC_ADVICE

_ARCHIVES = (".zip", ".tar", ".tgz", ".gz", ".bz2", ".xz", ".7z", ".rar")
_TEXT = (".json", ".jsonl", ".ndjson", ".geojson", ".manifest", ".xml", ".csv", ".tsv", ".txt")
_BINARY = (".tfrecord", ".tfrecords", ".record", ".mat", ".xlsx", ".xls", ".ods")
_GEOMETRY = re.compile(r"box|points|polygon|region|shape|x_?min|coordinates", re.IGNORECASE)
_FORMATS = (
    "Expected COCO JSON, Pascal VOC XML, YOLO or DOTA text, CSV boxes, or an export of CVAT, "
    "Label Studio, LabelMe, CreateML or `datasets`."
)
_MAX_NAMED = 3


def why_no_labels(data: Path, files: list[Path]) -> str:
    for path in _with_suffix(files, ".txt"):
        if (found := text_rows.file_format(path)) in text_rows.UNREAD:
            return f"{path}: this is {found} text, which is not read. {_FORMATS}"
    causes = [f"{data}: found no labels.", *_obstacles(files)]
    candidates = [p for p in _with_suffix(files, *_TEXT, *_BINARY) if "readme" not in fold(p.name)]
    if candidates:
        candidates.sort(key=lambda path: path.suffix.lower() == ".txt")
        causes.append(f"Not in a format that is read: {_some(candidates)}.")
    return " ".join([*causes, _FORMATS])


def why_no_images(label_file: str, files: list[Path]) -> str:
    advice = _obstacles(files) or ["Give the folder that holds both the labels and their images."]
    return " ".join([f"{label_file}: found labels, but no image at all.", *advice])


def _obstacles(files: list[Path]) -> list[str]:
    causes = []
    if archives := _with_suffix(files, *_ARCHIVES):
        causes.append(f"An archive is not read; unpack {_some(archives)} first.")
    if photos := _with_suffix(files, *HEIC):
        causes.append(f"{photos[0]} is {HEIC_ADVICE}.")
    return causes


def _with_suffix(files: list[Path], *suffixes: str) -> list[Path]:
    return [path for path in files if path.suffix.lower() in suffixes]


def _some(paths: list[Path]) -> str:
    more = f" and {len(paths) - _MAX_NAMED} more" if len(paths) > _MAX_NAMED else ""
    return ", ".join(map(str, paths[:_MAX_NAMED])) + more


def doubt_backgrounds(reading: Reading, unread_files: list[Path]) -> None:
    """An image with no label file is no background if a file that is not read labels it."""
    bare = [record for record in reading.records if record.source == str(record.image)]
    labelled_in: dict[str, Path] = {}
    wanted = {fold(name) for r in bare for name in (Path(r.source).stem, Path(r.source).name)}
    for path in _with_suffix(unread_files, *_TEXT) if bare else ():
        if path.is_file() and path.suffix.lower() != ".txt":
            with path.open(encoding="utf-8", errors="replace") as stream:
                content = stream.read(MAX_TEXT_MB * 2**20)
            if _GEOMETRY.search(content):
                mentioned = (w for w in re.split(r'["\\/<>,;\t\n]', fold(content)) if "." in w)
                names = wanted.intersection([fold(path.stem), *mentioned])
                labelled_in |= dict.fromkeys(names, path)
    for record in bare:
        image = Path(record.source)
        if found := labelled_in.get(fold(image.name)) or labelled_in.get(fold(image.stem)):
            record.complain(f"its only labels are in {found}, which cannot be read")
