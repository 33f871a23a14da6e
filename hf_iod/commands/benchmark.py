"""`benchmark`: learn a dataset's classes task by task, and score the model after each task."""

import json
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import torch
import yaml
from torchvision.transforms.v2.functional import to_pil_image

from hf_iod.console import is_main_process, say
from hf_iod.data.parsing import flag, read_yaml
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus
from hf_iod.data.splits import subsample
from hf_iod.display.benchmark_report import FILES, RESULTS, write_results
from hf_iod.display.pictures import labels_sheet
from hf_iod.errors import OptionError
from hf_iod.experiments.evaluation import retention_caveat
from hf_iod.experiments.options import BenchmarkOptions
from hf_iod.experiments.plans import Plan, merged, split_classes
from hf_iod.experiments.protocols import make_plan
from hf_iod.experiments.results import Results, mean_results, results_of
from hf_iod.experiments.start import Start, find_start
from hf_iod.experiments.tasks import Evaluation, TaskPlan, TaskRunner
from hf_iod.experiments.unseen import ImageDigests, unseen
from hf_iod.hub.folder import holds_model
from hf_iod.hub.manifest import Task
from hf_iod.options import name_of
from hf_iod.output_files import OutputFolder
from hf_iod.training.run import learning_run

SETTINGS, BATCH = "settings.yaml", "batch.png"


@torch.inference_mode(False)
def benchmark(*data: Any, **options: Any) -> Results:
    """Run a protocol on one dataset or more. Takes `learn`'s options; returns results.json."""
    given = _with_config(
        {name_of(key): value for key, value in options.items() if value is not None}
    )
    sources = _listed(data[0] if len(data) == 1 else data) or _listed(given.get("data", []))
    given.pop("data", None)
    own = BenchmarkOptions.parse(
        {k: given.pop(k) for k in list(given) if k in BenchmarkOptions.model_fields}
    )
    if not sources:
        raise OptionError("Give DATA, or `data` in the config file.")
    for name in {"from_", "revision", "update"} & given.keys():
        raise OptionError(f"A benchmark starts from the base; leave out --{name.rstrip('_')}.")
    if own.seeds and given.keys() & {"seed", "push_to_hub"}:
        raise OptionError(
            "--seeds makes several models, so it goes with neither --seed nor --push-to-hub."
        )
    out = Path(own.out)
    runs = (
        {out / f"seed-{s}": given | {"seed": s} for s in own.seeds} if own.seeds else {out: given}
    )
    starts = {folder: _start(folder / "model", settings) for folder, settings in runs.items()}
    for folder in {out, *runs}:
        OutputFolder(folder, [*FILES, *([SETTINGS, BATCH] if folder in runs else [])])
    settings = next(iter(starts.values())).options
    corpora = [
        read_corpus(s, skip_bad=settings.skip_bad, box_format=settings.box_format) for s in sources
    ]
    for each in corpora:
        say(each.summary())
    if settings.classes:
        corpus = merged(corpora)
        corpora = [replace(corpus, classes=split_classes([settings.classes], corpus.classes)[0])]
    plan = make_plan(
        corpora, own, settings.train_split if "train_split" in given else None, settings.holdout
    )
    plan.ap, plan.unknown = own.ap or plan.ap, own.unknown or plan.unknown
    plan.score_last_only = own.score_last_only
    for note in plan.notes:
        say(note)
    described = {"data": [str(s) for s in sources], **own.model_dump(exclude={"config", "seeds"})}
    results = [_run(plan, corpora[0], start, folder, described) for folder, start in starts.items()]
    if not own.seeds:
        return results[0]
    means = mean_results(results, own.seeds)
    if is_main_process():
        write_results(means, OutputFolder(out))
    return means


def _listed(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def _with_config(given: dict[str, Any]) -> dict[str, Any]:
    if "config" not in given:
        return given
    config = read_yaml(Path(given["config"]).expanduser())
    if not isinstance(config, dict):
        raise OptionError(f"{given['config']} must map options to their values.")
    return {name_of(k): v for k, v in config.items() if v not in ("", "null", "~")} | given


def _start(folder: Path, given: dict[str, Any]) -> Start:
    start = find_start(folder, given)
    if holds_model(folder) and not start.options.resume:
        raise OptionError(f"'{folder}' already holds a model. Pass --resume, or another --out.")
    return start


def _run(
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
    fresh = unseen(plan.test, corpus, None, digests, digests.of(seen))
    if copies := len(plan.test) - len(fresh):
        say(f"{copies} held-out images are not scored: they are copies of training images.")
    for names, train in zip(plan.classes, plan.train, strict=True):
        test = [] if plan.score_last_only and names != plan.classes[-1] else fresh
        evaluation = Evaluation(test, plan.ap, plan.unknown)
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
        "image_size": runner.store.input_format.longest_side,
    }
    text = yaml.safe_dump(
        {k: v for k, v in settings.items() if v is not None}, allow_unicode=True, sort_keys=False
    )
    out.write_text(SETTINGS, text)
    batch = subsample(plan.train[0], 8)
    images = [to_pil_image(runner.store.pixels(sample)) for sample in batch]
    with out.writing(BATCH) as path:
        labels_sheet(batch, images).save(path)
