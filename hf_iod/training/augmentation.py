"""The DETR family's augmentation: a random crop, a random size and a horizontal flip."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor

from hf_iod.adapter_options import AdapterOptions
from hf_iod.data.records import Sample
from hf_iod.detectors.input_format import InputFormat
from hf_iod.media.images import decoded

MIN_SCALE = 480 / 800  # the papers train at a short side of 480 to 800, and score at 800
MIN_CROP = 384 / 600  # of a side, as in DETR's smallest crop of its largest intermediate size
MAX_STRETCH = 1.15  # that an image gets, to have the size of its batch
STRIDE = 32


@dataclass(frozen=True)
class View:
    """One image as a training step sees it."""

    sample: Sample
    window_xyxy: tuple[int, int, int, int]
    size_wh: tuple[int, int]
    flipped: bool

    def pixels(self, form: InputFormat) -> Tensor:
        with decoded(self.sample.image, form.as_displayed) as image:
            pixels = form.resize(image.crop(self.window_xyxy), self.size_wh)
        return pixels.flip(-1) if self.flipped else pixels

    def labels(self) -> Sample:
        """The sample with the window's size, and with the part of each box that lies in it."""
        x0, y0, x1, y1 = self.window_xyxy
        boxes = tuple(part for box in self.sample.boxes if (part := box.part_in(self.window_xyxy)))
        if self.flipped:
            boxes = tuple(box._replace(x=x1 - x0 - box.x - box.w) for box in boxes)
        return replace(self.sample, size_wh=(x1 - x0, y1 - y0), boxes=boxes)


@dataclass(frozen=True)
class Augmentation:
    options: AdapterOptions
    form: InputFormat
    min_side: int = STRIDE

    def view(self, sample: Sample, step_seed: int, batch: Sequence[Sample]) -> View:
        """It depends on the step and the image's place in the batch, not on the process.

        A batch has one scale and one shape of crop, so that its images can share a pass.
        """
        shared = np.random.default_rng(step_seed)
        scale, is_cropped = (
            shared.uniform(MIN_SCALE, 1),
            self.options.crop and shared.random() >= 0.5,
        )
        shares = shared.uniform(MIN_CROP, 1, 2) if is_cropped else 1
        random, whole = (
            np.random.default_rng([step_seed, 1 + batch.index(sample)]),
            np.array(sample.size_wh),
        )
        flipped, sides = random.random() < 0.5, np.ceil(whole * shares).astype(int)
        (x, y), (width, height) = random.integers(whole - sides + 1).tolist(), sides.tolist()
        size_wh = self.form.size_wh(width, height)
        if self.options.augment:
            usual = self.form.size_wh(*np.ceil(np.multiply(batch[len(batch) // 2].size_wh, shares)))
            stretch = size_wh[0] * usual[1] / (size_wh[1] * usual[0])
            size_wh = usual if 1 / MAX_STRETCH < stretch < MAX_STRETCH else size_wh
            size_wh = self._rounded(scale * size_wh[0]), self._rounded(scale * size_wh[1])
        return View(sample, (x, y, x + width, y + height), size_wh, flipped and self.options.flip)

    def _rounded(self, side: float) -> int:
        return max(STRIDE * round(side / STRIDE), self.min_side)
