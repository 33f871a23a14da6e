"""The one way from an image file to upright RGB pixels, for training and prediction alike."""

import hashlib
import io
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageOps

from hf_iod.errors import DatasetError, first_line

MAX_PIXELS = 150_000_000
SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".ppm"}
    | {".pgm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap width and height

ImageSource = Path | Callable[[], bytes]
"""A file, or a way to get the bytes of an image that a dataset embeds."""

# MAX_PIXELS is the limit here; Pillow would warn from 89 megapixels on.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)


def _stream(source: ImageSource) -> BinaryIO:
    return source.open("rb") if isinstance(source, Path) else io.BytesIO(source())


@contextmanager
def _opened(source: ImageSource) -> Iterator[tuple[Image.Image, BinaryIO]]:
    try:
        with _stream(source) as stream, Image.open(stream, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image, stream
    except Image.DecompressionBombError:
        limit = f"{MAX_PIXELS // 10**6} megapixels"
        raise DatasetError(f"{source}: the image is over the limit of {limit}") from None
    except Image.UnidentifiedImageError:
        raise DatasetError(f"{source}: not an image, or not in a supported format") from None
    except (OSError, ValueError, SyntaxError, EOFError) as error:
        raise DatasetError(f"{source}: unreadable image ({first_line(error)})") from None


def probe_image(source: ImageSource) -> tuple[tuple[int, int], bool]:
    """Check that an image is whole. Returns its upright size, and whether EXIF turned it."""
    with _opened(source) as (image, stream):
        stream.seek(-2, io.SEEK_END)
        # A JPEG that has its end marker was not cut short, and decoding 100,000 takes too long.
        if image.format != "JPEG" or stream.read() != b"\xff\xd9":
            image.load()
        turned = image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
        return ((image.height, image.width) if turned else image.size), turned


def content_share(source: ImageSource, purpose: str) -> float:
    """A number from 0 to 1 that depends on the image's bytes alone, for drawing a stable share."""
    with _stream(source) as stream:
        digest = hashlib.sha256(purpose.encode() + stream.read()).digest()
    return int.from_bytes(digest[:6]) / 2**48


def load_image(source: ImageSource | Image.Image) -> Image.Image:
    """Decode an image, turn it upright and make it 8-bit RGB."""
    if isinstance(source, Image.Image):
        return _to_rgb(ImageOps.exif_transpose(source))
    with _opened(source) as (image, _):
        return load_image(image)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # Pillow's own conversion clips 16-bit greys at 255
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    elif image.mode == "F":
        values = np.nan_to_num(np.asarray(image))
        image = Image.fromarray(values * (255 if values.max() <= 1 else 1))
    elif "transparency" in image.info:
        image = image.convert("RGBA")
    return image.convert("RGB")
