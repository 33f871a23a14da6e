"""Decoding the files of which Pillow would lose bits or bands."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO

import numpy as np
from PIL import ExifTags, Image

from hf_iod.media.values import to_8_bit

MAX_BYTES = 2 * 10**9  # of a page's values


@contextmanager
def tiff_pages(stream: BinaryIO) -> Iterator[list[Any]]:
    """Without thumbnails, overviews and masks."""
    import tifffile  # slow to import

    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its errors are raised too
    stream.seek(0)
    with tifffile.TiffFile(stream, name="") as file:
        pages: list[Any] = list(file.pages)
        yield [page for page in pages if not (page.is_reduced or page.is_mask)] or pages


def is_deep(page: Any) -> bool:
    """Whether a page has more bits or bands than a photo."""
    usual = {2: 4, 5: 5, 6: 3, 8: 3}.get(page.photometric, 2)  # RGB, CMYK, YCbCr, Lab; else grey
    extra = usual == 2 and page.samplesperpixel == 2 and page.extrasamples[:1] == (0,)
    return page.dtype not in (np.uint8, bool) or page.samplesperpixel > usual or extra


def image_of_page(page: Any, as_displayed: bool) -> Image.Image:
    if page.nbytes > MAX_BYTES:
        raise ValueError(f"its bands are over the limit of {MAX_BYTES // 10**9} GB")
    planes, _, height, width, bands = page.shaped
    values = page.asarray(squeeze=False)[:, 0].transpose(1, 2, 0, 3)
    nodata = page.nodata if "GDAL_NODATA" in page.tags else None
    image = to_8_bit(values.reshape(height, width, planes * bands), as_displayed, nodata)
    if page.photometric == 0:  # white is zero
        image = image.point(lambda value: 255 - value)
    image.getexif()[ExifTags.Base.Orientation] = int(page.tags.valueof("Orientation", 1))
    return image


def has_16_bit_colour(image: Image.Image) -> bool:
    """For a PNG or a PPM that Pillow has opened, and not yet decoded."""
    tiles = getattr(image, "tile", [])
    if image.mode not in ("RGB", "RGBA") or not tiles or image.format not in ("PNG", "PPM"):
        return False
    layout = tiles[0].args
    return ";16" in layout if isinstance(layout, str) else layout[-1] > 255


def image_of_16_bit_colour(image: Image.Image, stream: BinaryIO) -> Image.Image:
    import av  # slow to import

    stream.seek(0)
    with av.open(stream, "r", f"{str(image.format).lower()}_pipe") as container:
        values = next(container.decode(video=0)).to_ndarray(format="rgba64le")
    result = to_8_bit(values, as_displayed=True)
    if image.mode == "RGBA":
        result.putalpha(Image.fromarray((values[..., 3] // 256).astype(np.uint8)))
    result.info = {key: value for key, value in image.info.items() if key == "exif"}
    return result
