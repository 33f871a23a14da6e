"""What a detector can be pointed at: files, folders, globs, URLs, PIL images, arrays and videos."""

import glob
import os
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit
from urllib.request import Request, urlopen

import numpy as np
from PIL import Image

from hf_iod.errors import DatasetError, first_line
from hf_iod.images import MAX_PIXELS, ImageSource

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv"}
)
MAX_DOWNLOAD_BYTES = 200 * 10**6
_TIMEOUT_SECONDS = 30

Picture = ImageSource | Image.Image


class Download:
    """An image source: the bytes at a URL, fetched when they are first asked for."""

    def __init__(self, url: str) -> None:
        self.url, self._content = url, b""

    def __call__(self) -> bytes:
        if not self._content:
            request = Request(self.url, headers={"User-Agent": "hf-iod"})
            try:
                with urlopen(request, timeout=_TIMEOUT_SECONDS) as response:
                    content = response.read(MAX_DOWNLOAD_BYTES + 1)
            except Exception as error:  # those of sockets, HTTP and bad addresses share no base
                raise DatasetError(f"{self}: could not be fetched ({first_line(error)})") from None
            if len(content) > MAX_DOWNLOAD_BYTES:
                raise DatasetError(f"{self}: over the limit of {MAX_DOWNLOAD_BYTES // 10**6} MB")
            self._content = content
        return self._content

    def __str__(self) -> str:
        return self.url


def is_url(source: Any) -> bool:
    return isinstance(source, str) and bool(re.match("https?://", source, re.IGNORECASE))


def is_video(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


def picture_of(source: Any) -> Picture:
    """For a path, a URL, a PIL image or an RGB array."""
    if is_url(source):
        return Download(source)
    if isinstance(source, str | os.PathLike):
        if is_video(path := Path(os.path.expanduser(source))) or path.is_dir():
            raise DatasetError(f"{source}: a detector takes one image. Give this to `predict`.")
        return path
    if not isinstance(source, Image.Image):
        source = _image_of(source)
    if not 0 < source.width * source.height <= MAX_PIXELS:
        raise DatasetError(f"An image must have from 1 pixel to {MAX_PIXELS // 10**6} megapixels.")
    return source


def _image_of(source: Any) -> Image.Image:
    if not hasattr(source, "__array__"):
        kind = type(source).__name__
        raise DatasetError(f"An image is a path, a URL, a PIL image or an RGB array, not {kind}.")
    array = np.asarray(source)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)):
        raise DatasetError(
            "An array must be uint8 RGB, of shape [height, width, 3]. This one is "
            f"{array.dtype}, of shape {list(array.shape)}."
        )
    return Image.fromarray(array)


@dataclass(frozen=True)
class Source:
    """One thing that `predict` was given, or found."""

    name: str  # as results show it
    stem: str  # for the files that are made of it
    content: Any  # for `picture_of`, or a video's path


def expand(arguments: Iterable[Any], files_in: Any) -> list[Source]:
    """`files_in` lists a folder's images. A file that is named twice comes once."""
    sources: dict[Any, Source] = {}
    for given in _flattened(arguments):
        if is_url(given):
            stem = Path(unquote(urlsplit(given).path)).stem
            sources[given] = Source(given, re.sub(r"[^\w.-]", "_", stem) or "image", given)
        elif isinstance(given, str | os.PathLike):
            for path in _paths(os.path.expanduser(given), files_in):
                sources[path] = Source(str(path), path.stem, path)
        else:
            name = f"image-{len(sources) + 1}"
            sources[len(sources)] = Source(name, name, picture_of(given))
    return list(sources.values())


def _flattened(arguments: Iterable[Any]) -> Iterable[Any]:
    for given in arguments:
        if getattr(given, "ndim", 0) == 4:
            yield from given
        elif isinstance(given, str | bytes) or hasattr(given, "__array__"):
            yield given
        else:
            yield from _flattened(given) if isinstance(given, Iterable) else [given]


def _paths(written: str, files_in: Any) -> list[Path]:
    """A name that exists is never a pattern, whatever brackets it has."""
    if os.path.lexists(written) or not re.search(r"[*?[]", written):
        return files_in(Path(written)) if os.path.isdir(written) else [Path(written)]
    matches = [Path(match) for match in sorted(glob.glob(written, recursive=True))]
    if not matches:
        raise DatasetError(f"No file matches '{written}'.")
    return [path for match in matches for path in ([match] if is_video(match) else files_in(match))]
