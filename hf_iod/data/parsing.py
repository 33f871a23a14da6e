"""Label files to Python values, within stated limits. Nothing in a file runs or expands."""

import json
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml
from lxml import etree

from hf_iod.data.records import Box, Record
from hf_iod.errors import DatasetError, first_line

MAX_JSON_MB = 1500
MAX_XML_MB = 256
MAX_TEXT_MB = 64
MAX_YAML_MB = 1
_NOT_UTF8 = "the text is not UTF-8; save it as UTF-8"


@contextmanager
def _parsing(path: Path, limit_mb: int) -> Iterator[None]:
    try:
        if path.stat().st_size > limit_mb * 2**20:
            raise DatasetError(f"the file is over the limit of {limit_mb} MB")
        if not path.is_file():
            raise DatasetError("not an ordinary file")
        yield
    except RecursionError:
        raise DatasetError(f"{path}: nested deeper than the limit") from None
    except UnicodeError:
        raise DatasetError(f"{path}: {_NOT_UTF8}") from None
    except json.JSONDecodeError as error:
        raise DatasetError(f"{path}: not valid JSON ({error})") from None
    except yaml.YAMLError as error:
        if isinstance(error.__context__, UnicodeError):
            raise DatasetError(f"{path}: {_NOT_UTF8}") from None
        raise DatasetError(f"{path}: not valid YAML ({' '.join(str(error).split())})") from None
    except etree.XMLSyntaxError as error:
        is_encoding = error.code == etree.ErrorTypes.ERR_INVALID_ENCODING
        raise DatasetError(f"{path}: {_NOT_UTF8 if is_encoding else first_line(error)}") from None
    except (OSError, ValueError) as error:
        raise DatasetError(f"{path}: {first_line(error)}") from None


def read_json(path: Path, object_hook: Callable[[dict[str, Any]], Any] | None = None) -> Any:
    with _parsing(path, MAX_JSON_MB):
        return json.loads(path.read_text(encoding="utf-8-sig"), object_hook=object_hook)


def read_yaml(path: Path) -> Any:
    """Every scalar stays text, so that a class named `no` or `007` keeps its name."""
    with _parsing(path, MAX_YAML_MB):
        return yaml.load(path.read_bytes(), Loader=yaml.BaseLoader)


def read_text(path: Path) -> str:
    with _parsing(path, MAX_TEXT_MB):
        return path.read_text(encoding="utf-8-sig")


def read_lines(path: Path) -> list[str]:
    return [line.strip() for line in read_text(path).split("\n")]


def read_xml(path: Path) -> Any:
    with _parsing(path, MAX_XML_MB):
        parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True)
        root = etree.fromstring(path.read_bytes(), parser)
        declarations = root.getroottree().docinfo.internalDTD
        if declarations is not None and declarations.entities():
            raise DatasetError("XML entities are not allowed")
        return root


@contextmanager
def blaming(record: Record, place: str = "") -> Iterator[None]:
    """Turn a missing or malformed field into a problem of this record, and go on reading."""
    try:
        yield
    except KeyError as error:
        record.complain(f"the field {error} is missing", place)
    except ValueError as error:
        record.complain(str(error).removeprefix(f"{record.source}: "), place)
    except (TypeError, AttributeError, IndexError) as error:
        record.complain(f"malformed entry ({error})", place)


def number(value: Any) -> float:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        result = math.nan
    if not math.isfinite(result):
        hint = " (write decimals with a point)" * ("," in str(value))
        raise DatasetError(f"'{str(value)[:40]}' is not a number{hint}")
    return result


def flag(value: Any) -> bool:
    return str(value).strip().lower() in ("1", "1.0", "true", "yes")


def text(value: Any) -> str:
    """A JSON scalar as it was written."""
    if value is None or isinstance(value, list | dict):
        raise DatasetError("a name or an id must be text or a number")
    return value if isinstance(value, str) else json.dumps(value)


def bounds(points: Sequence[Any]) -> tuple[float, float, float, float]:
    """x, y, w and h around points given as x1, y1, x2, y2, ..."""
    if len(points) < 4 or len(points) % 2:
        raise DatasetError("a polygon needs an x and a y for each of its points")
    values = [number(value) for value in points]
    xs, ys = values[::2], values[1::2]
    return min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys)


def joined(first: Box, second: Box) -> Box:
    """One object, of two of its parts."""
    x, y, w, h = bounds([*first.xyxy, *second.xyxy])
    return first._replace(x=x, y=y, w=w, h=h, difficult=first.difficult or second.difficult)


def rotated_bounds(
    x: float, y: float, w: float, h: float, degrees: float
) -> tuple[float, float, float, float]:
    """x, y, w and h around a box that is rotated about its centre."""
    if not degrees:
        return x, y, w, h
    cos, sin = abs(math.cos(math.radians(degrees))), abs(math.sin(math.radians(degrees)))
    wide, tall = abs(w) * cos + abs(h) * sin, abs(w) * sin + abs(h) * cos
    return x + (w - wide) / 2, y + (h - tall) / 2, wide, tall


def declared_size(width: Any, height: Any) -> tuple[float, float] | None:
    """Tools that do not know an image's size write nothing, or zero."""
    size = number(str(width or "").strip() or 0), number(str(height or "").strip() or 0)
    return size if min(size) > 0 else None
