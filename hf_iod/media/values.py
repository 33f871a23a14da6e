"""From a camera's values and bands to the 8-bit RGB that a detector reads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageStat

MIN_SPAN = 0.25  # of their bit depth, for values to be scaled by it; others are stretched
_OUTLIERS = 0.1  # percent at each end, such as dead pixels, which do not count for the span
_SAMPLED = 1_000_000


def to_8_bit(values: NDArray[Any], as_displayed: bool, nodata: float | None = None) -> Image.Image:
    """For [H, W] or [H, W, bands], of which the first is a grey or the first three are a colour."""
    if values.ndim == 3:
        values = values[..., :3] if values.shape[2] >= 3 else values[..., 0]
    if values.dtype == np.uint8:
        return Image.fromarray(values)
    if values.dtype.kind != "f" and not as_displayed:
        return Image.fromarray((values.clip(0, 65535) >> 8).astype(np.uint8))
    low, high = _window(values, nodata)
    levels = (values.astype(np.float32) - np.float32(low)) * np.float32(256 / (high - low))
    return Image.fromarray(np.nan_to_num(levels).clip(0, 255).astype(np.uint8))


def _window(values: NDArray[Any], nodata: float | None) -> tuple[float, float]:
    """The values that become black and white. All bands share them, so colours stay."""
    step = int((values.size / _SAMPLED) ** 0.5) + 1
    seen = values[::step, ::step].astype(np.float64)
    if not len(seen := seen[np.isfinite(seen) & (seen != nodata)]):
        return 0, 1
    low, high = np.percentile(seen, [_OUTLIERS, 100 - _OUTLIERS])
    if low == high:
        low, high = seen.min(), seen.max()
    ranges = (256 / 255, 256) if values.dtype.kind == "f" else (2**8, 2**10, 2**12, 2**14, 2**16)
    whole = next((each for each in ranges if high < each), None)
    if whole and low >= 0 and (high == low or high - low >= MIN_SPAN * whole):
        return 0, whole
    return low, high if high > low else low + 1


def has_alpha(image: Image.Image) -> bool:
    """Alpha leaves most pixels opaque or clear. A band that does not, such as infrared, is none."""
    if image.mode != "RGBA":
        return image.has_transparency_data
    counts, colours = image.getchannel("A").histogram(), ImageStat.Stat(image).extrema[:3]
    return counts[0] + counts[255] > sum(counts) / 2 or all(a == b for a, b in colours)


def flattened(image: Image.Image) -> Image.Image:
    """On white, as viewers show it; or on black, if all that is visible is white itself."""
    visible = ImageStat.Stat(image.convert("L"), image.getchannel("A"))
    is_white = visible.count[0] > 0 and visible.mean[0] > 240
    flat = Image.new("RGB", image.size, "black" if is_white else "white")
    flat.paste(image, mask=image)
    return flat
