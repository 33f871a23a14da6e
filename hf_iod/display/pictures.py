"""Boxes drawn on images."""

import colorsys
import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from PIL import Image, ImageDraw, ImageOps

from hf_iod.boxes import box_size
from hf_iod.data.records import Sample
from hf_iod.detections import UNKNOWN, Detections
from hf_iod.display.captions import font_for, place_captions, place_legend
from hf_iod.media.images import load_image

Corners = Sequence[float]
_TILE = 480


def draw_detections(
    image: Image.Image, detections: Detections, classes: Sequence[str]
) -> Image.Image:
    rows = zip(detections.labels, detections.scores, detections.boxes_xyxy, strict=True)
    return draw_boxes(
        image,
        [(name, f"{name} {score:.2f}", box) for name, score, box in rows],
        partial(colour_of, classes=classes),
    )


def draw_boxes(
    image: Image.Image,
    boxes: Sequence[tuple[str, str, Corners]],
    colour: Callable[[str], tuple[int, ...]],
) -> Image.Image:
    """Each box is (class, caption, corners), the most important first.

    An unknown object is dashed, in black and white. A caption that has no room is left out. A
    class that is then named nowhere goes into a legend.
    """
    picture, corners = image.convert("RGB"), np.array([box for *_, box in boxes]).reshape(-1, 4)
    pen, unit = ImageDraw.Draw(picture), max(max(picture.size) / 640, 0.8)
    if boxes:  # in a large picture of small objects, lines and text follow the objects
        unit = min(unit, max(np.median(box_size(corners).max(1)) / 50, 1))
    width, text_size = max(round(2 * unit), 1), round(14 * unit)
    for name, _, (x0, y0, x1, y1) in reversed(boxes):
        box = x0 - width / 2, y0 - width / 2, max(x0, x1) + width / 2, max(y0, y1) + width / 2
        pen.rectangle(box, outline=colour(name), width=width)
        if name == UNKNOWN:
            _dashes(pen, box, 7 * unit, width)

    def write(name: str, text: str, place: Corners) -> None:
        pen.rectangle(tuple(place), fill=colour(name))
        ink, font = ink_on(colour(name)), font_for(text, text_size)
        pen.text((place[0] + 2, (place[1] + place[3]) / 2), text, ink, font, "lm")

    def size_of(text: str) -> tuple[float, float]:
        return font_for(text, text_size).getlength(text) + 4, 1.3 * text_size

    sizes = [size_of(caption) if caption else None for _, caption, _ in boxes]
    places = place_captions(corners, sizes, picture.size)
    for (name, caption, _), place in zip(boxes, places, strict=True):
        if place is not None:
            write(name, caption, place.tolist())
    named = {name for (name, *_), place in zip(boxes, places, strict=True) if place is not None}
    legend = sorted({name for name, caption, _ in boxes if caption} - named)
    for name, line in zip(
        legend, place_legend(corners, list(map(size_of, legend)), picture.size), strict=True
    ):
        write(name, name, line)
    return picture


def colour_of(name: str, classes: Sequence[str]) -> tuple[int, ...]:
    """Neighbours in `classes` get far-apart hues, and a class keeps its own in later revisions."""
    if name == UNKNOWN:
        return 0, 0, 0
    index = classes.index(name)
    # Blues are dark to the eye, so they always get the lighter shade.
    hue, shade = (50 + 137.5 * index) % 360, index // 5 % 2
    return tuple(
        round(255 * part)
        for part in colorsys.hls_to_rgb(hue / 360, 0.65 + 0.15 * max(shade, 200 < hue < 290), 1)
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


def ink_on(background: tuple[int, ...]) -> str:
    """Black or white, whichever has the higher contrast ratio (WCAG)."""
    luminance = np.dot((np.array(background[:3]) / 255) ** 2.2, (0.2126, 0.7152, 0.0722))
    return "black" if luminance > 0.18 else "white"


def _dashes(pen: ImageDraw.ImageDraw, box: Corners, length: float, width: int) -> None:
    x0, y0, x1, y1 = box
    for step in range(0, math.ceil(max(x1 - x0, y1 - y0) / length), 2):
        x, y = x0 + step * length, y0 + step * length
        for top in (y0, y1 - width + 1) if x < x1 else ():
            pen.rectangle((x, top, min(x + length, x1), top + width - 1), fill="white")
        for left in (x0, x1 - width + 1) if y < y1 else ():
            pen.rectangle((left, y, left + width - 1, min(y + length, y1)), fill="white")
