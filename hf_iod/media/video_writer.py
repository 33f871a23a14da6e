"""Writing H.264 in MP4, which browsers and phones play. Frames keep their times."""

from collections.abc import Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from PIL import Image

_TIME_BASE = Fraction(1, 90_000)


class VideoWriter:
    def __init__(self, container: Any, first: Any) -> None:
        options = {"crf": "20", "preset": "veryfast"}
        self._container, self._time = container, -1
        self._stream = container.add_stream("libx264", first.rate, options)
        context = self._stream.codec_context
        context.width, context.height = (side + side % 2 for side in first.image.size)
        context.pix_fmt, context.time_base = "yuv420p", _TIME_BASE
        context.sample_aspect_ratio = first.pixel_aspect

    def add(self, image: Image.Image, seconds: float) -> None:
        frame = av.VideoFrame.from_image(image)
        self._time = max(round(seconds / _TIME_BASE), self._time + 1)
        frame.pts, frame.time_base = self._time, _TIME_BASE
        self._container.mux(self._stream.encode(frame))

    def flush(self) -> None:
        self._container.mux(self._stream.encode())


@contextmanager
def video_writer(path: Path, first: Any) -> Iterator[VideoWriter]:
    """`first` is the first frame."""
    with av.open(f"file:{path}", "w", "mp4") as container:
        yield (writer := VideoWriter(container, first))
        writer.flush()
