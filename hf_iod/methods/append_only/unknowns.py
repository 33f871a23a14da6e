"""Unknown objects: a whole thing that the branches see, and that no known class accounts for.

A branch is taught to ignore what is not labelled, but still scores such objects far above the
background of its domain, where the base also fires on people and furniture. Most other leftover
boxes are small known objects that were missed, things cut by the frame, or groups of known objects.
A larger known object that was missed is given away by a second look: it resembles its class.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou, nms

from hf_iod.detectors.transformer import Queries
from hf_iod.methods.leftovers import logit_of
from hf_iod.methods.losses import to_corners
from hf_iod.methods.postprocess import on_top

BRANCH_SHARE = 0.75  # in the geometric mean of the branches' objectness and the base's
FULL_SIZE = 0.25  # of the image's side; smaller boxes are trusted in proportion
CUT_BY_FRAME = 0.7  # for each side that touches the frame
GAIN = 1.45  # sets where a score of 0.5 falls
MAX_LOOKS, WORTH_A_LOOK = 10, 0.15
_HALF_WAY, _SHARPNESS = 0.85, 15.0  # in radii of the nearest known class
_STRANGER = 1.2  # the factor for a box that resembles no known class; half of it without a look
_CONTRAST_GAIN = 1.35  # sets where a score of 0.5 falls for a task with a row of strangers

Look = Callable[[int, Tensor], Tensor]
"""An image's index and boxes [N, 4], to how unlike every known class each box is."""


def leftover_scores(
    base: Queries | None, branches: list[Queries], boxes: Tensor, logits: Tensor
) -> Tensor:
    """[B, Q] for the model's `boxes` and `logits`, from whichever transformers were run."""
    images = enumerate(zip(boxes, logits, strict=True))
    return torch.stack([_leftover(base, branches, image, *own) for image, own in images])


def unknown_logits(logits: Tensor, boxes: Tensor, scores: Tensor, look: Look | None) -> Tensor:
    if look:
        images = enumerate(zip(boxes, logits, scores, strict=True))
        scores = scores * torch.stack([_factors(partial(look, i), *own) for i, own in images])
    return logit_of(torch.tanh(GAIN * scores).log())


def unlikeness(radii: Tensor, stranger_logits: Tensor | None) -> Tensor:
    """From each box's distance to a task's nearest class, and the task's row of strangers."""
    far = torch.sigmoid(_SHARPNESS * (radii - _HALF_WAY))
    if stranger_logits is None:
        return far
    return far.sqrt() * _CONTRAST_GAIN * stranger_logits.float().sigmoid()


def worth_a_look(boxes: Tensor, logits: Tensor, score: Tensor) -> Tensor:
    """Indices of one image's best leftovers: one box a thing, and none on a known object."""
    corners = to_corners(boxes.float())
    score = score * ~(on_top(corners, corners) & (logits.amax(1) > 0)).any(1)
    chosen = nms(corners, score, 0.5)[:MAX_LOOKS]
    return chosen[score[chosen] > WORTH_A_LOOK]


def _factors(
    look: Callable[[Tensor], Tensor], boxes: Tensor, logits: Tensor, score: Tensor
) -> Tensor:
    """One look serves all the boxes on a thing."""
    chosen, corners = worth_a_look(boxes, logits, score), to_corners(boxes.float())
    if not len(chosen):
        return torch.full_like(score, _STRANGER / 2)
    iou, nearest = box_iou(corners, corners[chosen]).nan_to_num().max(1)
    return _STRANGER * torch.where(iou > 0.5, look(boxes[chosen])[nearest], 0.5)


def _leftover(
    base: Queries | None, branches: list[Queries], image: int, boxes: Tensor, logits: Tensor
) -> Tensor:
    corners = to_corners(boxes.float())

    def support(passes: list[Queries]) -> Tensor:
        """The best objectness of any box on the same thing; a box that agrees less counts less."""
        theirs = to_corners(torch.cat([queries.boxes[image] for queries in passes]).float())
        objectness = torch.cat([queries.objectness[image] for queries in passes]).float().sigmoid()
        iou = box_iou(corners, theirs).nan_to_num()
        return ((iou > 0.5) * iou**0.25 * objectness).amax(1).clamp(min=1e-3)

    if base is not None and branches:
        objectness = support(branches) ** BRANCH_SHARE * support([base]) ** (1 - BRANCH_SHARE)
    else:
        objectness = support(branches if base is None else [base])
    size = (box_area(corners).sqrt() / FULL_SIZE).clamp(1e-3, 1)
    whole = CUT_BY_FRAME ** ((corners < 0.01) | (corners > 0.99)).sum(1)
    contains = on_top(corners, corners).T & (box_iou(corners, corners) < 0.4)
    alone = 1 - (contains * logits.float().amax(1).sigmoid()).amax(1) / 2
    return objectness * size * whole * alone
