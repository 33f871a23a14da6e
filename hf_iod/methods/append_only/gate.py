"""A class claims only what resembles its own examples.

A row that was solved with no rivals calls every furry animal a raccoon. The gate takes a second
look at the row's few confident boxes, and turns down those far from the class's Gaussian.
"""

from collections import Counter

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torchvision.ops import box_iou

from hf_iod.data.records import Sample
from hf_iod.methods.append_only.examples import Finder
from hf_iod.methods.append_only.gaussians import LowRankGaussians
from hf_iod.methods.append_only.second_look import SecondLook
from hf_iod.methods.leftovers import logit_of
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import to_corners
from hf_iod.training.batches import fractions
from hf_iod.training.frames import Frames

KEPT_SHARE = 0.9  # of a class's held-out examples lie within its radius
MAX_EXAMPLES = 200  # a class
MAX_LOOKS = 32  # an image
MIN_LOGIT = -2.2  # a score of 0.1; lower ones are not worth a look
_FOLDS = 5
_HALF_WAY, _SHARPNESS = 1.06, 25.0  # in radii: where the gate halves a score, and how suddenly
_UNCHECKED = 6.0  # taken off logits too faint to look at, or they would crowd out other classes
_OPEN = 1e4


class Gate(nn.Module):
    radius: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.gaussians = LowRankGaussians(classes, width)
        self.register_buffer("radius", torch.full((classes,), _OPEN))

    def radii(self, embeddings: Tensor) -> Tensor:
        """[N, classes]: under 1 for most of a class's own objects."""
        return self.gaussians.distances(embeddings) / self.radius

    def nearest(self, embeddings: Tensor) -> Tensor:
        """[N]: radii from the nearest class, of those with enough examples to have a radius."""
        return self.radii(embeddings).masked_fill(self.radius > _OPEN / 2, torch.inf).amin(1)

    def forward(self, look: SecondLook, colours: Tensor, boxes: Tensor, logits: Tensor) -> Tensor:
        """One image's logits, [Q, classes], with the doubtful ones lowered."""
        best = logits.amax(1).topk(min(MAX_LOOKS, len(logits)))
        chosen = best.indices[best.values > MIN_LOGIT]
        radii = self.radii(look(colours, boxes[chosen]))
        gated = logsigmoid(logits[chosen].float()) + logsigmoid(_SHARPNESS * (_HALF_WAY - radii))
        faint = logits.amax(1, keepdim=True) <= MIN_LOGIT
        return (logits - _UNCHECKED * faint).index_copy(0, chosen, logit_of(gated).to(logits.dtype))

    def fit(self, lesson: Lesson, look: SecondLook, find: Finder, an_image: int) -> None:
        """On the branch's own boxes, as it will be shown them: the `an_image` largest of each."""
        columns = lesson.columns()

        def read(sample: Sample, frames: Frames) -> Tensor:
            colours = lesson.store.input_format.denormalize(frames.pixel_values[0])
            boxes, truth = find(frames).boxes[0].float(), fractions(sample).to(colours.device)
            iou, nearest = box_iou(to_corners(truth), to_corners(boxes)).max(1)
            return look(colours, torch.where(iou[:, None] > 0.5, boxes[nearest], truth)).cpu()

        samples = _some_of_each_class(lesson, an_image)
        embeddings = torch.cat(lesson.store.map(read, samples, "taking a second look"))
        labels = torch.tensor([columns[box.name] for sample in samples for box in sample.boxes])
        for label in columns.values():
            examples = embeddings[labels == label]
            self.gaussians.fit(label, examples, len(examples))
            self.radius[label] = _radius(examples)


def _some_of_each_class(lesson: Lesson, an_image: int) -> list[Sample]:
    counts: Counter[str] = Counter()
    chosen = []
    for index in torch.randperm(len(lesson.samples), generator=lesson.generator()).tolist():
        sample = lesson.samples[index].only(lesson.classes)
        boxes = [box for box in sample.boxes if not box.crowd and counts[box.name] < MAX_EXAMPLES]
        if boxes := sorted(boxes, key=lambda box: -box.w * box.h)[:an_image]:
            counts.update(box.name for box in boxes)
            chosen.append(Sample(sample.image, sample.size_wh, tuple(boxes)))
    return chosen


def _radius(examples: Tensor) -> float:
    """By cross-validation: a Gaussian is always too near the examples that it was fitted to."""
    if len(examples) < 3:
        return _OPEN
    distances = []
    for fold in torch.arange(len(examples)).tensor_split(min(_FOLDS, len(examples))):
        others = LowRankGaussians(1, examples.shape[1])
        others.fit(0, torch.cat([examples[: fold[0]], examples[fold[-1] + 1 :]]), 1)
        distances.append(others.distances(examples[fold])[:, 0])
    return max(torch.cat(distances).quantile(KEPT_SHARE).item(), 1.0)
