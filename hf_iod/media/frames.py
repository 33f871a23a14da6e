"""The frames of a video, a stream, a camera or an animation, and the pages of a TIFF."""

import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
import av.filter
import numpy as np
from PIL import Image

from hf_iod.console import say
from hf_iod.errors import DatasetError
from hf_iod.media.images import count_pictures, pictures_in
from hf_iod.media.sources import Source, camera_of

# Containers alone: a playlist under a video's name could make FFmpeg open other files or URLs.
_CONTAINERS = "mov,matroska,avi,mpeg,mpegts,mpegvideo,asf,flv,ogg,mxf,dv,h264,hevc"
_OF_STREAMS = {
    "format_whitelist": f"{_CONTAINERS},rtsp,mpjpeg,mjpeg,hls",
    "protocol_whitelist": "http,https,tcp,tls,rtp,udp,crypto,httpproxy",
    "analyzeduration": "500000",
}
_CAMERAS = {"linux": ("/dev/video{}", "v4l2"), "darwin": ("{}", "avfoundation")}
_HDR = 16, 18  # the transfer characteristics PQ and HLG
_TONE_MAPPING = "out_transfer=bt709:out_primaries=bt709:intent=perceptual"
# That leaves a white page at about 165, to make room for highlights. These need less of it.
_BRIGHTER = np.interp(range(256), (0, 165, 255), (0, 230, 255)).round().astype(int).tolist()
USUAL_RATE, _SILENT_SECONDS = Fraction(25), 10


@dataclass(frozen=True)
class Frame:
    image: Image.Image  # upright
    index: int
    seconds: float  # since the first frame
    rate: Fraction  # frames a second
    pixel_aspect: Fraction = Fraction(1)  # a pixel's width over its height, when it is displayed
    is_page: bool = False  # of an image file, and so perhaps of a size of its own


@contextmanager
def opened_video(source: Source) -> Iterator[Any]:
    """Its first video stream. Errors do not quote FFmpeg's, which may hold a password."""
    content = source.content
    settings: dict[str, Any] = {"container_options": _OF_STREAMS, "timeout": _SILENT_SECONDS}
    try:
        with ExitStack() as stack:
            if isinstance(content, Path):
                content = stack.enter_context(content.open("rb"))
                settings = {"container_options": {"format_whitelist": _CONTAINERS}}
            elif content.lower().startswith("rtsp"):  # UDP loses packets, and firewalls stop it
                settings["container_options"] = _OF_STREAMS | {"rtsp_flags": "prefer_tcp"}
            elif (camera := camera_of(content)) is not None:
                device, driver = _CAMERAS.get(sys.platform, ("{}", "vfwcap"))
                content, settings = device.format(camera), {"format": driver}
                settings["container_options"] = {"framerate": "30"}
            container = stack.enter_context(av.open(content, "r", **settings))
            if not container.streams.video:
                raise DatasetError(f"{source.name}: there is no video in it")
            yield container.streams.video[0]
    except (av.FFmpegError, OSError) as error:
        raise DatasetError(f"{source.name}: unreadable video ({error.strerror})") from None


def count_frames(source: Source) -> int:
    """By a file's header, or else from its duration. It is 0 for a URL."""
    if not isinstance(source.content, Path):
        return 0
    if not source.is_video():
        return count_pictures(source.content)
    with opened_video(source) as stream:
        return stream.frames or round(_duration(stream) * (stream.guessed_rate or USUAL_RATE))


def is_live(source: Source) -> bool:
    """A stream over HTTP differs from a video there by having no duration."""
    if source.is_endless() or isinstance(source.content, Path):
        return source.is_endless()
    with opened_video(source) as stream:
        return not stream.container.duration


def frames_of(source: Source, every: int = 1) -> Iterator[Frame]:
    if isinstance(source.content, Path) and not source.is_video():
        seconds = 0.0
        for index, (image, duration) in enumerate(pictures_in(source.content)):
            if not index % every:
                yield Frame(image, index, round(seconds, 4), Fraction(1), is_page=True)
            seconds += duration
        return
    with opened_video(source) as stream:
        rate, start, converter = stream.guessed_rate or USUAL_RATE, None, Converter(stream)
        for index, frame in decode(stream, source.name):
            seconds = float(index / rate) if frame.time is None else frame.time
            start = seconds if start is None else start
            if not index % every:
                yield converter.frame_of(frame, index, seconds - start, rate)


def decode(stream: Any, name: str) -> Iterator[tuple[int, Any]]:
    """Numbered frames, without damaged ones. At the end, a file that was cut short is an error."""
    index, damaged, reached, container = 0, 0, 0.0, stream.container
    for packet in _packets(container):
        if (time := packet.dts if packet.pts is None else packet.pts) is not None:
            reached = max(reached, float((time + (packet.duration or 0)) * packet.time_base))
        try:
            frames = packet.decode() if packet.stream is stream else []
        except av.FFmpegError:
            frames, damaged, index = [], damaged + 1, index + 1
        for frame in frames:
            yield index, frame
            index += 1
    if damaged:
        say(f"{name}: {damaged} of {index} frames are damaged, and were left out.")
    if index == damaged:
        raise DatasetError(f"{name}: unreadable video (no frame could be decoded)")
    slack = max(2.5 / (stream.guessed_rate or USUAL_RATE), 0.25)
    if reached + slack < (duration := _duration(stream)):
        raise DatasetError(f"{name}: cut short, at {reached:.1f} of its {duration:.1f} seconds")


def _packets(container: Any) -> Iterator[Any]:
    """Where a download ends with no stated length, FFmpeg fails. The duration then tells."""
    try:
        yield from container.demux()
    except av.FFmpegError:
        if not container.duration:
            raise
        (end := av.Packet()).stream = container.streams.video[0]
        yield end  # which empties the decoder


def _duration(stream: Any) -> float:
    """That of a cut AVI is scaled to what is left of it, but its count of frames is not."""
    counted = stream.frames * stream.time_base if stream.container.format.name == "avi" else 0
    return max((stream.container.duration or 0) / av.time_base, float(counted))


class Converter:
    """Makes a stream's frames upright and 8-bit RGB, as a player shows them."""

    def __init__(self, stream: Any) -> None:
        self._aspect = stream.sample_aspect_ratio or Fraction(1)
        self._graphs: dict[tuple[Any, ...], Any] = {}

    def frame_of(self, frame: Any, index: int, seconds: float, rate: Fraction) -> Frame:
        image = self._tone_mapped(frame) if frame.color_trc in _HDR else frame.to_image()
        aspect, matrix = self._aspect, frame.side_data.get("DISPLAYMATRIX")
        if matrix is not None:  # it takes (x, y) to (ax + cy, bx + dy)
            a, b, _, c, d = np.frombuffer(matrix, np.int32)[:5]
            if abs(b) > abs(a):
                image, aspect, a, d = image.transpose(Image.Transpose.TRANSPOSE), 1 / aspect, c, b
            image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT) if a < 0 else image
            image = image.transpose(Image.Transpose.FLIP_TOP_BOTTOM) if d < 0 else image
        return Frame(image, index, round(seconds, 4), rate, aspect)

    def _tone_mapped(self, frame: Any) -> Image.Image:
        if (key := (frame.width, frame.height, frame.format.name)) not in self._graphs:
            graph = self._graphs[key] = av.filter.Graph()
            layout = f"video_size={key[0]}x{key[1]}:pix_fmt={key[2]}:time_base=1/1000"
            layout += f":colorspace={frame.colorspace}:range={frame.color_range}"
            steps = ("buffer", layout), ("scale", _TONE_MAPPING), ("format", "rgb24")
            graph.link_nodes(*(graph.add(*step) for step in steps), graph.add("buffersink"))
        self._graphs[key].vpush(frame)
        return self._graphs[key].vpull().to_image().point(_BRIGHTER * 3)
