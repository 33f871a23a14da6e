"""The Detect tab: one revision's detections, or two side by side."""

from pathlib import Path
from typing import Any

import gradio as gr

from hf_iod.webapp import views
from hf_iod.webapp.pictures import RAW_INPUTS, picture_input, results, threshold_input, uploaded
from hf_iod.webapp.served import Served

_NONE = "nothing"


def detect_tab(served: Served) -> None:
    def detect(upload: Any, first: str, second: str, threshold: Any, unknown: bool) -> Any:
        models = {name: served.model(name) for name in (first, second) if name in revisions}
        for each in models.values() if served.with_gpu else ():
            each.model.to("cuda")
        return results(models, uploaded(picture, upload), threshold, unknown)

    revisions, latest = served.revisions, served.model(served.revisions[-1])
    # The owner's first picture in which it finds something.
    opening = max(served.examples.pictures, key=lambda path: bool(latest(path)))
    shown = results({revisions[-1]: latest}, Path(opening), None, True)
    gr.HTML(views.known_classes(latest.classes), elem_id="classes")
    with gr.Row(elem_classes="detect-row"):
        with gr.Column(scale=1):
            picture = picture_input(served.examples.pictures, "detect", opening)
            with gr.Column(elem_classes="controls"):
                with gr.Row(visible=len(revisions) > 1):
                    first = _choice("Revision", revisions, revisions[-1])
                    second = _choice("Compare with", [_NONE, *revisions], _NONE)
                threshold = threshold_input(latest)
                unknown = gr.Checkbox(True, label="Show unknown objects (dashed)")
        with gr.Column(scale=2):
            figures = gr.HTML(shown[0], elem_id="detect-figures")
            tables = gr.HTML(shown[1], elem_id="detect-tables", elem_classes="tables")
    inputs: list[Any] = [picture, first, second, threshold, unknown]
    gr.on(
        [control.change for control in inputs],
        served.with_gpu(detect) if served.with_gpu else detect,
        inputs,
        [figures, tables],
        show_progress_on=figures,
        show_progress="minimal",
        concurrency_limit=2,
        api_name="detect",
        **RAW_INPUTS,
    )


def _choice(label: str, choices: list[str], value: str) -> gr.Dropdown:
    return gr.Dropdown(choices, value=value, label=label, filterable=False, min_width=120)
