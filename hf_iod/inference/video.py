"""Reading and writing video, a frame at a time."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

from hf_iod.errors import DatasetError, first_line

# Containers alone: a playlist under a video's name could make FFmpeg open other files or URLs.
_OPENING = {"format_whitelist": "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf"}
_TIME_BASE = Fraction(1, 90_000)
_USUAL_RATE = 25


@dataclass(frozen=True)
class Frame:
    image: Image.Image  # upright
    index: int
    seconds: float  # since the first frame
    rate: Fraction  # the video's frames a second
    pixel_aspect: Fraction  # a pixel's width over its height, when it is displayed


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with path.open("rb") as file, av.open(file, "r", container_options=_OPENING) as container:
            if not container.streams.video:
                raise DatasetError(f"{path}: there is no video in this file")
            yield container.streams.video[0]
    except (av.FFmpegError, OSError) as error:
        raise DatasetError(f"{path}: unreadable video ({first_line(error)})") from None


def count_frames(path: Path) -> int:
    """By the file's header, or else from its duration."""
    with _opened(path) as stream:
        seconds = (stream.container.duration or 0) / av.time_base
        return stream.frames or round(seconds * (stream.guessed_rate or _USUAL_RATE))


def read_frames(path: Path) -> Iterator[Frame]:
    with _opened(path) as stream:
        rate, start = stream.guessed_rate or Fraction(_USUAL_RATE), None
        stored_aspect = stream.sample_aspect_ratio or Fraction(1)
        for index, frame in enumerate(stream.container.decode(stream)):
            seconds = float(index / rate) if frame.time is None else frame.time
            start = seconds if start is None else start
            image = frame.to_image().rotate(frame.rotation, expand=True)
            aspect = 1 / stored_aspect if frame.rotation % 180 else stored_aspect
            yield Frame(image, index, round(seconds - start, 4), rate, aspect)


class VideoWriter:
    """H.264 in MP4, which browsers and phones play. Frames keep their times; sound is left out."""

    def __init__(self, path: Path, first: Frame) -> None:
        self._file, self._time = path.open("wb"), -1
        self._container = av.open(self._file, "w", "mp4")
        options = {"crf": "20", "preset": "veryfast"}
        self._stream: Any = self._container.add_stream("libx264", first.rate, options)
        self._stream.codec_context.width, self._stream.codec_context.height = (
            side + side % 2 for side in first.image.size
        )
        self._stream.codec_context.pix_fmt = "yuv420p"
        self._stream.codec_context.time_base = _TIME_BASE
        self._stream.codec_context.sample_aspect_ratio = first.pixel_aspect

    def add(self, image: Image.Image, seconds: float) -> None:
        frame = av.VideoFrame.from_image(image)
        self._time = max(round(seconds / _TIME_BASE), self._time + 1)
        frame.pts, frame.time_base = self._time, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def close(self) -> None:
        with self._file, self._container:
            self._container.mux(self._stream.encode())
