"""`learn`: add one task to a model folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from hf_iod.commands.common import PathLike
from hf_iod.console import say
from hf_iod.data.reading import read_corpus
from hf_iod.data.records import Corpus
from hf_iod.data.splits import partition, resolve_splits
from hf_iod.errors import DatasetError
from hf_iod.experiments.class_choice import (
    classes_to_update,
    missed_by_the_base,
    new_classes,
    without_case_clashes,
)
from hf_iod.experiments.evaluation import retention_caveat
from hf_iod.experiments.start import find_start
from hf_iod.experiments.tasks import Evaluation, TaskPlan, TaskRunner
from hf_iod.experiments.unseen import ImageDigests, unseen
from hf_iod.hub.manifest import BASE
from hf_iod.metrics.scores import mean_ap
from hf_iod.training.run import learning_run


@torch.inference_mode(False)
def learn(data: Any, model: PathLike, **options: Any) -> dict[str, Any]:
    """Teach the model in the folder `model` the new classes of `data`, as its next revision.

    Returns the task's `revision`, `classes`, `notes`, `held_out` and `metrics`; and after
    `update`, the metrics from before it as `metrics_before`.
    """
    folder = Path(model).expanduser()
    settings = find_start(folder, options).options
    corpus = read_corpus(data, skip_bad=settings.skip_bad, box_format=settings.box_format)
    say(corpus.summary())
    splits = resolve_splits(corpus, settings.train_split)
    if corpus.is_predicted:
        say("These labels are unedited detections, so nothing is held out or scored.")
    holdout = 0 if corpus.is_predicted else settings.holdout
    parts, digests = partition(corpus, splits, holdout), ImageDigests()
    with learning_run(folder, settings) as run:
        start = find_start(folder, options)  # another run may have added a task meanwhile
        runner = TaskRunner(start.model(), folder, start.options, run, digests)
        held_out = unseen(parts.held_out, corpus, start.history, digests, digests.of(parts.train))
        if left_out := len(parts.held_out) - len(held_out):
            say(f"{left_out} held-out images are not scored: the model trains or trained on them.")
        plan = TaskPlan(
            [], parts.train, Evaluation(held_out), splits, parts.held_out_name, parts.train
        )
        plan, updated = _with_classes(plan, runner, corpus)
        before = runner.score(plan.evaluation) if updated else None
        task = runner.run_task(plan)
    report = task.model_dump(include={"classes", "notes", "held_out", "metrics"})
    if held_out:
        say(f"Scored on {len(held_out)} images: {task.held_out}.")
    if before:
        report["metrics_before"] = before
        old, new = (mean_ap(each["per_class"], updated) for each in (before, report["metrics"]))
        if old is not None:
            say(f"AP50 of the updated classes on those images: {old:.1f} before, {new:.1f} after.")
    if caveat := retention_caveat(runner.model):
        say(caveat)
    return {"revision": runner.model.history.manifest.revisions[-1], **report}


def _with_classes(plan: TaskPlan, runner: TaskRunner, corpus: Corpus) -> tuple[TaskPlan, list[str]]:
    """The plan with its classes, and those among them that are updated."""
    model, options, train = runner.model, runner.options, plan.train
    manifest, columns = model.history.manifest, model.state.columns
    switched_on = _base_classes_to_switch_on(runner)
    updated = classes_to_update(options.update, manifest, train)
    new, skipped = list[str](), list[str]()
    if options.classes or not options.update:
        of_base = {name for name in columns if columns[name][-1].task == BASE}
        of_base.intersection_update(options.classes or corpus.classes)
        missed = missed_by_the_base(model, runner.store, of_base.difference(updated), train)
        known = set(columns).difference(missed)
        new, skipped = new_classes(corpus, train, known, options.classes)
    if not (new or updated or switched_on):
        raise DatasetError(" ".join(["There is nothing new to learn.", *skipped]))
    for line in skipped:
        say(line)
    classes = [*updated, *new]
    labelled = [sample.only({*classes, *columns}) for sample in train] if classes else []
    switched_on = without_case_clashes(switched_on, [*columns, *classes])
    return replace(
        plan, classes=classes, train=labelled, never_scored=labelled, base_classes=switched_on
    ), updated


def _base_classes_to_switch_on(runner: TaskRunner) -> list[str]:
    manifest, labels = runner.model.history.manifest, list(runner.model.detector.labels)
    if manifest.kept_base_classes or not runner.options.independent_tasks:
        return []
    if runner.options.keep_base_classes:
        return labels
    if not manifest.tasks:
        say(
            f"The base's own {len(labels)} classes are left out. To detect them too, pass "
            "--keep-base-classes, now or in a later `learn`."
        )
    return []
