"""What a detector can be pointed at: files, folders, globs, URLs, PIL images, arrays and videos."""

import glob
import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from hf_iod.errors import DatasetError
from hf_iod.media.downloads import Download, is_url, path_of, without_password
from hf_iod.media.images import MAX_PIXELS, SUFFIXES, ImageSource, count_pictures, snapshot

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg", ".mpeg", ".wmv", ".asf", ".flv"}
    | {".ts", ".mts", ".m2ts", ".3gp", ".3g2", ".ogv", ".vob", ".mxf", ".dv", ".h264", ".h265"}
    | {".264", ".265", ".hevc", ".f4v", ".m2v"}
)
VIDEO_SUFFIX = ".detections.mp4"  # of those that `predict` draws, which no glob then reads

Picture = ImageSource | Image.Image
ImagesAt = Callable[[Path], list[Path]]  # those in a folder; of a file, itself if it is one


def is_video(source: Any) -> bool:
    return isinstance(source, Path) and source.suffix.lower() in VIDEO_SUFFIXES


def camera_of(source: Any) -> int | None:
    match = isinstance(source, str) and re.fullmatch(r"camera:(\d{1,3})", source)
    return int(match[1]) if match else None


def _is_camera_or_rtsp(source: Any) -> bool:
    is_rtsp = isinstance(source, str) and re.match("rtsps?://", source, re.IGNORECASE)
    return bool(is_rtsp) or camera_of(source) is not None


def picture_of(source: Any) -> Picture:
    """For a path, a URL, a PIL image or an RGB array."""
    if is_url(source):
        return Download(source)
    if isinstance(source, str | os.PathLike):
        path = Path(os.path.expanduser(source))
        if is_video(path) or path.is_dir() or _is_camera_or_rtsp(source):
            name = without_password(str(source))
            raise DatasetError(f"{name}: a detector takes one image. Give this to `predict`.")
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

    def is_video(self) -> bool:
        return is_video(Path(path_of(self.content)) if is_url(self.content) else self.content)

    def is_endless(self) -> bool:
        return _is_camera_or_rtsp(self.content)

    def may_be_endless(self) -> bool:
        """Only its server can say what a URL is, unless that names a picture or a video file."""
        suffix = is_url(self.content) and Path(path_of(self.content)).suffix.lower()
        return self.is_endless() or suffix not in {False, *SUFFIXES, *VIDEO_SUFFIXES}

    def has_frames(self) -> bool:
        is_file = isinstance(self.content, Path)
        return (
            self.is_video() or self.is_endless() or (is_file and count_pictures(self.content) > 1)
        )


def expand(arguments: Iterable[Any], images_at: ImagesAt) -> list[Source]:
    """A file that is named twice comes once."""
    sources: dict[Any, Source] = {}
    for given in _flattened(arguments):
        if is_url(given) or _is_camera_or_rtsp(given):
            name = without_password(given)
            stem = Path(path_of(name)).stem or name.rpartition("://")[2].strip("/")
            sources[given] = Source(name, re.sub(r"[^\w.-]", "_", stem) or "image", given)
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
    matches = [match for match in matches if not match.name.endswith(VIDEO_SUFFIX)]
    return [
        path for match in matches for path in ([match] if is_video(match) else images_at(match))
    ]
