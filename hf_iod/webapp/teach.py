"""The Teach tab. Each visitor's model lives in a temporary folder that goes with their session."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr

from hf_iod.console import PROGRESS_LISTENER
from hf_iod.errors import HfIodError
from hf_iod.methods.auto import open_model
from hf_iod.webapp import views
from hf_iod.webapp.archive import LIMITS
from hf_iod.webapp.served import Served

KEPT_SECONDS = 3600
_SCHEDULES = {"Quick": {"max_steps": 120}, "Thorough": {}}


@dataclass(frozen=True)
class Taught:
    workspace: tempfile.TemporaryDirectory

    @property
    def folder(self) -> Path:
        return Path(self.workspace.name, "model")


def _discard(taught: Taught | None) -> None:
    if taught:
        taught.workspace.cleanup()


def teach_tab(served: Served) -> None:
    gr.Markdown(
        "Upload a zipped dataset (COCO, VOC or YOLO), and your own copy of the model learns its "
        f"new classes. The model served here does not change. Limits: {LIMITS}."
    )
    state = gr.State(None, time_to_live=KEPT_SECONDS, delete_callback=_discard)
    with gr.Row():
        with gr.Column():
            archive = gr.File(label="Zipped dataset", elem_id="archive", height=150)
            schedule = gr.Radio(list(_SCHEDULES), value="Quick", label="Schedule")
            start = gr.Button("Learn", variant="primary")
        with gr.Column():
            report = gr.HTML(elem_id="report", min_height=120)
            download = gr.File(
                label="Your model", interactive=False, visible=False, elem_id="download"
            )
    with gr.Row(visible=False) as trial:
        with gr.Column():
            upload = gr.File(label="Try it on a picture", elem_id="trial-upload", height=150)
            found = gr.HTML(elem_id="trial-table")
        picture = gr.Image(label="Your model's detections", interactive=False, format="jpeg")

    def teach(
        path: str | None,
        name: str,
        earlier: Taught | None,
        bar: Any = gr.Progress(),  # noqa: B008
    ) -> tuple[Any, ...]:
        taught = Taught(tempfile.TemporaryDirectory(prefix="hf-iod-"))
        listening = PROGRESS_LISTENER.set(bar)
        try:
            if not path:
                raise HfIodError("Upload a zip file first.")
            result = served.teach_copy(Path(path), taught.folder.parent, **_SCHEDULES[name])
        except HfIodError as error:
            _discard(taught)
            return earlier, views.problem(error), gr.skip(), gr.skip()
        finally:
            PROGRESS_LISTENER.reset(listening)
        _discard(earlier)
        zipped = shutil.make_archive(str(taught.folder), "zip", taught.folder.parent, "model")
        return (
            taught,
            views.task_report(result),
            gr.File(zipped, visible=True),
            gr.Row(visible=True),
        )

    def try_it(path: str | None, taught: Taught | None) -> tuple[Any, str]:
        if not taught or not taught.folder.exists():
            return None, views.problem("Your model has expired. Teach it again.")
        return views.detections(open_model(taught.folder).to(served.device), path, 0.5, False)

    outputs = [state, report, download, trial]
    start.click(
        teach, [archive, schedule, state], outputs, concurrency_limit=1, show_progress_on=report
    )
    upload.change(try_it, [upload, state], [picture, found])
