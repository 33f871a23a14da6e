"""Views: the randomly scaled, cropped and recoloured parts of pictures that an expert trains on.

DINOv2 needs a wide view to tell what an object is, but most of one is easy background. So each step
cuts a window of a view's features around one object, which also lets rare classes be drawn as
often as common ones.
"""

import math
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from PIL import Image, ImageEnhance, ImageOps
from torch import Tensor

from hf_iod.boxes import box_area
from hf_iod.data.records import Sample
from hf_iod.media.images import decoded
from hf_iod.methods.append_only.training.expert_losses import Objects
from hf_iod.training.batches import Sampler

VIEW_SIDE, WINDOW_SIDE = 432, 288  # more where the object needs it
MAX_ZOOM, MAX_STRETCH, MAX_RECOLOURING = 1.5, 1.1, 1.3
PLAIN_SHARE = 0.25  # of the views, which show the picture as prediction does
_UNIT = 144  # whole cells and whole tokens; with few sizes of view, most of a batch shares a pass
_MIN_VISIBLE = 0.25  # of an object's area, for it to be a target in a view
_GREY = 124, 116, 104


@dataclass
class Views:
    """An endless, numbered series. A view depends on the seed and its number alone."""

    samples: Sequence[Sample]  # in the proportions that they are to be drawn in
    outputs: Mapping[str, int]
    input_size: Callable[[Sample], tuple[int, int]]
    as_displayed: bool
    mirrored: Collection[str]  # the classes that may be
    seed: int
    side: int = VIEW_SIDE
    frequency: Counter[str] = field(init=False)

    def __post_init__(self) -> None:
        self.frequency = class_frequencies(self.samples, self.outputs)
        self._images = Counter[int]()  # that hold each output
        for name, count in self.frequency.items():
            self._images[self.outputs[name]] += count
        self._order = Sampler([0] * len(self.samples), 1, self.seed)

    def __getitem__(self, number: int) -> tuple[Tensor, Objects]:
        """uint8 pixels [3, H, W], and the objects in them."""
        random = np.random.default_rng([self.seed, number])
        sample = self.samples[self._order(number)[0]].only(self.outputs)
        is_plain = random.random() < PLAIN_SHARE
        zoom, stretch = (
            1 if is_plain else most ** random.uniform(-1, 1) for most in (MAX_ZOOM, MAX_STRETCH)
        )
        size = np.ceil(np.multiply(self.input_size(sample), [zoom * stretch, zoom / stretch]))
        scale = size / sample.size_wh
        boxes = np.reshape([box.xyxy for box in sample.boxes], (-1, 4)) * np.tile(scale, 2)
        low, high, sides = _crop(self._anchor(sample, boxes, size, random), size, self.side, random)
        with decoded(sample.image, self.as_displayed) as image:
            region = np.minimum([*low / scale, *high / scale], image.size * 2).tolist()
            part = image.resize((high - low).astype(int), Image.Resampling.BILINEAR, region)
        for kind in () if is_plain else ("Brightness", "Contrast", "Color"):
            factor = MAX_RECOLOURING ** random.uniform(-1, 1)
            part = getattr(ImageEnhance, kind)(part).enhance(factor)
        inside = boxes.clip(np.tile(low, 2), np.tile(high, 2)) - np.tile(low, 2)
        shown = box_area(inside) / box_area(boxes)
        names = [box.name for box, share in zip(sample.boxes, shown, strict=True) if share > 0]
        if random.random() < 0.5 and all(name in self.mirrored for name in names):
            part, inside[:, [2, 0]] = ImageOps.mirror(part), part.width - inside[:, [0, 2]]
        canvas = Image.new("RGB", sides, _GREY)
        canvas.paste(part)
        is_crowd = np.array([box.crowd for box in sample.boxes], bool)
        is_target = ~is_crowd & (shown > _MIN_VISIBLE)
        labels = np.array([self.outputs[box.name] for box in sample.boxes], np.int64)
        objects = Objects(
            torch.from_numpy(inside[is_target]).float(),
            torch.from_numpy(labels[is_target]),
            torch.from_numpy(inside[is_crowd & (shown > 0)]).float(),
            torch.tensor([box.certainty for box in sample.boxes])[is_target],
        )
        return torch.from_numpy(np.array(canvas)).permute(2, 0, 1), objects

    def window_of(
        self, maps: list[Tensor], objects: Objects, size_wh: tuple[int, int], seed: int
    ) -> tuple[list[Tensor], Objects]:
        """Of a view's maps [H, W, C]; all of them if their cells cannot be cut at one place."""
        random, size = np.random.default_rng(seed), np.array(size_wh)
        strides = [size_wh[0] // level.shape[1] for level in maps]
        unit, anchor = math.lcm(*strides), np.tile(random.random(2) * size, 2)
        if labels := objects.labels.tolist():
            present = Counter(labels)
            chances = np.array([1 / (present[label] * self._images[label]) for label in labels])
            anchor = random.choice(objects.boxes.numpy(), p=chances / chances.sum())
        is_aligned = not _UNIT % unit and not any(size_wh[0] % level.shape[1] for level in maps)
        if self.side <= WINDOW_SIDE or max(anchor[2:] - anchor[:2]) > WINDOW_SIDE or not is_aligned:
            return maps, objects
        sides = size.clip(max=WINDOW_SIDE)
        low = unit * (_start_around(anchor, sides, random) / unit).round().clip(
            0, (size - sides) // unit
        )
        x0, y0, x1, y1 = window = np.array([*low, *low + sides], int).tolist()
        boxes, ignored = (_clipped(each, window) for each in (objects.boxes, objects.ignored))
        shown = box_area(boxes) > _MIN_VISIBLE * box_area(objects.boxes)
        parts = [
            m[y0 // s : y1 // s, x0 // s : x1 // s] for m, s in zip(maps, strides, strict=True)
        ]
        return parts, Objects(
            boxes[shown],
            objects.labels[shown],
            ignored[box_area(ignored) > 0],
            objects.certainty[shown],
        )

    def _anchor(
        self, sample: Sample, boxes: np.ndarray, size: np.ndarray, random: np.random.Generator
    ) -> np.ndarray:
        """The box of an object, with rare classes preferred; or else a point anywhere."""
        present = Counter(box.name for box in sample.boxes if not box.crowd)
        if not present:
            return np.tile(random.random(2) * size, 2)
        chances = np.array(
            [0 if b.crowd else 1 / (present[b.name] * self.frequency[b.name]) for b in sample.boxes]
        )
        return random.choice(boxes, p=chances / chances.sum())


def _crop(
    anchor: np.ndarray, size: np.ndarray, side: int, random: np.random.Generator
) -> tuple[np.ndarray, np.ndarray, tuple[int, int]]:
    """The corners of a part of the picture that holds the anchor, and the view's size."""
    wanted = max(side, *(anchor[2:] - anchor[:2]))
    sides = _UNIT * np.ceil(np.minimum(wanted, size) / _UNIT)
    low = _start_around(anchor, sides, random).round().clip(0, (size - sides).clip(min=0))
    return low, np.minimum(low + sides, size), (int(sides[0]), int(sides[1]))


def _start_around(box: np.ndarray, sides: np.ndarray, random: np.random.Generator) -> np.ndarray:
    return box[:2] - random.random(2) * (sides - box[2:] + box[:2])


def _clipped(boxes: Tensor, window: list[int]) -> Tensor:
    low, high = boxes.new_tensor(window[:2] * 2), boxes.new_tensor(window[2:] * 2)
    return boxes.clamp(low, high) - low


def class_frequencies(samples: Sequence[Sample], classes: Collection[str]) -> Counter[str]:
    """The number of pictures that hold each class."""
    return Counter(name for sample in samples for name in _classes_in(sample, classes))


def repeated(samples: Sequence[Sample], classes: Collection[str], seed: int) -> list[Sample]:
    """Repeat-factor sampling (LVIS): a picture comes more often if it holds a rare class."""
    frequency, random = class_frequencies(samples, classes), np.random.default_rng(seed)
    most, result = max(frequency.values()), []
    for sample in samples:
        factor = max((most / frequency[name] for name in _classes_in(sample, classes)), default=1)
        result += [sample] * int(math.sqrt(factor) + random.random())
    return result


def _classes_in(sample: Sample, classes: Collection[str]) -> set[str]:
    return {box.name for box in sample.boxes if box.name in classes and not box.crowd}
