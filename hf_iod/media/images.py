"""The one way from an image file to upright RGB pixels, for training and prediction alike."""

import hashlib
import io
import struct
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import (
    AbstractContextManager,
    ExitStack,
    closing,
    contextmanager,
    nullcontext,
    suppress,
)
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageSequence, TiffImagePlugin

from hf_iod.errors import DatasetError, first_line
from hf_iod.media import deep
from hf_iod.media.values import flattened, has_alpha, to_8_bit

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm"}
    | {".pgm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
HEIC_ADVICE = "a HEIC photo, which is not read; convert it to JPEG"
_DECODING_ERRORS: tuple[type[Exception], ...] = (
    OSError,
    ValueError,
    SyntaxError,
    EOFError,
    LookupError,
    TypeError,
    RuntimeError,
)
_DECODING_ERRORS += (ArithmeticError, StopIteration, AssertionError, struct.error)
_DEEP = "16-bit, float or multi-band images, scaled to 8-bit RGB"
_TURNS = dict(enumerate(map(Image.Transpose, (0, 3, 1, 5, 4, 6, 2)), 2))  # by EXIF orientation
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

ImageSource = Path | Callable[[], bytes]
"""A file, or a way to get the bytes of an image that a dataset embeds."""

_LARGE_PIXELS = 20_000_000
_LARGE_IMAGE_LOCK = threading.RLock()  # threads decode large images one at a time, to bound memory
_PIL_IMAGE_LOCK = threading.Lock()  # Pillow decodes on first use, from a file that threads share


def _stream(source: ImageSource) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source())


@contextmanager
def _explained(source: ImageSource) -> Iterator[BinaryIO]:
    try:
        with _stream(source) as stream:
            yield stream
    except DatasetError:
        raise
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise DatasetError(f"{source}: the image is over the limit of {limit}") from None
    except Image.UnidentifiedImageError:
        with _stream(source) as stream:  # renaming a phone's photo to .jpg does not convert it
            is_heic = stream.read(12)[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1")
        cause = HEIC_ADVICE if is_heic else "not an image, or not in a supported format"
        raise DatasetError(f"{source}: {cause}") from None
    except _DECODING_ERRORS as error:
        raise DatasetError(f"{source}: unreadable image ({first_line(error)})") from None


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Image.Image, BinaryIO]]:
    """A file's first picture."""
    with _explained(source) as stream, closing(_pictures(stream, True)) as pictures:
        yield next(pictures), stream


def _pictures(stream: BinaryIO, as_displayed: bool) -> Generator[Image.Image, None, None]:
    """Each is good until the next is asked for, and may not be decoded yet."""
    if _is_tiff(stream):
        with deep.tiff_pages(stream) as pages:
            for page in pages:
                with _room_for(page.imagewidth, page.imagelength):
                    if deep.is_deep(page):
                        yield _converted(deep.image_of_page(page, as_displayed))
                    else:
                        stream.seek(0)
                        (image := Image.open(stream, formats=["TIFF"])).seek(page.index)
                        yield image
        return
    with Image.open(stream, formats=_FORMATS) as image, _room_for(*image.size):
        if as_displayed and deep.has_16_bit_colour(image):
            yield _converted(deep.image_of_16_bit_colour(image, stream))
        else:
            yield from [image] if image.format == "MPO" else ImageSequence.Iterator(image)


def _is_tiff(stream: BinaryIO) -> bool:
    start, _ = stream.read(4), stream.seek(0)
    return start in TiffImagePlugin.PREFIXES


def _converted(image: Image.Image) -> Image.Image:
    image.info["conversion"] = _DEEP
    return image


def _room_for(width: int, height: int) -> AbstractContextManager[object]:
    if width * height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return _LARGE_IMAGE_LOCK if width * height > _LARGE_PIXELS else nullcontext()


def count_pictures(path: Path) -> int:
    """Its frames or pages. An unreadable file has one, whose error is told when it is read."""
    if path.suffix.lower() in (".jpg", ".jpeg"):
        return 1
    with suppress(DatasetError), _explained(path) as stream:
        if _is_tiff(stream):
            with deep.tiff_pages(stream) as pages:
                return len(pages)
        with Image.open(stream, formats=_FORMATS) as image:
            return 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
    return 1


def pictures_in(path: Path) -> Iterator[tuple[Image.Image, float]]:
    """Each frame or page, as `load_image` gives a first one, and the seconds that it is shown."""
    with _explained(path) as stream:
        for image in _pictures(stream, as_displayed=True):
            yield _to_rgb(_upright(image), True).copy(), (image.info.get("duration") or 0) / 1000


def probe_image(source: ImageSource) -> tuple[tuple[int, int], bool, list[str]]:
    """Check that an image is whole.

    Returns its upright size, whether EXIF turned it, and any notable conversions of its pixels.
    """
    with _opened(source) as (image, stream):
        stream.seek(-2, io.SEEK_END)
        # A JPEG that has its end marker was not cut short, and decoding 100,000 takes too long.
        if image.format != "JPEG" or stream.read() != b"\xff\xd9":
            image.load()
        turned = _orientation(image) in _QUARTER_TURNS
        applies = {
            _DEEP: image.mode.startswith(("I", "F")) or "conversion" in image.info,
            "images with transparency, flattened": (is_alpha := has_alpha(image)),
            "images with a fourth band, left out": image.has_transparency_data and not is_alpha,
            "files with several frames or pages, of which the first is read": (
                isinstance(source, Path) and count_pictures(source) > 1
            ),
        }
        size = (image.height, image.width) if turned else image.size
        return size, turned, [note for note, is_so in applies.items() if is_so]


def _orientation(image: Image.Image) -> int:
    """Nothing else of EXIF is used, so no other field's fault matters."""
    with suppress(*_DECODING_ERRORS):
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    return 1


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # which turns a TIFF, and drops its orientation
    if (turn := _TURNS.get(_orientation(image))) is None:
        return image
    turned = image.transpose(turn)
    turned.info = {key: image.info[key] for key in image.info.keys() & {"transparency"}}
    return turned


def is_portable(path: Path) -> bool:
    """Whether every tool shows this file as we do: a plain JPEG or PNG that EXIF does not turn."""
    with _opened(path) as (image, _):
        is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data
        is_upright = _orientation(image) == 1 and "conversion" not in image.info
        return is_plain and is_upright and path.suffix.lower() in (".jpg", ".jpeg", ".png")


def content_digest(source: ImageSource) -> int:
    """63 bits of a hash of the file, which recognise the image and tell nothing of its pixels."""
    with _stream(source) as stream:
        return int.from_bytes(hashlib.sha256(stream.read()).digest()[:8]) >> 1


def content_share(source: ImageSource, purpose: str) -> float:
    """A number from 0 to 1 that depends on the image's bytes alone, for drawing a stable share."""
    with _stream(source) as stream:
        digest = hashlib.sha256(purpose.encode() + stream.read()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def thumbnail(source: ImageSource, side: int) -> Image.Image:
    with _opened(source) as (image, _):
        image.draft("RGB", (8 * side, 8 * side))  # a JPEG decodes much faster at a lower scale
        return _to_rgb(_upright(image), as_displayed=True).resize(
            (side, side), Image.Resampling.BILINEAR
        )


def load_image(source: ImageSource | Image.Image, as_displayed: bool = True) -> Image.Image:
    """Decode an image, turn it upright and make it 8-bit RGB.

    `as_displayed` scales deeper values by what they span, and puts a background behind
    transparent pixels. Otherwise the upper byte is kept, and alpha is dropped.
    """
    with decoded(source, as_displayed) as image:
        return image


@contextmanager
def decoded(source: ImageSource | Image.Image, as_displayed: bool) -> Iterator[Image.Image]:
    """`load_image`, during whose block no other thread decodes a large image."""
    if isinstance(source, Image.Image):
        with _reading_pil_image():
            image = _to_rgb(_upright(source).copy(), as_displayed)
        yield image
        return
    with ExitStack() as stack:
        with _explained(source) as stream:
            pictures = stack.enter_context(closing(_pictures(stream, as_displayed)))
            image = _to_rgb(_upright(next(pictures)), as_displayed)
        yield image  # an error in the block is not the file's


def snapshot(image: Image.Image) -> Image.Image:
    """A decoded copy, which stays as it is when the image moves on to its next frame."""
    with _reading_pil_image():
        return image.copy()


@contextmanager
def _reading_pil_image() -> Iterator[None]:
    try:
        with _PIL_IMAGE_LOCK:
            yield
    except _DECODING_ERRORS as error:  # Pillow asserts that its file is open
        cause = "its file is closed" if isinstance(error, AssertionError) else first_line(error)
        raise DatasetError(f"unreadable PIL image ({cause})") from None


def _to_rgb(image: Image.Image, as_displayed: bool) -> Image.Image:
    if image.mode.startswith(("I", "F")):  # Pillow's own conversion clips these at 255
        image = to_8_bit(np.asarray(image), as_displayed)
    elif image.has_transparency_data:
        is_alpha = as_displayed and has_alpha(image)
        image = flattened(image.convert("RGBA")) if is_alpha else image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")
