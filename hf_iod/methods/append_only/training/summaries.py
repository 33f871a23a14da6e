"""What is stored of a task's classes beside its head: their statistics and means."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from hf_iod.data.records import Sample
from hf_iod.data.splits import some_of_each_class
from hf_iod.methods.append_only.heads.learned import LearnedHead
from hf_iod.methods.append_only.heads.rivals import handicaps_for
from hf_iod.methods.append_only.statistics import DIRECTIONS, ClassStatistics
from hf_iod.modeling.features import Features
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.task_data import TaskData

MAX_IMAGES = 2000  # for all of a task's classes together
_UPDATE_IMAGES = 16  # for each class
_OBJECTS_PER_IMAGE = 8


class Described(NamedTuple):
    """A row for each object."""

    descriptors: dict[str, Tensor]
    labels: Tensor
    images: Tensor


def describe_objects(
    store: FeatureStore,
    samples: Sequence[Sample],
    outputs: Mapping[str, int],
    names: Sequence[str],
    describe: Callable[[str, Features, Tensor], Tensor],
) -> Described:
    """Boxes are jittered, as detected ones will be."""

    def read(sample: Sample, features: Features) -> list[Tensor]:
        copies = max(min(_OBJECTS_PER_IMAGE // len(sample.boxes), 4), 1)
        boxes = normalized_boxes(sample).repeat(copies, 1)
        generator = torch.Generator().manual_seed(hash(sample.boxes[0][1:5]) % 2**32)
        boxes += 0.05 * torch.randn(boxes.shape, generator=generator) * boxes[:, [2, 3, 2, 3]]
        labels = torch.tensor([outputs[box.name] for box in sample.boxes]).repeat(copies)
        batch = boxes[None].to(store.run.device)
        return [labels, *(describe(name, features, batch)[0].half().cpu() for name in names)]

    labels, *parts = zip(*store.map(read, samples, "measuring classes"), strict=True)
    descriptors = {name: torch.cat(part).float() for name, part in zip(names, parts, strict=True)}
    images = torch.repeat_interleave(torch.tensor(list(map(len, labels))))
    return Described(descriptors, torch.cat(labels), images)


def class_means(descriptors: Tensor, labels: Tensor, outputs: Sequence[int]) -> Tensor:
    return torch.stack([descriptors[labels == output].mean(0) for output in outputs])


def fit_statistics(statistics: ClassStatistics, descriptors: Tensor, labels: Tensor) -> None:
    """Common classes count for less than their numbers in the scatter."""
    means = class_means(descriptors, labels, range(len(statistics.mean)))
    weights = torch.bincount(labels)[labels] ** -0.5
    residuals = (descriptors - means[labels]) * weights.sqrt()[:, None]
    _, values, vectors = torch.svd_lowrank(
        residuals, min(DIRECTIONS + 10, *residuals.shape), niter=3
    )
    directions = (vectors * values).T[:DIRECTIONS]
    statistics.mean.copy_(means)
    statistics.directions[: len(directions)] = directions
    statistics.trace.copy_(residuals.square().sum())
    statistics.count.copy_(weights.sum())


def fit_summaries(
    head: LearnedHead, store: FeatureStore, data: TaskData, images: Mapping[str, int]
) -> None:
    """A new head's statistics and handicaps. `images` is how many a class, for each descriptor."""
    for count in dict.fromkeys(images.values()):
        most = min(count, max(MAX_IMAGES // len(data.classes), 8))
        samples = some_of_each_class(data.samples, data.classes, most)
        names = [name for name in images if images[name] == count]
        described = describe_objects(store, samples, data.columns(), names, head.describe)
        for name, descriptors in described.descriptors.items():
            fit_statistics(head.statistics[name], descriptors, described.labels)
        if head.record.everyday and "dinov2" in names:
            head.handicaps.copy_(_handicaps(head, described, range(head.record.outputs)))


def add_class_means(head: LearnedHead, store: FeatureStore, data: TaskData) -> None:
    """Those of an update's objects."""
    outputs = head.record.columns
    samples = some_of_each_class(data.samples, data.classes, _UPDATE_IMAGES)
    described = describe_objects(store, samples, outputs, list(head.statistics), head.describe)
    pairs = described.descriptors.items()
    means = {name: class_means(each, described.labels, head.outputs) for name, each in pairs}
    append_means(head, means, head.outputs)
    if head.record.everyday:
        head.handicaps[-len(outputs) :] = _handicaps(head, described, head.outputs)
    if head.gate and head.helper:
        dinov2 = head.shared.dinov2(head.helper)
        for name, output in outputs.items():
            embeddings = store.map(
                lambda sample, features: dinov2.embed_crops(
                    features, 0, normalized_boxes(sample)
                ).cpu(),
                some_of_each_class(data.samples, [name], _UPDATE_IMAGES, 1),
                "embedding examples",
            )
            head.gate.add_prototype(output, torch.cat(embeddings))


def append_means(head: LearnedHead, means: dict[str, Tensor], owners: list[int]) -> None:
    for name, new in means.items():
        old = head.extra_means.get_buffer(name)
        head.extra_means.register_buffer(name, torch.cat([old, new.to(old)]))
    head.record.extra_means += owners
    if head.record.everyday:
        head.handicaps = pad(head.handicaps, (0, 0, 0, len(owners)))


def _handicaps(head: LearnedHead, described: Described, outputs: Sequence[int]) -> Tensor:
    everyday, descriptors = head.shared.statistics[head.record.everyday], described.descriptors
    rows = (described.labels == output for output in outputs)
    return torch.stack(
        [
            handicaps_for(everyday["dinov2"], descriptors["dinov2"][own], described.images[own])
            for own in rows
        ]
    )
