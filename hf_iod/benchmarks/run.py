"""`benchmark`: learn a dataset's classes task by task, and score the model after each task."""

import json
import time
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

import yaml
from torchvision.transforms.v2.functional import to_pil_image

from hf_iod.benchmarks.options import BenchmarkOptions
from hf_iod.benchmarks.plans import Plan, merged, split_classes
from hf_iod.benchmarks.protocols import make_plan
from hf_iod.benchmarks.report import RESULTS, Results, mean_results, results_of, write_results
from hf_iod.console import is_main_process, output_folder, say
from hf_iod.data.parsing import flag, read_yaml
from hf_iod.data.reading import read_corpus
from hf_iod.data.splits import fingerprint
from hf_iod.display.pictures import labels_sheet
from hf_iod.errors import OptionError
from hf_iod.hub.folder import holds_model
from hf_iod.methods.inference import retention_caveat
from hf_iod.methods.start import Start, find_start
from hf_iod.methods.teaching import Assignment, Teacher, recorded_options
from hf_iod.options import name_of
from hf_iod.training.run import learning_run

SETTINGS = "settings.yaml"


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
    for name in {"from_", "revision"} & given.keys():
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
    settings = next(iter(starts.values())).options
    corpora = [
        read_corpus(s, skip_bad=settings.skip_bad, box_format=settings.box_format) for s in sources
    ]
    for each in corpora:
        say(each.summary())
    if settings.classes:
        corpus = merged(corpora)
        corpora = [replace(corpus, classes=split_classes([settings.classes], corpus.classes)[0])]
    plan = make_plan(corpora, own, settings.train_split if "train_split" in given else None)
    plan.ap, plan.unknown = own.ap or plan.ap, own.unknown or plan.unknown
    plan.score_last_only = own.score_last_only
    for note in plan.notes:
        say(note)
    described = {"data": [str(s) for s in sources], **own.model_dump(exclude={"config", "seeds"})}
    dataset = fingerprint(merged(corpora))
    results = [_run(plan, start, folder, dataset, described) for folder, start in starts.items()]
    if not own.seeds:
        return results[0]
    means = mean_results(results, own.seeds)
    if is_main_process():
        write_results(means, out)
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


def _run(plan: Plan, start: Start, out: Path, dataset: str, described: dict[str, Any]) -> Results:
    record = {"dataset": dataset, "train_splits": plan.train_splits, "held_out": plan.held_out}
    done = start.history.manifest.tasks if start.history else []
    same = record | {"options": recorded_options(start.options)}
    wanted = [same | {"classes": names} for names in plan.classes]
    had = [task.model_dump(include=set(wanted[0])) for task in done]
    if had != wanted[: len(done)] or (done and not _is_scored_alike(plan, out)):
        raise OptionError(f"--resume: the run in '{out}' had other data, tasks or options.")
    earlier = (
        json.loads((out / RESULTS).read_text())["tasks"]
        if done and (out / RESULTS).exists()
        else []
    )
    seconds = {task["revision"]: task["seconds"] for task in earlier}
    with learning_run(out / "model", start.options) as run:
        teacher = Teacher(start.model(), out / "model", start.options, run)
        model = teacher.model
        if kept := set(model.history.manifest.base_classes).intersection(chain(*plan.classes)):
            raise OptionError(f"With --keep-base-classes, the model already has '{min(kept)}'.")
        run.on_main(lambda: _describe(teacher, plan, output_folder(out), described))

        def results() -> Results:
            notes = [*plan.notes, *filter(None, [retention_caveat(model)])]
            return results_of(model.history.manifest, seconds, notes)

        for names, train in list(zip(plan.classes, plan.train, strict=True))[len(done) :]:
            began = time.monotonic()
            test = [] if plan.score_last_only and names != plan.classes[-1] else plan.test
            teacher.teach(Assignment(names, train, test, record, plan.ap, plan.unknown))
            seconds[model.history.manifest.revisions[-1]] = time.monotonic() - began
            run.on_main(lambda: write_results(results(), out))
        if len(done) == len(plan.classes):
            run.on_main(lambda: write_results(results(), out))
            teacher.publish()
    for note in results()["notes"]:
        say(note)
    return results()


def _is_scored_alike(plan: Plan, out: Path) -> bool:
    earlier = read_yaml(out / SETTINGS)
    return (earlier.get("ap"), flag(earlier.get("unknown"))) == (plan.ap, plan.unknown)


def _describe(teacher: Teacher, plan: Plan, out: Path, described: dict[str, Any]) -> None:
    """The settings, as a config file that repeats the run; and images as the model gets them."""
    settings = described | teacher.options.model_dump(exclude={"resume"})
    settings |= {
        "ap": plan.ap,
        "unknown": plan.unknown,
        "train_split": plan.train_splits,
        "image_size": teacher.store.input_format.longest_side,
    }
    text = yaml.safe_dump(
        {k: v for k, v in settings.items() if v is not None}, allow_unicode=True, sort_keys=False
    )
    (out / SETTINGS).write_text(text, encoding="utf-8")
    batch = plan.train[0][:: max(len(plan.train[0]) // 8, 1)][:8]
    images = [to_pil_image(teacher.store.pixels(sample)) for sample in batch]
    labels_sheet(batch, images).save(out / "batch.png")
