"""The one way from an image file to upright RGB pixels, for training and prediction alike."""

import hashlib
import io
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps, ImageStat

from hf_iod.errors import DatasetError, first_line

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm"}
    | {".pgm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
HEIC_ADVICE = "a HEIC photo, which is not read; convert it to JPEG"
_DECODING_ERRORS = (OSError, ValueError, SyntaxError, EOFError)
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

ImageSource = Path | Callable[[], bytes]
"""A file, or a way to get the bytes of an image that a dataset embeds."""

_LARGE_PIXELS = 20_000_000
_LARGE_IMAGE_LOCK = threading.RLock()  # threads decode large images one at a time, to bound memory
_PIL_IMAGE_LOCK = threading.Lock()  # Pillow decodes on first use, from a file that threads share


def _stream(source: ImageSource) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source())


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Image.Image, BinaryIO]]:
    try:
        with _stream(source) as stream, Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            is_large = image.width * image.height > _LARGE_PIXELS
            with _LARGE_IMAGE_LOCK if is_large else nullcontext():
                yield image, stream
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


def probe_image(source: ImageSource) -> tuple[tuple[int, int], bool, str | None]:
    """Check that an image is whole.

    Returns its upright size, whether EXIF turned it, and any notable conversion of its pixels.
    """
    with _opened(source) as (image, stream):
        stream.seek(-2, io.SEEK_END)
        # A JPEG that has its end marker was not cut short, and decoding 100,000 takes too long.
        if image.format != "JPEG" or stream.read() != b"\xff\xd9":
            image.load()
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        conversion = "images with transparency, flattened" if image.has_transparency_data else None
        if image.mode.startswith("I"):
            conversion = "16-bit images, scaled from the bits that they use"
        return ((image.height, image.width) if turned else image.size), turned, conversion


def is_portable(path: Path) -> bool:
    """Whether every tool shows this file as we do: a plain JPEG or PNG that EXIF does not turn."""
    with _opened(path) as (image, _):
        is_plain = image.mode in ("RGB", "L") and not image.has_transparency_data
        is_upright = image.getexif().get(ExifTags.Base.Orientation, 1) == 1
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
        return _to_rgb(image, as_displayed=True).resize((side, side), Image.Resampling.BOX)


def load_image(source: ImageSource | Image.Image, as_displayed: bool = True) -> Image.Image:
    """Decode an image, turn it upright and make it 8-bit RGB.

    `as_displayed` scales 16-bit greys from the bits that they use, and puts a background behind
    transparent pixels. Otherwise the upper byte is kept, and alpha is dropped.
    """
    with decoded(source, as_displayed) as image:
        return image


@contextmanager
def decoded(source: ImageSource | Image.Image, as_displayed: bool) -> Iterator[Image.Image]:
    """`load_image`, during whose block no other thread decodes a large image."""
    if isinstance(source, Image.Image):
        with _reading_pil_image():
            image = _to_rgb(ImageOps.exif_transpose(source), as_displayed)
        yield image
        return
    with _opened(source) as (image, _):
        ImageOps.exif_transpose(image, in_place=True)
        yield _to_rgb(image, as_displayed)


def snapshot(image: Image.Image) -> Image.Image:
    """A decoded copy, which stays as it is when the image moves on to its next frame."""
    with _reading_pil_image():
        return image.copy()


@contextmanager
def _reading_pil_image() -> Iterator[None]:
    try:
        with _PIL_IMAGE_LOCK:
            yield
    except (*_DECODING_ERRORS, AssertionError) as error:  # Pillow asserts that its file is open
        cause = "its file is closed" if isinstance(error, AssertionError) else first_line(error)
        raise DatasetError(f"unreadable PIL image ({cause})") from None


def _to_rgb(image: Image.Image, as_displayed: bool) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit greys at 255
        values = np.asarray(image).clip(0, 65535)
        depths = (8, 10, 12, 14, 16) if as_displayed else (16,)
        bits = next(depth for depth in depths if int(values.max()) < 2**depth)
        image = Image.fromarray((values >> (bits - 8)).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(values * (255 if values.max() <= 1 else 1))
    elif image.has_transparency_data:
        image = _flattened(image.convert("RGBA")) if as_displayed else image.convert("RGBA")
    return image if image.mode == "RGB" else image.convert("RGB")


def _flattened(image: Image.Image) -> Image.Image:
    """On white, as viewers show it; or on black, if all that is visible is white itself."""
    visible = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    is_white = visible.count[0] > 0 and visible.mean[0] > 240
    flat = Image.new("RGB", image.size, "black" if is_white else "white")
    flat.paste(image, mask=image)
    return flat
