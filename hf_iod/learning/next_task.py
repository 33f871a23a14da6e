"""Adding one task to a model folder, from a dataset that has been read."""

from pathlib import Path
from typing import Any

import torch

from hf_iod.console import say
from hf_iod.data.records import Corpus, Sample
from hf_iod.data.splits import Partition
from hf_iod.errors import DatasetError
from hf_iod.hub.manifest import BASE
from hf_iod.learning.class_choice import (
    asked_names,
    classes_to_update,
    new_classes,
    without_case_clashes,
)
from hf_iod.learning.evaluation import missed_by_the_base, retention_caveat
from hf_iod.learning.start import Start
from hf_iod.learning.tasks import Evaluation, TaskPlan, TaskRunner
from hf_iod.learning.unseen import ImageDigests, unseen
from hf_iod.metrics.scores import mean_ap
from hf_iod.training.run import learning_run


@torch.inference_mode(False)
def learn_next_task(
    start: Start, folder: Path, corpus: Corpus, parts: Partition, splits: list[str]
) -> dict[str, Any]:
    digests = ImageDigests()
    with learning_run(folder, start.options) as run:
        start = start.refreshed()  # another run may have added a task meanwhile
        runner = TaskRunner(start.model(), folder, start.options, run, digests)
        earlier = [start.history] if start.history else []
        held_out = unseen(parts.held_out, corpus, earlier, digests, digests.of(parts.train))
        if left_out := len(parts.held_out) - len(held_out):
            say(f"{left_out} held-out images are not scored: the model trains or trained on them.")
        updated, new, switched_on = _choose_classes(runner, corpus, parts.train)
        classes = [*updated, *new]
        labels = {*classes, *runner.model.state.columns}
        train = [sample.only(labels) for sample in parts.train] if classes else []
        evaluation = Evaluation(held_out, or_held_back=not corpus.is_predicted)
        before = runner.score(evaluation) if updated else None
        task = runner.run_task(
            TaskPlan(classes, train, evaluation, splits, parts.held_out_name, train, switched_on)
        )
    report = task.model_dump(include={"classes", "notes", "held_out", "metrics"})
    if images := report["metrics"]["images"]:
        say(f"Scored on {images} images: {task.held_out}.")
    if before:
        report["metrics_before"] = before
        old, now = (mean_ap(each["per_class"], updated) for each in (before, report["metrics"]))
        if old is not None:
            say(f"AP50 of the updated classes on those images: {old:.1f} before, {now:.1f} after.")
    if caveat := retention_caveat(runner.model):
        say(caveat)
    return {"revision": runner.model.history.manifest.revisions[-1], **report}


def _choose_classes(
    runner: TaskRunner, corpus: Corpus, train: list[Sample]
) -> tuple[list[str], list[str], list[str]]:
    """Those to update, those to learn, and those of the base to switch on."""
    model, options = runner.model, runner.options
    manifest, columns = model.history.manifest, model.state.columns
    switched_on = _base_classes_to_switch_on(runner)
    asked = asked_names(options.classes, corpus, model.state)
    updated = classes_to_update(asked_names(options.update, corpus, model.state), manifest, train)
    new, skipped = list[str](), list[str]()
    if options.classes or not options.update:
        of_base = {name for name in columns if columns[name][-1].task == BASE}
        of_base.intersection_update(asked or corpus.classes)
        missed = missed_by_the_base(model, runner.run, of_base.difference(updated), train)
        known = set(columns).difference(missed)
        new, skipped = new_classes(corpus, train, known, model.state.dropped, asked)
    if not (new or updated or switched_on):
        raise DatasetError(" ".join(["There is nothing new to learn.", *skipped]))
    for line in skipped:
        say(line)
    return updated, new, without_case_clashes(switched_on, [*columns, *updated, *new])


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
