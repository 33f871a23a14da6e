"""How append-only learns a task: find a branch that sees its objects, then solve its rows."""

from collections import Counter
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor
from torchvision.ops import box_iou

from hf_iod.data.images import content_share
from hf_iod.data.records import Box, Sample
from hf_iod.data.splits import thinned
from hf_iod.detectors.pinning import Pin, pin
from hf_iod.errors import ModelError
from hf_iod.hub.history import Task
from hf_iod.methods.append_only.branch import train_branch
from hf_iod.methods.append_only.examples import collect
from hf_iod.methods.append_only.gate import MAX_LOOKS
from hf_iod.methods.append_only.options import DEFAULT_LOOK, AppendOnlyOptions
from hf_iod.methods.append_only.rows import Choice, Table, build_table, choose, solve_rows
from hf_iod.methods.append_only.strangers import learn_strangers
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import to_corners
from hf_iod.training.batches import fractions
from hf_iod.training.frames import Frames

if TYPE_CHECKING:
    from hf_iod.methods.append_only.model import AppendOnlyDetector

TUNING_SHARE = 0.15
ENOUGH_RECALL, AMPLE_RECALL = 90.0, 95.0
LOW_AP, OBJECTS_TO_JUDGE = 80.0, 30
WORTHWHILE_GAIN = 2.0  # points of AP
NEW_PASS_MARGIN = 2.0  # points of recall that a branch must gain if no class makes it run yet
SURVEY_IMAGES = 150
ENOUGH_RIVALS = 4
LOOK_FOR_UNKNOWNS = "look_for_unknowns"  # in a task's structure: the width of its embeddings
STRANGERS = "strangers"  # in a task's structure: it has a row for them
LARGEST_AN_IMAGE = 4  # objects that such a look learns from; unknowns that show are large too


@dataclass
class Attempt:
    branch: int
    table: Table
    choice: Choice


def learn_task(model: "AppendOnlyDetector", lesson: Lesson[AppendOnlyOptions]) -> Task:
    if lesson.options.second_look not in (DEFAULT_LOOK, "none"):  # a wrong name must fail now
        model.second_look(pin(lesson.options.second_look)[0])
    recalls, familiar = _survey(model, lesson)
    in_use = model.branches_in_use()
    branch = max(recalls, key=lambda b: recalls[b] + NEW_PASS_MARGIN * (b in in_use))
    lesson.decide(
        f"{_name(branch).capitalize()} finds {recalls[branch]:.0f}% of the task's objects."
    )
    helper = _second_look(model, lesson, familiar)  # fetched now, so that no training is lost
    existing = len(model.branches)
    attempt = _best_attempt(model, lesson, branch, recalls[branch])
    structure = {"branch": attempt.branch}
    if attempt.branch > existing:
        structure["rank"] = lesson.options.rank
    if attempt.branch != 0 and not model.base_columns:
        # A branch has learned these objects against their own backgrounds, so it needs no gate.
        helper = _look_for_unknowns(model, lesson)
        if helper:
            structure[LOOK_FOR_UNKNOWNS] = model.second_look(helper).width
    task = Task(classes=lesson.classes, structure=structure, helper=helper)
    head = model.add_head(task)
    weight, bias = solve_rows(attempt.table, attempt.choice)
    head.rows.weight.copy_(weight)
    head.rows.bias.copy_(bias)
    lesson.trained.update(head.rows.parameters())
    for label, name in enumerate(lesson.classes):
        head.gaussians.fit(label, *attempt.table.positives(label))
        if not head.gaussians.count[label]:
            lesson.decide(
                f"No box lies on any '{name}', so it will not be found. Try --adapt always."
            )
    if head.gated:
        lesson.decide("These classes met few rivals, so a second look will check their boxes.")
    if head.gate and helper:
        look, find = model.second_look(helper), partial(model.queries, attempt.branch)
        head.gate.fit(lesson, look, find, MAX_LOOKS if head.gated else LARGEST_AN_IMAGE)
        misses_much = attempt.choice.ap is not None and attempt.choice.ap < LOW_AP
        if (
            misses_much
            and not head.gated
            and (row := learn_strangers(lesson, look, model.leftovers))
        ):
            head.strangers, task.structure[STRANGERS] = row.to(model.device), True
            lesson.trained.update(row.parameters())
            lesson.decide("Unlabelled things in these images will help to tell unknown objects.")
    return task


def _name(branch: int) -> str:
    return f"branch {branch}" if branch else "the base"


def _counts(box: Box, skip_difficult: bool) -> bool:
    return not box.crowd and not (skip_difficult and box.difficult)


def _survey(model: "AppendOnlyDetector", lesson: Lesson) -> tuple[dict[int, float], float]:
    """Each branch's recall in percent; and the share of objects that the base has a name for."""
    samples = thinned(lesson.with_objects(lesson.samples), SURVEY_IMAGES)
    any_plain = any(_counts(box, True) for s in samples for box in s.only(lesson.classes).boxes)

    def read(sample: Sample, frames: Frames) -> Tensor:
        wanted = [box.name in lesson.classes and _counts(box, any_plain) for box in sample.boxes]
        truth = to_corners(fractions(sample)[wanted]).to(lesson.run.device)
        passes = [model.queries(branch, frames) for branch in range(len(model.branches) + 1)]
        hits = [box_iou(truth, to_corners(queries.boxes[0].float())) > 0.5 for queries in passes]
        named = hits[0] & (passes[0].base_logits[0].amax(1) > 0)
        return torch.stack([each.any(1) for each in [*hits, named]], 1).cpu()

    *recalls, familiar = (
        torch.cat(lesson.store.map(read, samples, "surveying")).float().mean(0).tolist()
    )
    return {branch: 100 * recall for branch, recall in enumerate(recalls)}, familiar


def _second_look(
    model: "AppendOnlyDetector", lesson: Lesson[AppendOnlyOptions], familiar: float
) -> Pin | None:
    """Needed against the base's classes, which have no Gaussians; and where the base takes the
    objects for something that it knows, while the rows meet next to no other class."""
    rivals = len(model.history.manifest.classes) + len(lesson.classes) - 1
    needed = model.base_columns or (rivals < ENOUGH_RIVALS and familiar > 0.8)
    if not needed or lesson.options.second_look == "none":
        return None
    return pin(lesson.options.second_look)[0]


def _look_for_unknowns(
    model: "AppendOnlyDetector", lesson: Lesson[AppendOnlyOptions]
) -> Pin | None:
    """No known class depends on this, so being offline must not cost a trained branch."""
    if lesson.options.second_look == "none":
        return None
    try:
        return model.second_look(pin(lesson.options.second_look)[0]).pin
    except ModelError:
        lesson.decide("No second look could be loaded: more missed objects will show as unknown.")
        return None


def _best_attempt(
    model: "AppendOnlyDetector", lesson: Lesson[AppendOnlyOptions], branch: int, recall: float
) -> Attempt:
    adapt = lesson.options.adapt
    tuning = [content_share(sample.image, "tuning") < TUNING_SHARE for sample in lesson.samples]
    fitting = [sample for sample, held in zip(lesson.samples, tuning, strict=True) if not held]
    if not lesson.with_objects(fitting):
        tuning, fitting = [False] * len(tuning), lesson.samples
    if adapt == "always":
        lesson.decide("Training a new branch, as asked.")
        return _attempt(model, lesson, _new_branch(model, lesson, branch, fitting), tuning)
    present = _attempt(model, lesson, branch, tuning)
    held_out = [sample for sample, held in zip(lesson.samples, tuning, strict=True) if held]
    objects = sum(len(sample.only(lesson.classes).boxes) for sample in held_out)
    wanted, reason = (False, "as asked") if adapt == "never" else _verdict(recall, present, objects)
    lesson.decide(f"{'Trying a new branch' if wanted else 'No new branch'}: {reason}.")
    if not wanted:
        return present
    trained_before = set(lesson.trained)
    adapted = _attempt(model, lesson, _new_branch(model, lesson, branch, fitting), tuning)
    before, after = present.choice.ap or 0.0, adapted.choice.ap or 0.0
    keep = after >= before + WORTHWHILE_GAIN
    lesson.decide(
        f"The new branch is {'kept' if keep else 'dropped'}: on held-out training images, it "
        f"takes AP from {before:.1f} to {after:.1f}."
    )
    if not keep:
        model.drop_last_branch()
        lesson.trained = trained_before
    return adapted if keep else present


def _verdict(recall: float, present: Attempt, held_out_objects: int) -> tuple[bool, str]:
    """Whether a new branch is worth its minutes, and why."""
    ap = present.choice.ap
    if recall < ENOUGH_RECALL:
        if ap is None:
            return False, "there are too few objects to tell whether one would help"
        return True, f"that is under {ENOUGH_RECALL:.0f}%"
    # Among a hundred boxes, some land on an object by luck. Low AP gives such recall away.
    if recall < AMPLE_RECALL and held_out_objects >= OBJECTS_TO_JUDGE and (ap or 0) < LOW_AP:
        return True, f"that is barely enough, and AP on held-out training images is {ap or 0:.0f}"
    return False, "that is enough"


def _new_branch(
    model: "AppendOnlyDetector", lesson: Lesson, parent: int, samples: list[Sample]
) -> int:
    number = model.add_branch(lesson.options.rank, len(lesson.classes))
    branch, refiner = model.branches[-1], model.refiners[-1]
    if parent:
        branch.start_from(model.branches[parent - 1])
    train_branch(branch, lesson, samples)
    refiner.fit(lesson, branch, samples)
    lesson.trained.update(refiner.parameters())
    return number


def _attempt(
    model: "AppendOnlyDetector", lesson: Lesson, branch: int, tuning: list[bool]
) -> Attempt:
    table = build_table(
        *collect(lesson, partial(model.queries, branch)),
        torch.tensor(tuning),
        [(head.gaussians, head.branch == branch) for head in model.heads],
        (len(lesson.classes), model.decoder_width),
        lesson.generator(),
        lesson.run.device,
    )
    columns = lesson.columns()
    held_out = (
        box
        for sample, held in zip(lesson.samples, tuning, strict=True)
        if held
        for box in sample.boxes
    )
    objects = Counter(
        columns[box.name] for box in held_out if box.name in columns and not box.crowd
    )
    return Attempt(branch, table, choose(table, objects))
