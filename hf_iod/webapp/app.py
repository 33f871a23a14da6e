"""The page: Detect, History and Teach."""

from pathlib import Path
from typing import Any

import gradio as gr

from hf_iod.hub.manifest import Manifest
from hf_iod.webapp import views
from hf_iod.webapp.archive import MAX_ZIP_MB
from hf_iod.webapp.detect import detect_tab
from hf_iod.webapp.drawing import QUIET
from hf_iod.webapp.served import Served
from hf_iod.webapp.teach import TeachTab
from hf_iod.webapp.visitors import KEPT_SECONDS, NO_TOKEN, Visitors

_HERE = Path(__file__).parent
_TEACHING_OFF = "Teaching is off here. To teach a copy, run `hf-iod demo` on your own machine."


def build_app(served: Served, visitors: Visitors | None) -> gr.Blocks:
    """Without `visitors`, teaching is off."""
    cleaning = KEPT_SECONDS, KEPT_SECONDS
    with gr.Blocks(title="hf-iod", analytics_enabled=False, delete_cache=cleaning) as app:
        gr.Markdown(
            "# hf-iod\nA detector that learns new classes, task after task, and keeps the old ones."
        )
        # Outside the tabs, or it is not read in time. With a fixed key, a token outlives the
        # server, which can then say what became of the visitor's model.
        token = gr.BrowserState(NO_TOKEN, storage_key="hf-iod", secret="hf-iod")
        with gr.Tabs() as tabs:
            with gr.Tab("Detect"):
                detect_tab(served)
            with gr.Tab("History"):
                _history_tab(served.history.manifest)
            with gr.Tab("Teach", id="teach", render_children=True):
                if visitors:
                    TeachTab(served, visitors, app, token)
                    app.load(_back_to_teaching, token, tabs, **QUIET)
                else:
                    gr.Markdown(_TEACHING_OFF)
    return app


def launch(app: gr.Blocks, **settings: Any) -> str:
    """Returns the address. The theme's fonts are the system's, so the page calls no other host."""
    theme = gr.themes.Default(
        font=["system-ui", "sans-serif"], font_mono=["ui-monospace", "monospace"]
    )
    return app.launch(
        theme=theme,
        css_paths=_HERE / "page.css",
        head=f"<script>{(_HERE / 'paste.js').read_text()}</script>",
        max_file_size=f"{MAX_ZIP_MB}mb",
        share=False,
        ssr_mode=False,
        run_history=False,  # it would fill the browser's storage with pictures
        **settings,
    )[1]


def _back_to_teaching(token: str) -> Any:
    """Gradio reloads the page after a dropped connection, which should not hide the task."""
    return gr.skip() if token == NO_TOKEN else gr.Tabs(selected="teach")


def _history_tab(manifest: Manifest) -> None:
    gr.HTML(views.history(manifest), elem_id="history")
    if manifest.tasks:
        plot = views.history_plot(manifest)
        height = plot.height // 2 + 60
        gr.Image(plot, show_label=False, interactive=False, format="png", height=height, buttons=[])
