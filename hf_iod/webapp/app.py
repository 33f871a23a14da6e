"""The page: Detect, History and Teach."""

from typing import Any

import gradio as gr

from hf_iod.webapp import views
from hf_iod.webapp.archive import MAX_ZIP_MB
from hf_iod.webapp.served import Served
from hf_iod.webapp.teach import KEPT_SECONDS, teach_tab

_NONE = "nothing"


def build_app(served: Served, teach: bool) -> gr.Blocks:
    cleaning = KEPT_SECONDS, KEPT_SECONDS
    with gr.Blocks(title="hf-iod", analytics_enabled=False, delete_cache=cleaning) as app:
        gr.Markdown(
            "# hf-iod\nA detector that learns new classes, task after task, and keeps the old ones."
        )
        with gr.Tab("Detect"):
            _detect_tab(served)
        with gr.Tab("History"):
            manifest = served.history.manifest
            gr.HTML(views.history(manifest), elem_id="history")
            if manifest.tasks:
                plot = views.history_plot(manifest)
                gr.Image(
                    plot,
                    show_label=False,
                    interactive=False,
                    format="png",
                    height=plot.height // 2 + 60,
                )
        with gr.Tab("Teach"):
            if teach:
                teach_tab(served)
            else:
                gr.Markdown(
                    "Teaching is off here. To teach a copy, run `hf-iod demo` on your own machine."
                )
    return app


def launch(app: gr.Blocks, **settings: Any) -> str:
    """Returns the address. The theme's fonts are the system's, so the page calls no other host."""
    theme = gr.themes.Default(
        font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
    )
    limit = f"{MAX_ZIP_MB}mb"
    return app.launch(
        theme=theme, css=views.CSS, max_file_size=limit, share=False, ssr_mode=False, **settings
    )[1]


def _detect_tab(served: Served) -> None:
    revisions = served.revisions
    with gr.Row():
        # A file, not an image: the model must get the same pixels as it would from `predict`.
        upload = gr.File(label="Picture", elem_id="upload", height=190)
        with gr.Column():
            with gr.Row():
                first = gr.Dropdown(
                    revisions,
                    value=revisions[-1],
                    label="Revision",
                    filterable=False,
                    min_width=120,
                )
                others = [_NONE, *revisions]
                second = gr.Dropdown(
                    others,
                    value=_NONE,
                    label="Compare with",
                    filterable=False,
                    min_width=120,
                    visible=len(revisions) > 1,
                )
            threshold = gr.Slider(0.05, 0.95, value=0.5, step=0.05, label="Threshold")
            unknown = gr.Checkbox(True, label="Show unknown objects (dashed)")
    outputs: list[Any] = []
    with gr.Row():
        for side in ("first", "second"):
            with gr.Column(visible=side == "first") as column:
                picture = gr.Image(
                    label="Detections",
                    interactive=False,
                    format="jpeg",
                    height=440,
                    elem_id=f"{side}-picture",
                )
                outputs += [column, picture, gr.HTML(elem_id=f"{side}-table")]

    def detect(path: str | None, left: str, right: str, lowest: float, flag: bool) -> list[Any]:
        updates: list[Any] = []
        for revision in (left, right):
            shown = revision != _NONE
            image, table = (
                views.detections(served.model(revision), path, lowest, flag)
                if shown
                else (None, "")
            )
            updates += [gr.Column(visible=shown), gr.Image(image, label=revision), table]
        return updates

    inputs: list[Any] = [upload, first, second, threshold, unknown]
    changes = [control.change for control in inputs]
    gr.on(
        changes,
        detect,
        inputs,
        outputs,
        trigger_mode="always_last",
        concurrency_limit=2,
        api_name="detect",
    )
