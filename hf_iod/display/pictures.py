"""Boxes drawn on images."""

import colorsys
import math
from collections.abc import Callable, Sequence
from functools import cache, partial
from pathlib import Path

import matplotlib
from PIL import Image, ImageDraw, ImageFont, ImageOps

from hf_iod.data.records import Sample
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.images import load_image

Corners = Sequence[float]
_TILE = 480


def draw_detections(
    image: Image.Image, detections: Detections, classes: Sequence[str]
) -> Image.Image:
    rows = zip(detections.labels, detections.scores, detections.boxes_xyxy, strict=True)
    return draw_boxes(
        image,
        [(name, f"{name} {score:.2f}", box) for name, score, box in rows][::-1],
        partial(colour_of, classes=classes),
    )


def draw_boxes(
    image: Image.Image,
    boxes: Sequence[tuple[str, str, Corners]],
    colour: Callable[[str], tuple[int, ...]],
) -> Image.Image:
    """Each box is (class, caption, corners). An unknown object is dashed, in black and white."""
    picture = image.convert("RGB")
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) / 640, 0.7)
    font, width = _font(round(14 * unit)), max(round(2 * unit), 1)
    for name, _, (x0, y0, x1, y1) in boxes:
        pen.rectangle((x0, y0, max(x0, x1), max(y0, y1)), outline=colour(name), width=width)
        if name == UNKNOWN:
            _dashes(pen, (x0, y0, x1, y1), 7 * unit, width)
    for name, caption, (x0, y0, _, _) in (box for box in boxes if box[1]):
        text_width, text_height = pen.textlength(caption, font) + 4, font.size + 4
        left, top = max(min(x0, picture.width - text_width), 0), max(y0 - text_height, 0)
        pen.rectangle((left, top, left + text_width, top + text_height), fill=colour(name))
        pen.text((left + 2, top + 1), caption, "white" if name == UNKNOWN else "black", font)
    return picture


def colour_of(name: str, classes: Sequence[str]) -> tuple[int, ...]:
    """Neighbours in `classes` get far-apart hues, and a class keeps its own in later revisions."""
    if name == UNKNOWN:
        return 0, 0, 0
    index = classes.index(name)
    hue, shade = (50 + 137.5 * index) % 360, index // 5 % 2
    return tuple(
        round(255 * part) for part in colorsys.hls_to_rgb(hue / 360, 0.65 + 0.15 * shade, 1)
    )


def labels_sheet(samples: Sequence[Sample], images: Sequence[Image.Image] = ()) -> Image.Image:
    """Samples side by side with their labels. `images` stand in for their files, at any size."""
    classes = sorted({box.name for sample in samples for box in sample.boxes})
    columns = min(len(samples), 4)
    sheet = Image.new("RGB", (columns * _TILE, math.ceil(len(samples) / columns) * _TILE), "white")
    for index, sample in enumerate(samples):
        image = images[index] if images else load_image(sample.image)
        tile = ImageOps.contain(image, (_TILE - 8, _TILE - 8))
        scales = [new / old for new, old in zip(tile.size, sample.size_wh, strict=True)] * 2
        boxes = [
            (box.name, box.name, [v * scale for v, scale in zip(box.xyxy, scales, strict=True)])
            for box in sample.boxes
        ]
        row, column = divmod(index, columns)
        corner = (
            column * _TILE + (_TILE - tile.width) // 2,
            row * _TILE + (_TILE - tile.height) // 2,
        )
        sheet.paste(draw_boxes(tile, boxes, partial(colour_of, classes=classes)), corner)
    return sheet


def _dashes(pen: ImageDraw.ImageDraw, box: Corners, length: float, width: int) -> None:
    x0, y0, x1, y1 = box
    for step in range(0, math.ceil(max(x1 - x0, y1 - y0) / length), 2):
        x, y = x0 + step * length, y0 + step * length
        for top in (y0, y1 - width + 1) if x < x1 else ():
            pen.rectangle((x, top, min(x + length, x1), top + width - 1), fill="white")
        for left in (x0, x1 - width + 1) if y < y1 else ():
            pen.rectangle((left, y, left + width - 1, min(y + length, y1)), fill="white")


@cache
def _font(size: int) -> ImageFont.FreeTypeFont:
    """DejaVu Sans comes with matplotlib, and has more scripts than Pillow's own font."""
    return ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), size)
