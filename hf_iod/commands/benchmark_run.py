"""One run of `benchmark`: a plan's tasks in order, with its results written after each."""

import json
import time
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import yaml
from torchvision.transforms.v2.functional import to_pil_image

from hf_iod.console import say
from hf_iod.data.parsing import flag, read_yaml
from hf_iod.data.records import Corpus
from hf_iod.data.splits import subsample
from hf_iod.display.benchmark_report import BATCH, RESULTS, SETTINGS, write_results
from hf_iod.display.pictures import labels_sheet
from hf_iod.errors import OptionError
from hf_iod.experiments.plans import Plan
from hf_iod.experiments.results import Results, results_of
from hf_iod.hub.manifest import Task
from hf_iod.learning.evaluation import retention_caveat
from hf_iod.learning.start import Start
from hf_iod.learning.tasks import Evaluation, TaskPlan, TaskRunner
from hf_iod.learning.unseen import ImageDigests, unseen
from hf_iod.media.output_files import OutputFolder
from hf_iod.training.run import learning_run


@torch.inference_mode(False)
def run_plan(
    plan: Plan, corpus: Corpus, start: Start, path: Path, described: dict[str, Any]
) -> Results:
    out, done = OutputFolder(path), start.history.manifest.tasks if start.history else []
    earlier = json.loads((path / RESULTS).read_text()) if done and (path / RESULTS).exists() else {}
    seconds = {task["revision"]: task["seconds"] for task in earlier.get("tasks", [])}
    with learning_run(path / "model", start.options) as run:
        runner = TaskRunner(start.model(), path / "model", start.options, run, ImageDigests())
        model, tasks = runner.model, _task_plans(plan, corpus, runner.digests)
        if done and not _is_same_run(done, tasks, runner, plan, path):
            raise OptionError(f"--resume: the run in '{path}' had other data, tasks or options.")
        if kept := set(model.history.manifest.base_classes).intersection(chain(*plan.classes)):
            raise OptionError(f"With --keep-base-classes, the model already has '{min(kept)}'.")
        run.on_main(lambda: _describe(runner, plan, out, described))

        def results() -> Results:
            notes = [*plan.notes, *filter(None, [retention_caveat(model)])]
            return results_of(model.history.manifest, seconds, notes)

        for task in tasks[len(done) :]:
            began = time.monotonic()
            runner.run_task(task)
            seconds[model.history.manifest.revisions[-1]] = time.monotonic() - began
            run.on_main(lambda: write_results(results(), out))
        if len(done) == len(tasks):
            run.on_main(lambda: write_results(results(), out))
            runner.publish()
    for note in results()["notes"]:
        say(note)
    return results()


def _task_plans(plan: Plan, corpus: Corpus, digests: ImageDigests) -> list[TaskPlan]:
    """Every task's training images count as seen from task 1 on, so `evaluate` agrees with it."""
    seen, tasks = [*chain(*plan.train), *plan.set_aside], list[TaskPlan]()
    fresh = unseen(plan.test, corpus, [], digests, digests.of(seen))
    if copies := len(plan.test) - len(fresh):
        say(f"{copies} held-out images are not scored: they are copies of training images.")
    for names, train in zip(plan.classes, plan.train, strict=True):
        test = [] if plan.score_last_only and names != plan.classes[-1] else fresh
        evaluation = Evaluation(test, plan.ap, plan.unknown, plan.plain)
        never_scored = [] if tasks else seen
        tasks.append(
            TaskPlan(names, train, evaluation, plan.train_splits, plan.held_out, never_scored)
        )
    return tasks


def _is_same_run(
    done: list[Task], tasks: list[TaskPlan], runner: TaskRunner, plan: Plan, out: Path
) -> bool:
    records = [runner.record_of(task) for task in tasks[: len(done)]]
    earlier = read_yaml(out / SETTINGS)
    return (
        [task.model_dump(include=set(records[0])) for task in done] == records
        and all(earlier.get(n) == getattr(runner.options, n) for n in runner.options.unrecorded)
        and (earlier.get("ap"), flag(earlier.get("unknown"))) == (plan.ap, plan.unknown)
    )


def _describe(runner: TaskRunner, plan: Plan, out: OutputFolder, described: dict[str, Any]) -> None:
    """The settings, as a config file that repeats the run; and images as the model gets them."""
    settings = described | runner.options.model_dump(exclude={"resume"})
    settings |= {
        "ap": plan.ap,
        "unknown": plan.unknown,
        "train_split": plan.train_splits,
    }
    text = yaml.safe_dump(
        {k: v for k, v in settings.items() if v is not None}, allow_unicode=True, sort_keys=False
    )
    out.write_text(SETTINGS, text)
    batch = subsample(plan.train[0], 8)
    images = [to_pil_image(runner.store.pixels(sample)) for sample in batch]
    with out.writing(BATCH) as path:
        labels_sheet(batch, images).save(path)
