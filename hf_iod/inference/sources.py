"""What a detector can be pointed at: files, folders, globs, URLs, PIL images, arrays and videos."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np
from PIL import Image

from hf_iod.downloads import Download, is_url
from hf_iod.errors import DatasetError
from hf_iod.images import MAX_PIXELS, ImageSource, snapshot

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv"}
)

Picture = ImageSource | Image.Image
ImagesAt = Callable[[Path], list[Path]]  # those in a folder; of a file, itself if it is one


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
    return _pil_image_of(source)


def _pil_image_of(source: Any) -> Image.Image:
    image = source if isinstance(source, Image.Image) else _image_of(source)
    if not 0 < image.width * image.height <= MAX_PIXELS:
        raise DatasetError(f"An image must have from 1 pixel to {MAX_PIXELS // 10**6} megapixels.")
    return image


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
    error: DatasetError | None = None  # if it is already known to be unreadable


def expand(arguments: Iterable[Any], images_at: ImagesAt) -> list[Source]:
    """A file that is named twice comes once."""
    sources: dict[Any, Source] = {}
    for given in _flattened(arguments):
        if is_url(given):
            stem = Path(unquote(urlsplit(given).path)).stem
            sources[given] = Source(given, re.sub(r"[^\w.-]", "_", stem) or "image", given)
        elif isinstance(given, str | os.PathLike):
            for path in _paths(os.path.expanduser(given), images_at):
                sources[path] = Source(str(path), path.stem, path)
        else:
            sources[len(sources)] = _in_memory(f"image-{len(sources) + 1}", _pil_image_of(given))
    return list(sources.values())


def _in_memory(name: str, image: Image.Image) -> Source:
    try:
        return Source(name, name, snapshot(image))
    except DatasetError as error:
        return Source(name, name, None, DatasetError(f"{name}: {error}"))


def _flattened(arguments: Iterable[Any]) -> Iterable[Any]:
    for given in arguments:
        if getattr(given, "ndim", 0) == 4:
            yield from given
        elif isinstance(given, str | bytes) or hasattr(given, "__array__"):
            yield given
        else:
            yield from _flattened(given) if isinstance(given, Iterable) else [given]


def _paths(written: str, images_at: ImagesAt) -> list[Path]:
    """A name that exists is never a pattern, whatever brackets it has."""
    if os.path.lexists(written) or not re.search(r"[*?[]", written):
        return images_at(Path(written)) if os.path.isdir(written) else [Path(written)]
    matches = [Path(match) for match in sorted(glob.glob(written, recursive=True))]
    if not matches:
        raise DatasetError(f"No file matches '{written}'.")
    return [
        path for match in matches for path in ([match] if is_video(match) else images_at(match))
    ]
