"""What `predict --csv` writes: a row for each image or frame, with its counts by class."""

import csv
import io
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from hf_iod.errors import OptionError
from hf_iod.inference.items import Item
from hf_iod.media.output_files import OutputFolder, make_folder

_ENCODING = "utf-8-sig"  # without the mark, Excel takes it for a local code page


class Spreadsheet:
    """A run with no end adds to its file row by row. Any other replaces it once it is whole."""

    def __init__(self, path: Path, classes: Sequence[str], stack: ExitStack, adds: bool) -> None:
        self._classes, counts = classes, [f"{name} count" for name in classes]
        header = _line(["image", "frame", "time", "unfamiliar", "error", *map(as_text, counts)])
        if adds:
            make_folder(path.parent)
            _require_same_table(path, header.encode(_ENCODING))
        else:
            path = stack.enter_context(OutputFolder(path.parent).writing(path.name))
        settings = {"encoding": _ENCODING, "errors": "backslashreplace", "newline": ""}
        self._file = stack.enter_context(path.open("a", 1, **settings))
        if not path.stat().st_size:
            self._file.write(header)

    def add(self, item: Item) -> None:
        result, counts = item.result(), Counter(item.detections.labels)
        facts = [result.get(key) for key in ("frame", "time", "unfamiliar")]
        numbers = [None if item.error else counts[name] for name in self._classes]
        texts = as_text(result["image"]), as_text(result.get("error", ""))
        self._file.write(_line([texts[0], *facts, texts[1], *numbers]))


def as_text(cell: str) -> str:
    """A spreadsheet runs a cell that begins with one of these as a formula."""
    return f"'{cell}" if cell.lstrip().startswith(tuple("=+-@")) or cell[:1].isspace() else cell


def _line(cells: list[object]) -> str:
    csv.writer(text := io.StringIO()).writerow(cells)
    return text.getvalue()


def _require_same_table(path: Path, header: bytes) -> None:
    if path.is_symlink() or path.exists():
        with path.open("rb") as file:
            if path.is_symlink() or file.read(len(header)) not in (header, b""):
                raise OptionError(
                    f"'{path}' exists, and is not a table of this model's classes that rows could "
                    "be added to. Choose another --csv."
                )
