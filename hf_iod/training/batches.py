"""Training batches: which images a step has, and their tensors. Nothing is ever padded."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor

from hf_iod.adapter_options import AdapterOptions
from hf_iod.data.records import Sample
from hf_iod.detectors.transformer import Transformer
from hf_iod.training.augmentation import Augmentation, View
from hf_iod.training.feature_store import CachedFeatures, Digests, FeatureStore
from hf_iod.training.loop import LookAhead, Step

T = TypeVar("T")


@dataclass(frozen=True)
class Target:
    labels: Tensor  # [N] columns of the logits
    boxes: Tensor  # [N, 4] normalized cxcywh

    def to(self, device: torch.device) -> "Target":
        return Target(self.labels.to(device), self.boxes.to(device))


@dataclass(frozen=True)
class Group:
    """The images of a batch that have one shape. It has maps if they were cached, else pixels."""

    samples: list[Sample]
    targets: list[Target]
    maps: list[Tensor] | None = None
    pixel_values: Tensor | None = None


def normalized_boxes(sample: Sample) -> Tensor:
    """Every box of a sample as normalized cxcywh."""
    boxes = [(box.x + box.w / 2, box.y + box.h / 2, box.w, box.h) for box in sample.boxes]
    return torch.tensor(boxes).reshape(-1, 4) / torch.tensor(sample.size_wh * 2)


def target_of(sample: Sample, columns: dict[str, int], device: torch.device) -> Target:
    kept = [i for i, box in enumerate(sample.boxes) if box.name in columns and not box.crowd]
    labels = torch.tensor([columns[sample.boxes[i].name] for i in kept], dtype=torch.long)
    return Target(labels.to(device), normalized_boxes(sample)[kept].to(device))


class Sampler:
    """Indices for each step, in shuffled epochs. A batch keeps to one shape where it can."""

    def __init__(self, shapes: Sequence[Any], batch_size: int, seed: int) -> None:
        ranks = {shape: rank for rank, shape in enumerate(sorted(set(shapes)))}
        self._shapes = np.array([ranks[shape] for shape in shapes])
        self._batch_size, self._seed = batch_size, seed
        self.steps_per_epoch = math.ceil(len(shapes) / batch_size)
        self._epoch, self._batches = -1, np.empty(0)

    def __call__(self, step: int) -> list[int]:
        epoch, index = divmod(step, self.steps_per_epoch)
        if epoch != self._epoch:
            random = np.random.default_rng([self._seed, epoch])
            order = random.permutation(len(self._shapes))
            # Sorting only within windows keeps a rare shape from always meeting the same images.
            window = np.arange(len(order)) // (16 * self._batch_size)
            order = order[np.lexsort((self._shapes[order], window))]
            batches = np.resize(order, (self.steps_per_epoch, self._batch_size))
            self._epoch, self._batches = epoch, random.permutation(batches)
        return self._batches[index].tolist()

    def over(self, items: Sequence[T]) -> Callable[[int], list[T]]:
        return lambda step: [items[index] for index in self(step)]


class BatchLoader:
    """Turns samples into groups. `live` asks for pixels, for a backbone that is being trained."""

    def __init__(
        self,
        store: FeatureStore,
        columns: dict[str, int],
        transformer: Transformer,
        options: AdapterOptions,
        live: bool = False,
    ) -> None:
        self.store, self.columns, self._levels = store, columns, transformer.maps_needed()
        self._augmentation = Augmentation(options, store.input_format, transformer.min_side)
        self._as_pixels, self._digests = options.changes_images or live, Digests()
        self._ahead = LookAhead(lambda s, step: self._view(s, step).pixels(store.input_format))

    def expect(self, part: Sequence[Sample], step: Step) -> None:
        if self._as_pixels:
            self._ahead.start(part, step)

    def object_count(self, step: Step) -> int:
        """In the whole batch."""
        boxes = (box for sample in step.batch for box in self._labels(sample, step).boxes)
        return sum(box.name in self.columns and not box.crowd for box in boxes)

    def groups(self, part: Sequence[Sample], step: Step) -> list[Group]:
        if self._as_pixels:
            pixels = self._ahead.take(part, step)
            loaded = [[self.store.pixel_values(each)[None]] for each in pixels]
        else:
            loaded = [self.features(sample).last_maps(self._levels) for sample in part]
        by_shape = defaultdict(list)
        for sample, tensors in zip(part, loaded, strict=True):
            by_shape[tuple(tensor.shape for tensor in tensors)].append((sample, tensors))
        groups, device = [], self.store.run.device
        for members in by_shape.values():
            stacked = [torch.cat(level) for level in zip(*(t for _, t in members), strict=True)]
            samples = [sample for sample, _ in members]
            targets = [target_of(self._labels(s, step), self.columns, device) for s in samples]
            inputs = (None, stacked[0]) if self._as_pixels else (stacked, None)
            groups.append(Group(samples, targets, *inputs))
        return groups

    def maps(self, group: Group) -> list[Tensor]:
        return group.maps or self.store.backbone(group.pixel_values)

    def features(self, sample: Sample) -> CachedFeatures:
        return self.store.features(sample, self._digests)

    def _view(self, sample: Sample, step: Step) -> View:
        return self._augmentation.view(sample, step.seed, step.batch)

    def _labels(self, sample: Sample, step: Step) -> Sample:
        return self._view(sample, step).labels() if self._as_pixels else sample
