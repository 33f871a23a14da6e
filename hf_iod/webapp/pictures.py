"""Choosing a picture, and showing what a model finds in it.

Boxes and captions are HTML over the picture, so that they keep their size on a small screen.
"""

import base64
import io
from collections.abc import Mapping, Sequence
from html import escape
from pathlib import Path
from typing import Any

import gradio as gr
from PIL import Image

from hf_iod.detections import DEFAULT_THRESHOLD, UNKNOWN, Detections
from hf_iod.display.pictures import colour_of, ink_on
from hf_iod.errors import DatasetError
from hf_iod.inference.options import DetectOptions
from hf_iod.inference.predictor import Predictor
from hf_iod.media.images import load_image
from hf_iod.webapp import views

SHOWN_WH = 1280, 1280
# Gradio's own preprocessing raises on a file that is no image, and on a number half typed.
RAW_INPUTS: dict[str, Any] = {"preprocess": False, "trigger_mode": "always_last"}


def picture_input(examples: Sequence[str], name: str, value: str | None = None) -> gr.Image:
    """An event on it takes `RAW_INPUTS`. The model then gets the very file, as in `predict`."""
    picture = gr.Image(
        value,
        show_label=False,
        type="filepath",
        image_mode=None,
        interactive=True,
        buttons=[],
        height=170,
        elem_id=f"{name}-picture",
        elem_classes="picture-input",
    )
    gr.Examples(
        list(examples),
        picture,
        cache_examples=False,
        label="Drop or paste a picture, or choose one",
        elem_id=f"{name}-examples",
    )
    return picture


def uploaded(picture: gr.Image, value: Mapping[str, Any] | None) -> Path | None:
    """The file in a raw value. A client can name any path there, so only Gradio's own count."""
    path = Path((value or {}).get("path") or "/").resolve()
    return path if path.is_relative_to(Path(picture.GRADIO_CACHE).resolve()) else None


def threshold_input(model: Predictor) -> gr.Slider:
    if model.model.state.thresholds:
        return gr.Slider(0, 1, 0, step=0.01, label="Threshold (at 0, each class has its own)")
    return gr.Slider(0, 1, DEFAULT_THRESHOLD, step=0.01, label="Threshold")


def detect(model: Predictor, path: Path, threshold: float | None, unknown: bool) -> Detections:
    asked = threshold or None if model.model.state.thresholds else threshold
    return model.detect(path, DetectOptions(threshold=asked, unknown=unknown))


def results(
    models: Mapping[str, Predictor],
    path: Path | None,
    threshold: object,
    unknown: bool,
) -> tuple[str, str]:
    """The picture with each model's boxes, and each model's table. `models` is by title."""
    if not path:
        return "<p>Choose an example, or a picture of your own.</p>", ""
    try:
        image = open_upload(path)
    except DatasetError as error:
        return views.problem(error), ""
    lowest = min(max(threshold, 0), 1) if isinstance(threshold, int | float) else None
    source, figures, tables = _data_url(image), [], []
    for title, model in models.items():
        found, classes = detect(model, path, lowest, unknown), model.classes
        heading = f"<b>{escape(title)}</b>: {len(found.labels) or 'nothing'} found"
        heading += ", in a picture unlike those that it learned from" * bool(found.unfamiliar)
        figures.append(_figure(source, image.size, found, classes, heading))
        tables.append(
            f"<section>{heading}{_table(found, classes)}</section>" * (len(found.labels) > 0)
        )
    return views.side_by_side(figures), views.side_by_side(tables)


def open_upload(path: Path) -> Image.Image:
    if not path.is_file():
        raise DatasetError(f"{path.name} was kept for an hour. Upload it again.")
    try:
        return load_image(path)
    except DatasetError as error:
        raise DatasetError(str(error).replace(str(path), path.name)) from None


def fitted(image: Image.Image, most_wh: tuple[int, int]) -> Image.Image:
    copy = image.copy()
    copy.thumbnail(most_wh)
    return copy


def _data_url(image: Image.Image) -> str:
    fitted(image, SHOWN_WH).save(jpeg := io.BytesIO(), "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}"


def _figure(
    source: str, size_wh: tuple[int, int], found: Detections, classes: Sequence[str], heading: str
) -> str:
    boxes, percents = [], (100 * found.boxes_xyxy / (size_wh * 2)).clip(0, 100)
    for name, score, (x0, y0, x1, y1) in zip(found.labels, found.scores, percents, strict=True):
        kinds = ["box", "unknown" * (name == UNKNOWN), "top" * int(y0 < 8), "right" * int(x0 > 70)]
        place = f"left: {x0:.2f}%; top: {y0:.2f}%; width: {x1 - x0:.2f}%; height: {y1 - y0:.2f}%"
        style = (
            f"{place}; --colour: rgb{(colour := colour_of(name, classes))}; --ink: {ink_on(colour)}"
        )
        boxes.append(
            f"<div class='{' '.join(kinds)}' style='{style}'>"
            f"<span>{escape(name)} {score:.2f}</span></div>"
        )
    return (
        f"<figure><figcaption>{heading}</figcaption>"
        f"<div class='frame' style='--ratio: {size_wh[0] / size_wh[1]:.4f}'>"
        f"<img src='{source}' alt='The picture'>{''.join(reversed(boxes))}</div></figure>"
    )


def _table(found: Detections, classes: Sequence[str]) -> str:
    rows = [
        (_class_cell(name, classes), f"{score:.2f}", ", ".join(f"{side:.0f}" for side in box))
        for name, score, box in zip(found.labels, found.scores, found.boxes_xyxy, strict=True)
    ]
    return views.table(["class", "score", "box"], rows)


def _class_cell(name: str, classes: Sequence[str]) -> str:
    kind, colour = "unknown" if name == UNKNOWN else "", colour_of(name, classes)
    return f"<span class='swatch {kind}' style='background: rgb{colour}'></span>{escape(name)}"
