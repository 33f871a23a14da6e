"""The part of the Teach tab where a visitor adds photos and draws boxes on them."""

import uuid
from collections.abc import Callable
from itertools import compress
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from gradio_image_annotation import image_annotator
from PIL import Image

from hf_iod.boxes import box_iou, box_size
from hf_iod.data.checker import clean_name
from hf_iod.data.records import Box
from hf_iod.detections import CORNERS
from hf_iod.errors import DatasetError
from hf_iod.inference.predictor import Predictor
from hf_iod.webapp import views
from hf_iod.webapp.pictures import RAW_INPUTS, SHOWN_WH, detect, fitted, open_upload
from hf_iod.webapp.visitors import Photo, Visitor, Visitors

MAX_PHOTOS = 60
_MIN_SIDE = 5  # in the preview's pixels; less is a slip of the mouse
_PREVIEW_WH = 900, 560  # the canvas never shrinks a photo to the screen's height
_COLOUR = 255, 200, 0
QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
# An annotator that opens on a photo with boxes has the hand selected, which draws nothing.
CHOOSE_BOX_TOOL = """() => {
    setTimeout(() => document.querySelector("#annotator [aria-label='Create box']")?.click(), 500);
}"""


class Drawing:
    """The boxes are kept on the server as they are drawn."""

    def __init__(
        self,
        visitors: Visitors,
        token: gr.BrowserState,
        model_of: Callable[[Visitor], Predictor],
    ) -> None:
        self.visitors, self.token, self.model_of = visitors, token, model_of
        upload = gr.UploadButton("Add photos", file_count="multiple")
        self.notice = gr.HTML(elem_id="drawing-notice", elem_classes="notice")
        with gr.Column(visible=False) as self.canvas:
            self.chosen = gr.Radio([], label="Photo", show_label=False, elem_id="photos")
            self.annotator = image_annotator(
                show_label=False,
                image_type="filepath",
                sources=None,
                disable_edit_boxes=True,
                label_list=[" "],
                label_colors=[_COLOUR],
                use_default_label=True,
                boxes_alpha=0.15,
                box_min_size=1,  # it would grow a slip of the mouse to this size
                handle_size=12,
                show_remove_button=True,
                show_clear_button=False,
                show_download_button=False,
                show_share_button=False,
                elem_id="annotator",
            )
            gr.Markdown(
                "Draw with the box tool. With the hand, select a box to move, resize or delete it."
            )
            with gr.Row():
                suggest = gr.Button("Suggest boxes to correct", size="md")
                remove = gr.Button("Remove this photo", size="md")
        self.name = gr.Textbox(label="Class name", placeholder="raccoon", max_lines=1)
        self.outputs = [self.notice, self.chosen, self.canvas, self.annotator]

        self.keep_on(self.annotator.change)
        added = self.keep_on(upload.upload).then(
            self.add, [token, upload], [token, *self.outputs], **QUIET
        )
        self.keep_on(self.chosen.input).then(self.show, [token, self.chosen], self.outputs, **QUIET)
        suggested = self.keep_on(suggest.click).then(
            self.suggest, [token, self.chosen, self.name], self.outputs, api_visibility="private"
        )
        removed = remove.click(self.remove, [token, self.chosen], self.outputs, **QUIET)
        self.actions = [added, suggested, removed]

    def keep_on(self, listener: Callable[..., Any]) -> Any:
        """Store the boxes on that event. At a click, the last change may not have arrived."""
        inputs, settings = [self.token, self.annotator], RAW_INPUTS | QUIET
        return listener(self.keep, inputs, self.chosen, concurrency_id="boxes", **settings)

    def add(self, page: gr.Request, token: str, paths: list[str]) -> list[Any]:
        visitor, problems = self.visitors.find_or_add(token), []
        first_new = len(visitor.photos)
        for path in paths:
            if len(visitor.photos) == MAX_PHOTOS:
                problems.append(
                    f"Only {MAX_PHOTOS} photos are kept. Remove some, or zip a dataset."
                )
                break
            try:
                visitor.photos.append(_photo(open_upload(Path(path)), visitor.home))
            except DatasetError as error:
                problems.append(str(error))
        shown = self.show(page, visitor.token, _name_at(visitor, first_new), "\n".join(problems))
        return [visitor.token, *shown]

    def show(
        self, page: gr.Request, token: str, name: str | None = None, problem: str = ""
    ) -> list[Any]:
        """The values of `outputs`. Photos go by name, since another page may remove some."""
        visitor, notice = self.visitors.find(token), problem and views.problem(problem)
        if not visitor or not visitor.photos:
            return [notice, gr.skip(), gr.Column(visible=False), gr.skip()]
        photo = _named(visitor, name) or visitor.photos[0]
        photo.shown[str(page.session_hash)] = photo.boxes
        corners = _in_preview(photo, photo.boxes).round().tolist()
        boxes = [dict(zip(CORNERS, each, strict=True), color=_COLOUR) for each in corners]
        chosen = gr.Radio(_choices(visitor), value=photo.preview.stem)
        return [notice, chosen, gr.Column(visible=True), {"image": photo.preview, "boxes": boxes}]

    def keep(self, page: gr.Request, token: str, drawn: dict[str, Any] | None) -> Any:
        """Only what this page added or removed changes, so a stale page undoes no other's work."""
        if not (drawn and (visitor := self.visitors.find(token))):
            return gr.skip()
        if photo := _named(visitor, Path(drawn["image"]["path"]).stem):
            # After a reload, a colour comes back in a form that the annotator cannot parse.
            plain = [box | {"color": ""} for box in drawn["boxes"]]
            boxes = self.annotator.preprocess_boxes(plain)  # in the preview's pixels
            now = _boxes_of(photo, [[box[key] for key in CORNERS] for box in boxes])
            before = photo.shown.get(str(page.session_hash), [])
            kept = _without(photo, photo.boxes, _without(photo, before, now))
            photo.boxes = kept + _without(photo, now, before + kept)
            photo.shown[str(page.session_hash)] = now
        return gr.update(choices=_choices(visitor))

    def suggest(self, page: gr.Request, token: str, chosen: str | None, name: str) -> list[Any]:
        """Adds the model's boxes of the named class or, if it lacks that class, of any object."""
        if not (visitor := self.visitors.find(token)) or not (photo := _named(visitor, chosen)):
            return self.show(page, token)
        model, name = self.model_of(visitor), clean_name(name)
        found = detect(model, photo.preview, None, unknown=True)
        if name in model.classes:
            found = found.select(found.labels == name)
        is_drawn = (box_iou(found.boxes_xyxy, _in_preview(photo, photo.boxes)) > 0.5).any(1)
        if not (more := _boxes_of(photo, found.boxes_xyxy[~is_drawn])):
            return self.show(
                page, token, chosen, "The model has no box to suggest here. Draw them."
            )
        photo.boxes = photo.boxes + more
        return self.show(page, token, chosen)

    def remove(self, page: gr.Request, token: str, chosen: str | None) -> list[Any]:
        """Its files go with the visitor's, since a running task may still read them."""
        if (visitor := self.visitors.find(token)) and (photo := _named(visitor, chosen)):
            index = visitor.photos.index(photo)
            visitor.photos.remove(photo)
            chosen = _name_at(visitor, index)
        return self.show(page, token, chosen)


def _named(visitor: Visitor, name: str | None) -> Photo | None:
    return next((photo for photo in visitor.photos if photo.preview.stem == name), None)


def _name_at(visitor: Visitor, index: int) -> str | None:
    return next(
        (photo.preview.stem for photo in visitor.photos[index:] or visitor.photos[-1:]), None
    )


def _photo(image: Image.Image, home: Path) -> Photo:
    name, preview = uuid.uuid4().hex, fitted(image, _PREVIEW_WH)
    photo = Photo(home / f"{name}.jpg", home / f"{name}-preview.jpg", preview.size)
    fitted(image, SHOWN_WH).save(photo.path, quality=95)
    preview.save(photo.preview, quality=90)
    return photo


def _boxes_of(photo: Photo, preview_xyxy: Any) -> list[Box]:
    corners = np.reshape(preview_xyxy, (-1, 4)).clip(0, photo.preview_wh * 2)
    fractions = corners[box_size(corners).min(1) >= _MIN_SIDE] / (photo.preview_wh * 2)
    return [Box("", x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in fractions.tolist()]


def _in_preview(photo: Photo, boxes: list[Box]) -> np.ndarray:
    return np.reshape([box.xyxy for box in boxes], (-1, 4)) * (photo.preview_wh * 2)


def _without(photo: Photo, boxes: list[Box], others: list[Box]) -> list[Box]:
    """The annotator rounds, so a box is another's if it is within a pixel or two."""
    offsets = np.abs(_in_preview(photo, boxes)[:, None] - _in_preview(photo, others))
    return list(compress(boxes, ~(offsets.max(2) < 2).any(1)))


def _choices(visitor: Visitor) -> list[tuple[str, str]]:
    choices = []
    for number, photo in enumerate(visitor.photos, 1):
        count = f"{len(photo.boxes)} box{'es' * (len(photo.boxes) != 1)}"
        about = ", ".join(filter(None, (count, photo.taught_as)))
        choices.append((f"Photo {number} ({about})", photo.preview.stem))
    return choices
