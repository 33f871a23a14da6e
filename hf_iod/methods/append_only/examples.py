"""The examples that a task's rows are solved on: a capped, reweighted sample of its queries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor
from torchvision.ops import box_iou

from hf_iod.data.records import Sample
from hf_iod.detectors.transformer import Queries
from hf_iod.methods.append_only.pooling import describe
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import assign, box_cost, to_corners
from hf_iod.metrics.boxes import overlaps
from hf_iod.training.batches import fractions
from hf_iod.training.frames import Frames

MAX_POSITIVES = 6_000
MAX_NEGATIVES = 12_000
NEGATIVES_AN_IMAGE = 16
MIN_NEGATIVES = 1_500
NONE = -1

Finder = Callable[[Frames], Queries]


@dataclass(frozen=True)
class Examples:
    """A row for each chosen query."""

    image: Tensor
    query: Tensor
    label: Tensor  # the class of the object that it was matched to, or NONE
    near: Tensor  # else the class of an object that it lies on all the same, or NONE
    weight: Tensor  # how many queries it stands for
    priority: Tensor

    def __getitem__(self, keep: Tensor) -> "Examples":
        return Examples(*(getattr(self, field.name)[keep] for field in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        return Examples(*(torch.cat([getattr(p, f.name) for p in parts]) for f in fields(Examples)))


def collect(lesson: Lesson, find: Finder) -> tuple[Examples, Tensor]:
    """The examples and their features. The first pass chooses them, and the second pools them."""
    samples, columns = lesson.samples, lesson.columns()
    negatives = min(MAX_NEGATIVES, max(MIN_NEGATIVES, NEGATIVES_AN_IMAGE * len(samples)))
    quotas = [negatives] + [max(MAX_POSITIVES // len(columns), 50)] * len(columns)
    kept: list[Examples] = []
    stream = lesson.store.stream(samples, "choosing examples")
    for index, (sample, frames) in zip(lesson.run.share(range(len(samples))), stream, strict=True):
        kept.append(_label(find(frames), sample, columns, index, lesson.seed))
        if len(kept) > 256:
            kept = [_strongest(Examples.joined(kept), quotas)]
    kept = [part for parts in lesson.run.gather([kept]) for part in parts]
    examples = _reweighted(_strongest(Examples.joined(kept), quotas), quotas)
    examples = examples[(examples.image * 2**20 + examples.query).argsort()]
    return examples, _features(lesson, find, examples)


def _label(
    queries: Queries, sample: Sample, columns: dict[str, int], image: int, seed: int
) -> Examples:
    boxes, objectness = (
        queries.boxes[0].float().cpu(),
        queries.objectness[0].float().cpu().sigmoid(),
    )
    label, near = torch.full((2, len(boxes)), NONE)
    # Hard negatives first: those that look like objects. The floor keeps every query possible.
    hardness, usable = objectness.sqrt() + 0.02, torch.ones(len(boxes), dtype=torch.bool)
    if sample.boxes:
        truth, classes = (
            fractions(sample),
            torch.tensor([columns.get(b.name, NONE) for b in sample.boxes]),
        )
        iou = box_iou(to_corners(boxes), to_corners(truth)).nan_to_num()
        best, nearest = iou.max(1)
        near = torch.where(best > 0.5, classes[nearest], NONE)
        found, objects = assign(box_cost(boxes, truth) - 2 * objectness[:, None] - 4 * (iou > 0.5))
        close = iou[found, objects] > 0.5
        label[found[close]] = classes[objects[close]]
        hardness[found[close]] = 10  # on an object of a known class, this is a sure negative
        vague = torch.tensor([box.difficult or box.crowd for box in sample.boxes]) & (
            classes != NONE
        )
        usable = ~((best > 0.5) & vague[nearest])
        crowds = to_corners(truth[torch.tensor([box.crowd for box in sample.boxes]) & vague])
        inside = overlaps(to_corners(boxes).numpy(), crowds.numpy(), of_first=True) > 0.5
        in_crowd = torch.from_numpy(inside.any(1))
        usable &= ~in_crowd | (label != NONE)
        # A difficult object is still a fair positive; only its other boxes are left out.
        usable |= (label != NONE) & ~torch.tensor([box.crowd for box in sample.boxes])[nearest]
    luck = torch.from_numpy(1 - np.random.default_rng([seed, image]).random(len(boxes)))
    index = torch.arange(len(boxes))
    return Examples(torch.full_like(index, image), index, label, near, hardness, hardness / luck)[
        usable
    ]


def _strongest(examples: Examples, quotas: list[int]) -> Examples:
    """Priority sampling, for the negatives and for each class. One spare marks the cut."""
    order = examples.priority.argsort(descending=True)
    groups = [
        order[examples.label[order] == label][: n + 1] for label, n in enumerate(quotas, NONE)
    ]
    return examples[torch.cat(groups)]


def _reweighted(examples: Examples, quotas: list[int]) -> Examples:
    """A query was kept with the probability hardness / cut, so it stands for the inverse."""
    groups = []
    for label, quota in enumerate(quotas, NONE):
        group = examples[examples.label == label]
        cut = group.priority[quota] if len(group.label) > quota else 0
        group = replace(group, weight=(cut / group.weight).clamp(min=1).float())
        groups.append(group[torch.arange(len(group.label)) < quota])
    return Examples.joined(groups)


def _features(lesson: Lesson, find: Finder, examples: Examples) -> Tensor:
    images, counts = examples.image.unique_consecutive(return_counts=True)
    samples = [lesson.samples[index] for index in images]
    wanted = lesson.run.share(examples.query.split(counts.tolist()))
    mine = []
    for chosen, (_, frames) in zip(
        wanted, lesson.store.stream(samples, "pooling features"), strict=True
    ):
        mine.append(describe(find(frames).select(chosen), frames.maps)[0].half().cpu())
    return torch.cat(lesson.run.gather(mine))
