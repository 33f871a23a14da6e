"""A linear classifier's examples: a capped, reweighted sample of the base's queries."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace

import numpy as np
import torch
from torch import Tensor

from hf_iod.boxes import box_ioa, box_iou, cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.detectors.transformer import Queries
from hf_iod.methods.append_only.pooling import describe_queries
from hf_iod.modeling.features import Features
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.losses import box_cost, hungarian
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

MAX_POSITIVES = 6_000
MAX_NEGATIVES = 12_000
NEGATIVES_PER_IMAGE = 16
MIN_NEGATIVES = 1_500
BACKGROUND = -1


@dataclass(frozen=True)
class Examples:
    """An entry for each chosen query."""

    image: Tensor
    query: Tensor
    label: Tensor  # the class of the object that it was matched to, or BACKGROUND
    near: Tensor  # else the class of an object that it lies on all the same, or BACKGROUND
    weight: Tensor  # how many queries it stands for
    priority: Tensor

    def __getitem__(self, keep: Tensor) -> "Examples":
        return Examples(*(getattr(self, field.name)[keep] for field in fields(self)))

    @staticmethod
    def joined(parts: Sequence["Examples"]) -> "Examples":
        return Examples(*(torch.cat([getattr(p, f.name) for p in parts]) for f in fields(Examples)))


def collect(
    trainer: Trainer, data: TaskData, decode: Callable[[Features], Queries]
) -> tuple[Examples, Tensor]:
    """The examples and their features. The first pass chooses them, and the second pools them."""
    samples, columns, run = data.samples, data.columns(), trainer.run
    negatives = min(MAX_NEGATIVES, max(MIN_NEGATIVES, NEGATIVES_PER_IMAGE * len(samples)))
    quotas = [negatives] + [max(MAX_POSITIVES // len(columns), 50)] * len(columns)
    kept: list[Examples] = []
    stream = trainer.store.stream(samples, "choosing examples")
    for index, (sample, features) in zip(run.shard(range(len(samples))), stream, strict=True):
        kept.append(_label(decode(features), sample, columns, index, trainer.seed))
        if len(kept) > 256:
            kept = [_highest_priority(Examples.joined(kept), quotas)]
    kept = [part for parts in run.gather([kept]) for part in parts]
    examples = _reweighted(_highest_priority(Examples.joined(kept), quotas), quotas)
    examples = examples[(examples.image * 2**20 + examples.query).argsort()]
    return examples, _describe(trainer.store, samples, decode, examples)


def _label(
    queries: Queries, sample: Sample, columns: dict[str, int], image: int, seed: int
) -> Examples:
    boxes, objectness = (
        queries.boxes[0].float().cpu(),
        queries.objectness[0].float().cpu().sigmoid(),
    )
    label, near = torch.full((2, len(boxes)), BACKGROUND)
    # Hard negatives first: those that look like objects. The floor keeps every query possible.
    hardness, usable = objectness.sqrt() + 0.02, torch.ones(len(boxes), dtype=torch.bool)
    if sample.boxes:
        truth, classes = (
            normalized_boxes(sample),
            torch.tensor([columns.get(b.name, BACKGROUND) for b in sample.boxes]),
        )
        iou = box_iou(cxcywh_to_xyxy(boxes), cxcywh_to_xyxy(truth)).nan_to_num()
        best, nearest = iou.max(1)
        near = torch.where(best > 0.5, classes[nearest], BACKGROUND)
        found, objects = hungarian(
            box_cost(boxes, truth) - 2 * objectness[:, None] - 4 * (iou > 0.5)
        )
        close = iou[found, objects] > 0.5
        label[found[close]] = classes[objects[close]]
        hardness[found[close]] = 10  # on an object of a known class, this is a sure negative
        ignored = torch.tensor([box.difficult or box.crowd for box in sample.boxes]) & (
            classes != BACKGROUND
        )
        usable = ~((best > 0.5) & ignored[nearest])
        crowds = cxcywh_to_xyxy(truth[torch.tensor([box.crowd for box in sample.boxes]) & ignored])
        in_crowd = (box_ioa(cxcywh_to_xyxy(boxes), crowds) > 0.5).any(1)
        usable &= ~in_crowd | (label != BACKGROUND)
        # A difficult object is still a fair positive; only its other boxes are left out.
        usable |= (label != BACKGROUND) & ~torch.tensor([box.crowd for box in sample.boxes])[
            nearest
        ]
    uniform = torch.from_numpy(1 - np.random.default_rng([seed, image]).random(len(boxes)))
    index = torch.arange(len(boxes))
    return Examples(
        torch.full_like(index, image), index, label, near, hardness, hardness / uniform
    )[usable]


def _highest_priority(examples: Examples, quotas: list[int]) -> Examples:
    """Priority sampling, for the negatives and for each class. One more than the quota is kept.

    That one's priority is the threshold that `_reweighted` needs.
    """
    order = examples.priority.argsort(descending=True)
    groups = [
        order[examples.label[order] == label][: n + 1] for label, n in enumerate(quotas, BACKGROUND)
    ]
    return examples[torch.cat(groups)]


def _reweighted(examples: Examples, quotas: list[int]) -> Examples:
    """A query was kept with the probability hardness / threshold, so it stands for the inverse."""
    groups = []
    for label, quota in enumerate(quotas, BACKGROUND):
        group = examples[examples.label == label]
        threshold = group.priority[quota] if len(group.label) > quota else 0
        group = replace(group, weight=(threshold / group.weight).clamp(min=1).float())
        groups.append(group[torch.arange(len(group.label)) < quota])
    return Examples.joined(groups)


def _describe(
    store: FeatureStore,
    samples: Sequence[Sample],
    decode: Callable[[Features], Queries],
    examples: Examples,
) -> Tensor:
    images, counts = examples.image.unique_consecutive(return_counts=True)
    queries = store.run.shard(examples.query.split(counts.tolist()))
    stream = store.stream([samples[index] for index in images], "pooling features")
    mine = [
        describe_queries(decode(features).select(chosen), features.maps)[0].half().cpu()
        for chosen, (_, features) in zip(queries, stream, strict=True)
    ]
    return torch.cat(store.run.gather(mine))
