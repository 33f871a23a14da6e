"""The Teach tab. A task runs in the background, and the page asks for its state every second."""

from collections.abc import Callable
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import gradio as gr

from hf_iod.errors import DatasetError, HfIodError
from hf_iod.hub.loading import read_history
from hf_iod.inference.predictor import Predictor
from hf_iod.webapp import teaching, views
from hf_iod.webapp.archive import LIMITS
from hf_iod.webapp.drawing import CHOOSE_BOX_TOOL, QUIET, Drawing
from hf_iod.webapp.pictures import RAW_INPUTS, picture_input, results, threshold_input, uploaded
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import NO_TOKEN, Report, Visitor, Visitors

_EXPIRED = (
    "Your earlier model and photos are gone: they are kept for an hour after your last action, "
    "or until the server restarts. You can teach it again."
)
_SAVE_FILE = """(file) => {
    if (file) Object.assign(document.createElement("a"), {href: file.url, download: ""}).click();
}"""
_KEEP_FORM = "(...values) => { sessionStorage.setItem('hf-iod-form', JSON.stringify(values)); }"
_RESTORE_FORM = "() => JSON.parse(sessionStorage.getItem('hf-iod-form')) ?? ['', 'Quick']"
_SHOW_LAST_REPORT = """() => {
    setTimeout(() => document.querySelector("#reports section:last-child")?.scrollIntoView(), 300);
}"""


class TeachTab:
    def __init__(
        self, served: Served, visitors: Visitors, app: gr.Blocks, token: gr.BrowserState
    ) -> None:
        self.served, self.visitors, self.token = served, visitors, token
        self._open = lru_cache(2)(
            lambda folder, revision, _: served.load(read_history(folder, revision))
        )
        # Kept by the page, which may miss an answer when its connection drops.
        self.tasks_shown = gr.Number(0, visible="hidden")
        self.retry = gr.State(0)  # changes with the model, unless the trial picture does
        gr.Markdown("Each task is added to your own copy. The model served here does not change.")
        self._lay_out_data()
        self._lay_out_progress()
        self._lay_out_trial()
        self.state: list[Any] = [self.token, self.status, self.cancel, self.timer, self.reports]
        self.state += [self.trial, self.tasks_shown, self.picture, self.retry]
        self._listen(app)

    def _lay_out_data(self) -> None:
        with gr.Tab("Draw boxes", render_children=True):
            gr.Markdown(
                "Add about five photos of one kind of object, and drag a box around every such "
                "object. Leave one photo without boxes, and the model is tried on it."
            )
            self.drawing = Drawing(self.visitors, self.token, self.model_of)
            self.learn_drawn = gr.Button("Learn from these boxes", variant="primary")
        with gr.Tab("Upload a dataset"):
            gr.Markdown(f"A zip file with COCO, VOC or YOLO labels. Limits: {LIMITS}.")
            self.archive = gr.File(label="Zipped dataset", elem_id="archive", height=130)
            sample = [self.served.examples.dataset]
            gr.Examples(sample, self.archive, cache_examples=False, label="Sample dataset")
            self.learn_archive = gr.Button("Learn from this dataset", variant="primary")

    def _lay_out_progress(self) -> None:
        self.status = gr.HTML(elem_id="status", elem_classes="notice")
        self.cancel = gr.Button("Cancel", variant="stop", visible=False)
        self.timer = gr.Timer(1, active=False)
        self.schedule = gr.Radio(
            ["Quick", "Thorough"],
            value="Quick",
            label="Schedule",
            info="Thorough takes minutes, and is more accurate on objects that the base misses.",
        )

    def _lay_out_trial(self) -> None:
        with gr.Column(visible=False) as self.trial:
            self.reports = gr.HTML(elem_id="reports")
            with gr.Row(elem_classes="detect-row"):
                with gr.Column(scale=1):
                    self.picture = picture_input(self.served.examples.pictures, "trial")
                    with gr.Column(elem_classes="controls"):
                        self.threshold = threshold_input(
                            self.served.model(self.served.revisions[-1])
                        )
                        self.download = gr.Button("Download your model")
                        self.reset = gr.Button("Discard the model")
                with gr.Column(scale=2):
                    self.figures = gr.HTML(elem_id="trial-figures")
                    self.tables = gr.HTML(elem_id="trial-tables", elem_classes="tables")

    def _listen(self, app: gr.Blocks) -> None:
        drawing, who, state = self.drawing, [self.token, self.tasks_shown], self.state
        app.load(self.refresh, who, state, **QUIET)
        self.timer.tick(self.refresh, who, state, concurrency_limit=8, **QUIET)
        loaded = app.load(drawing.show, self.token, drawing.outputs, **QUIET)
        loaded.then(None, js=CHOOSE_BOX_TOOL, **QUIET)
        self.tasks_shown.change(
            drawing.show, [self.token, drawing.chosen], drawing.outputs, **QUIET
        )
        form = [drawing.name, self.schedule]
        app.load(None, None, form, js=_RESTORE_FORM, **QUIET)
        gr.on([drawing.name.input, self.schedule.input], None, form, js=_KEEP_FORM, **QUIET)
        for action in drawing.actions:  # which may be the first to find that the visitor expired
            action.then(self.refresh, who, state, **QUIET)
        kept = drawing.keep_on(self.learn_drawn.click)
        kept.then(self.on_drawn, [*who, drawing.name, self.schedule], state, **QUIET)
        self.learn_archive.click(
            self.on_archive, [*who, self.archive, self.schedule], state, **QUIET
        )
        self.cancel.click(self.on_cancel, who, state, **QUIET)
        self.reset.click(self.on_reset, who, state, **QUIET)
        self.reports.change(None, js=_SHOW_LAST_REPORT, **QUIET)
        gr.on(
            [self.picture.change, self.threshold.change, self.retry.change],
            self.try_it,
            [self.token, self.picture, self.threshold],
            [self.figures, self.tables],
            show_progress="minimal",
            show_progress_on=self.figures,
            api_visibility="private",
            **RAW_INPUTS,
        )
        # The zip is made on each click, because Gradio's link to a file expires.
        file = gr.File(visible="hidden")
        zipped = self.download.click(self.on_download, who, [file, *state], **QUIET)
        zipped.then(None, file, js=_SAVE_FILE, **QUIET)

    def model_of(self, visitor: Visitor) -> Predictor:
        if not visitor.reports:
            return self.served.model(self.served.revisions[-1])
        return self._open(visitor.folder, visitor.reports[-1]["revision"], visitor.discards)

    def refresh(self, token: str, shown: int, problem: str = "") -> dict[Any, Any]:
        """The values of `state`. `shown` is how many of the visitor's tasks the page has."""
        visitor = self.visitors.find(token)
        busy = bool(visitor and visitor.is_busy)  # first: the job may end while this runs
        job, reports = (visitor.job, list(visitor.reports)) if visitor else (None, [])
        expired = visitor.lost_earlier_work and not reports if visitor else token != NO_TOKEN
        problem = problem or (job and job.problem) or (_EXPIRED if expired else "")
        status = views.problem(problem) if problem else ""
        if job and busy:
            status += views.progress(job)
        elif job and job.cancelled:
            status = status or "<p>Cancelled. Your model is as it was.</p>"
        values: dict[Any, Any] = {
            self.token: visitor.token if visitor else NO_TOKEN,
            self.status: status,
            self.cancel: gr.Button(visible=busy),
            self.timer: gr.Timer(active=busy),
        }
        if len(reports) != shown:
            values[self.tasks_shown] = len(reports)
            values[self.reports] = "".join(map(views.task_report, reports))
            values[self.trial] = gr.Column(visible=bool(reports))
            if visitor and visitor.trial:
                values[self.picture] = str(visitor.trial)
            else:
                values[self.retry] = len(reports)
        return values

    def on_drawn(self, token: str, shown: int, name: str, schedule: str) -> dict[Any, Any]:
        if token != NO_TOKEN and not self.visitors.find(token):  # its photos went with it
            return self.refresh(token, shown)

        def plan(visitor: Visitor) -> Callable[[], Report]:
            return teaching.drawn_task(self.served, visitor, name, schedule == "Quick")

        return self._start(token, shown, plan)

    def on_archive(self, token: str, shown: int, path: str | None, schedule: str) -> dict[Any, Any]:
        def plan(visitor: Visitor) -> Callable[[], Report]:
            if not path:
                raise DatasetError("Upload a zip file first, or choose the sample dataset.")
            quick = schedule == "Quick"
            return partial(teaching.teach_archive, self.served, visitor, Path(path), quick)

        return self._start(token, shown, plan)

    def _start(
        self, token: str, shown: int, plan: Callable[[Visitor], Callable[[], Report]]
    ) -> dict[Any, Any]:
        visitor = self.visitors.find_or_add(token)
        try:
            self.visitors.start(visitor, plan(visitor))
        except HfIodError as error:
            return self.refresh(visitor.token, shown, str(error))
        return self.refresh(visitor.token, shown)

    def on_cancel(self, token: str, shown: int) -> dict[Any, Any]:
        if (visitor := self.visitors.find(token)) and visitor.job and visitor.is_busy:
            visitor.job.cancel()
        return self.refresh(token, shown)

    def on_reset(self, token: str, shown: int) -> dict[Any, Any]:
        try:
            if visitor := self.visitors.find(token):
                self.visitors.discard_model(visitor)
        except HfIodError as error:
            return self.refresh(token, shown, str(error))
        return self.refresh(token, shown)

    def on_download(self, token: str, shown: int) -> list[Any]:
        visitor, values = self.visitors.find(token), self.refresh(token, shown)
        file = teaching.zip_model(visitor) if visitor and visitor.reports else None
        return [file, *(values.get(component, gr.skip()) for component in self.state)]

    def try_it(self, token: str, upload: Any, threshold: Any) -> tuple[str, str]:
        if not (visitor := self.visitors.find(token)) or not visitor.reports:
            return views.problem(_EXPIRED), ""
        title = f"Your model at {visitor.reports[-1]['revision']}"
        path = uploaded(self.picture, upload)
        return results({title: self.model_of(visitor)}, path, threshold, unknown=False)
