"""Windows: the crops of cached feature maps that an expert trains on.

Most of an image is easy background. A window around one object costs a third as much, and lets
rare classes be drawn as often as common ones.
"""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from hf_iod.boxes import box_area, cxcywh_to_xyxy
from hf_iod.data.records import Sample
from hf_iod.methods.append_only.expert_losses import Objects
from hf_iod.training.batches import normalized_boxes
from hf_iod.training.task_data import TaskData

WINDOW_CELLS = 10  # a side, in cells of the coarsest map; more where the object needs it
_MIN_VISIBLE = 0.25  # of an object's area, for it to be a target in a window


@dataclass(frozen=True)
class Window:
    xyxy: tuple[int, int, int, int]  # in pixels of the input
    objects: Objects  # in pixels of the window


def class_frequencies(data: TaskData) -> Counter[str]:
    """The number of images that hold each class."""
    return Counter(name for sample in data.samples for name in set(data.labels_of(sample)))


def repeated(data: TaskData, random: np.random.Generator) -> list[Sample]:
    """Repeat-factor sampling (LVIS): an image comes more often if it holds a rare class."""
    frequency = class_frequencies(data)
    most, samples = max(frequency.values()), []
    for sample in data.samples:
        factor = max((most / frequency[name] for name in data.labels_of(sample)), default=1) ** 0.5
        samples += [sample] * int(factor + random.random())
    return samples


def draw_window(
    sample: Sample,
    size_wh: tuple[int, int],
    cell: int,
    outputs: Mapping[str, int],
    frequency: Mapping[str, int],
    random: np.random.Generator,
) -> Window:
    """Around an object of a class in `outputs`, with rare classes preferred; or else anywhere."""
    own = sample.only(outputs)
    boxes = cxcywh_to_xyxy(normalized_boxes(own)) * torch.tensor(size_wh * 2)
    is_crowd = torch.tensor([box.crowd for box in own.boxes], dtype=torch.bool)
    names = [box.name for box in own.boxes if not box.crowd]
    boxes, crowds = boxes[~is_crowd], boxes[is_crowd]
    if names:
        present = Counter(names)
        chances = np.array([1 / (present[name] * frequency[name]) for name in names])
        anchor = boxes[random.choice(len(names), p=chances / chances.sum())].tolist()
    else:
        anchor = (random.random(2) * size_wh).tolist() * 2
    (x0, x1), (y0, y1) = (
        _span(anchor[axis] / cell, anchor[axis + 2] / cell, math.ceil(size_wh[axis] / cell), random)
        for axis in (0, 1)
    )
    xyxy = x0 * cell, y0 * cell, min(x1 * cell, size_wh[0]), min(y1 * cell, size_wh[1])
    clipped = _clipped(boxes, xyxy)
    visible = box_area(clipped) > _MIN_VISIBLE * box_area(boxes)
    labels = torch.tensor([outputs[name] for name in names], dtype=torch.long)
    return Window(xyxy, Objects(clipped[visible], labels[visible], _clipped(crowds, xyxy)))


def _span(low: float, high: float, cells: int, random: np.random.Generator) -> tuple[int, int]:
    """On one axis, a range of cells that holds the object with a margin."""
    length = min(max(WINDOW_CELLS, math.ceil(high - low) + 3), cells)
    first, last = sorted((math.ceil(high + 0.5) - length, math.floor(low - 0.5)))
    start = int(random.integers(first, last + 1))
    start = min(max(start, 0), cells - length)
    return start, start + length


def _clipped(boxes: Tensor, window: tuple[int, int, int, int]) -> Tensor:
    low, high = boxes.new_tensor(window[:2] * 2), boxes.new_tensor(window[2:] * 2)
    return boxes.clamp(low, high) - low
