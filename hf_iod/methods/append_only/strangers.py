"""What a task's own images teach about unknown objects.

Every object of the task's classes is labelled there, so a leftover box with no label under it is
something else. One row on the second look's embeddings learns to tell those from the labelled ones.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou, nms

from hf_iod.data.records import Sample
from hf_iod.data.splits import thinned
from hf_iod.methods.append_only.second_look import SecondLook
from hf_iod.methods.append_only.solver import solve
from hf_iod.methods.append_only.unknowns import worth_a_look
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import to_corners
from hf_iod.methods.model import Scored
from hf_iod.methods.postprocess import on_top
from hf_iod.training.batches import fractions
from hf_iod.training.frames import Frames

MAX_IMAGES = 300
# With fewer strangers, the row learns "scenery against object", and hides real unknowns.
MIN_STRANGERS, MIN_STRANGERS_AN_IMAGE = 50, 0.5
_KNOWN_AN_IMAGE = 4
_ON_LABEL, _OFF_LABEL = 0.4, 0.15  # IoU
_WEIGHT_A_SIDE = 5000.0  # against a prior of unit deviation


def learn_strangers(
    lesson: Lesson, look: SecondLook, leftovers: Callable[[Frames], Scored]
) -> nn.Linear | None:
    """The row, whose logit is high for a stranger; or None if the images hold too few of them."""

    def read(sample: Sample, frames: Frames) -> tuple[Tensor, Tensor, Tensor]:
        logits, boxes, score = (each[0].float() for each in leftovers(frames))
        corners, claim = to_corners(boxes), logits.amax(1)
        truth = to_corners(fractions(sample)).to(corners.device)
        iou = box_iou(corners, truth).nan_to_num().amax(1)
        left, claimed = worth_a_look(boxes, logits, score), nms(corners, claim, 0.5)
        strange = left[(iou[left] < _OFF_LABEL) & ~on_top(corners[left], truth).any(1)]
        known = torch.cat([left, claimed[claim[claimed] > 0][:_KNOWN_AN_IMAGE]])
        known = known[iou[known] > _ON_LABEL]
        colours = lesson.store.input_format.denormalize(frames.pixel_values[0])
        seen = look(colours, boxes[torch.cat([strange, known])]).cpu()
        return seen[: len(strange)], score[strange].cpu(), seen[len(strange) :]

    samples = thinned(lesson.with_objects(lesson.samples), MAX_IMAGES)
    found = lesson.store.map(read, samples, "looking at unlabelled things")
    strangers, scores, known = map(torch.cat, zip(*found, strict=True))
    if not len(known) or len(strangers) < max(MIN_STRANGERS, MIN_STRANGERS_AN_IMAGE * len(samples)):
        return None
    return _row(strangers, scores.square(), known)


def _row(strangers: Tensor, weights: Tensor, known: Tensor) -> nn.Linear:
    features = torch.cat([strangers, known])
    wanted = (torch.arange(len(features)) < len(strangers)).float()
    weights = torch.cat([weights / weights.sum(), torch.ones(len(known)) / len(known)])
    centre, spread = features.mean(0), torch.ones(1, features.shape[1])
    weight, bias = solve(features - centre, wanted[None], _WEIGHT_A_SIDE * weights[None], spread)
    row = nn.Linear(features.shape[1], 1).requires_grad_(False)
    row.weight.copy_(weight)
    row.bias.copy_(bias - weight @ centre)
    return row
