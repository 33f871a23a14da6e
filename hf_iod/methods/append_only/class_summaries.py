"""What is stored of a task's classes beside its head: their statistics, and prototypes."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn.functional import normalize

from hf_iod.boxes import box_iou, cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.methods.append_only.gate import SMALL_PIXELS
from hf_iod.methods.append_only.heads import Head
from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.pooling import describe_decoder
from hf_iod.methods.append_only.second_look import SecondLook, TokenGrid
from hf_iod.methods.append_only.statistics import DIRECTIONS, ClassStatistics
from hf_iod.modeling.features import Features
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.task_data import TaskData

MAX_IMAGES = 2000  # for all of a task's classes together
_PROTOTYPE_IMAGES = 16  # for each class
_MIN_SMALL_EXAMPLES = 4
_OBJECTS_PER_IMAGE = 8
_MAX_TYPICAL = 0.75  # examples that are more alike are near-duplicates, which new scenes are not


def some_of_each_class(
    samples: Sequence[Sample],
    classes: Sequence[str],
    images_per_class: int,
    objects_per_image: int = _OBJECTS_PER_IMAGE,
) -> list[Sample]:
    """Images from all over `samples`, each cut down to its largest objects of each class."""
    counts, chosen = Counter[str](), []
    order = torch.randperm(len(samples), generator=torch.Generator().manual_seed(0))
    for sample in (samples[index].only(classes) for index in order):
        taken, boxes = Counter[str](), []
        for box in sorted(sample.boxes, key=lambda box: -box.w * box.h):
            if not box.crowd and counts[box.name] < images_per_class:
                taken[box.name] += 1
                boxes += [box] * (taken[box.name] <= objects_per_image)
        if boxes:
            counts.update(taken.keys())
            chosen.append(replace(sample, boxes=tuple(boxes)))
    return chosen


def describe_boxes(
    model: AppendOnlyDetector, name: str, grid: TokenGrid | None, features: Features, boxes: Tensor
) -> Tensor:
    """[N, width], for normalized cxcywh boxes. "decoder" is that of the base's nearest query."""
    boxes = boxes.to(model.device)
    if name != "decoder":
        return model.describe(name, features, grid, boxes[None])[0].cpu()
    queries = model.base_queries(features)
    iou = box_iou(cxcywh_to_xyxy(boxes), cxcywh_to_xyxy(queries.boxes[0].float()))
    nearest = (iou + (iou > 0.5) * queries.objectness[0].sigmoid()).argmax(1)
    return describe_decoder(queries.select(nearest))[0].cpu()


def describe_objects(
    store: FeatureStore,
    samples: Sequence[Sample],
    outputs: Mapping[str, int],
    describe: Callable[[Features, Tensor], Tensor],
) -> tuple[Tensor, Tensor]:
    """A descriptor and a label for each box. Boxes are jittered, as detected ones will be."""

    def read(sample: Sample, features: Features) -> tuple[Tensor, Tensor]:
        copies = max(min(_OBJECTS_PER_IMAGE // len(sample.boxes), 4), 1)
        boxes = normalized_boxes(sample).repeat(copies, 1)
        generator = torch.Generator().manual_seed(hash(sample.boxes[0][1:5]) % 2**32)
        boxes += 0.05 * torch.randn(boxes.shape, generator=generator) * boxes[:, [2, 3, 2, 3]]
        labels = torch.tensor([outputs[box.name] for box in sample.boxes]).repeat(copies)
        return describe(features, boxes).half(), labels

    descriptors, labels = zip(*store.map(read, samples, "measuring classes"), strict=True)
    return torch.cat(descriptors).float(), torch.cat(labels)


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


def add_prototypes(
    head: Head, store: FeatureStore, look: SecondLook, data: TaskData, outputs: Mapping[str, int]
) -> None:
    """One for each class. Under a linear head, its small objects get another: they look unalike."""

    def read(sample: Sample, features: Features) -> Tensor:
        return look.embed_crops(features, 0, normalized_boxes(sample)).cpu()

    def small_objects(sample: Sample) -> Sample:
        scale = store.input_format.longest_side / max(sample.size_wh)
        small = (box for box in sample.boxes if box.w * box.h * scale**2 < SMALL_PIXELS**2)
        return replace(sample, boxes=tuple(small))

    groups = [(some_of_each_class(data.samples, data.classes, _PROTOTYPE_IMAGES, 1), 1)]
    if head.classifier:
        small = some_of_each_class(list(map(small_objects, data.samples)), data.classes, 4, 3)
        groups.append((small, _MIN_SMALL_EXAMPLES))
    for samples, least in groups:
        embeddings = store.map(read, samples, "embedding examples")
        names = [box.name for sample in samples for box in sample.boxes]
        for name in (name for name in data.classes if names.count(name) >= least):
            prototype = _prototype(torch.cat(embeddings)[[each == name for each in names]])
            head.prototypes = torch.cat([head.prototypes, prototype[None].to(head.prototypes)])
            head.record.prototypes.append(outputs[name])


def _prototype(embeddings: Tensor) -> Tensor:
    """Their mean direction, scaled so that a typical example's product with it is 1."""
    total = embeddings.sum(0)
    # Each example is compared with the mean of the others: with itself in, it looks too near.
    similarities = (normalize(total - embeddings) * embeddings).sum(1)
    typical = similarities.median().clamp(0.1, _MAX_TYPICAL) if len(embeddings) > 1 else 0.5
    return normalize(total, dim=0) / typical
