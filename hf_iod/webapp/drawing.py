"""The part of the Teach tab where a visitor adds photos and draws boxes on them."""

import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from gradio_image_annotation import image_annotator
from PIL import Image

from hf_iod.data.checker import clean_name
from hf_iod.data.records import Box
from hf_iod.detections import CORNERS
from hf_iod.errors import DatasetError
from hf_iod.inference.predictor import Predictor
from hf_iod.options import DEFAULT_THRESHOLD
from hf_iod.webapp import views
from hf_iod.webapp.pictures import RAW_INPUTS, SHOWN_WH, detect, fitted, open_upload
from hf_iod.webapp.visitors import Photo, Visitor, Visitors

MAX_PHOTOS = 24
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
            suggest = gr.Button("Suggest boxes to correct", size="md")
        self.name = gr.Textbox(label="Class name", placeholder="raccoon", max_lines=1)
        self.outputs = [self.notice, self.chosen, self.canvas, self.annotator]

        self.keep_on(self.annotator.change)
        added = self.keep_on(upload.upload).then(
            self.add, [token, upload], [token, *self.outputs], **QUIET
        )
        self.keep_on(self.chosen.input).then(self.show, [token, self.chosen], self.outputs, **QUIET)
        suggested = suggest.click(
            self.suggest, [token, self.chosen, self.name], self.outputs, api_visibility="private"
        )
        self.actions = [added, suggested]

    def keep_on(self, listener: Callable[..., Any]) -> Any:
        """Store the boxes on that event. At a click, the last change may not have arrived."""
        inputs, settings = [self.token, self.annotator], RAW_INPUTS | QUIET
        return listener(self.keep, inputs, self.chosen, concurrency_id="boxes", **settings)

    def add(self, token: str, paths: list[str]) -> list[Any]:
        visitor, problems = self.visitors.find_or_add(token), []
        first_new = len(visitor.photos)
        for path in paths:
            if len(visitor.photos) == MAX_PHOTOS:
                problems.append(f"Only {MAX_PHOTOS} photos are taken. For more, zip a dataset.")
                break
            try:
                visitor.photos.append(_photo(open_upload(Path(path)), visitor.home))
            except DatasetError as error:
                problems.append(str(error))
        return [visitor.token, *self.show(visitor.token, first_new, "\n".join(problems))]

    def show(self, token: str, index: int | None = 0, problem: str = "") -> list[Any]:
        """The values of `outputs`."""
        visitor, notice = self.visitors.find(token), problem and views.problem(problem)
        if not visitor or not visitor.photos:
            return [notice, gr.skip(), gr.Column(visible=False), gr.skip()]
        index = min(index or 0, len(visitor.photos) - 1)
        photo = visitor.photos[index]
        corners = [
            np.multiply(box.xyxy, photo.preview_wh * 2).round().tolist() for box in photo.boxes
        ]
        boxes = [dict(zip(CORNERS, each, strict=True), color=_COLOUR) for each in corners]
        chosen = gr.Radio(_choices(visitor), value=index)
        return [notice, chosen, gr.Column(visible=True), {"image": photo.preview, "boxes": boxes}]

    def keep(self, token: str, drawn: dict[str, Any] | None) -> Any:
        """The photo is known by its file's name, since another may have been chosen meanwhile."""
        if not (drawn and (visitor := self.visitors.find(token))):
            return gr.skip()
        for photo in visitor.photos:
            if photo.preview.stem == Path(drawn["image"]["path"]).stem:
                # After a reload, a colour comes back in a form that the annotator cannot parse.
                plain = [box | {"color": ""} for box in drawn["boxes"]]
                boxes = self.annotator.preprocess_boxes(plain)  # in the preview's pixels
                _set_boxes(photo, [[box[key] for key in CORNERS] for box in boxes])
        return gr.update(choices=_choices(visitor))

    def suggest(self, token: str, index: int | None, name: str) -> list[Any]:
        """The model's boxes of the named class or, if it lacks that class, of any object."""
        if not (visitor := self.visitors.find(token)) or index not in range(len(visitor.photos)):
            return self.show(token)
        photo, model, name = visitor.photos[index or 0], self.model_of(visitor), clean_name(name)
        found = detect(model, photo.preview, DEFAULT_THRESHOLD, unknown=True)
        if name in model.classes:
            found = found.select(found.labels == name)
        if not len(found.labels):
            return self.show(token, index, "The model has no box to suggest here. Draw them.")
        _set_boxes(photo, found.boxes_xyxy)
        return self.show(token, index)


def _photo(image: Image.Image, home: Path) -> Photo:
    name, preview = uuid.uuid4().hex, fitted(image, _PREVIEW_WH)
    photo = Photo(home / f"{name}.jpg", home / f"{name}-preview.jpg", preview.size)
    fitted(image, SHOWN_WH).save(photo.path, quality=95)
    preview.save(photo.preview, quality=90)
    return photo


def _set_boxes(photo: Photo, preview_xyxy: Any) -> None:
    fractions = (np.reshape(preview_xyxy, (-1, 4)) / (photo.preview_wh * 2)).clip(0, 1).tolist()
    boxes = (Box("", x0, y0, x1 - x0, y1 - y0) for x0, y0, x1, y1 in fractions)
    photo.boxes = [box for box in boxes if box.w > 0 and box.h > 0]  # a drag starts with no area


def _choices(visitor: Visitor) -> list[tuple[str, int]]:
    counts = (len(photo.boxes) for photo in visitor.photos)
    return [(f"Photo {i + 1} ({n} box{'es' * (n != 1)})", i) for i, n in enumerate(counts)]
