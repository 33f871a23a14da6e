"""Unknown objects: a whole thing that the branches see, and that no known class accounts for.

A branch is taught to ignore what is not labelled, but still scores such objects far above the
background of its domain, where the base also fires on people and furniture. Most other leftover
boxes are small known objects that were missed, things cut by the frame, or groups of known objects.
"""

import torch
from torch import Tensor
from torchvision.ops import box_area, box_iou

from hf_iod.detectors.transformer import Queries
from hf_iod.methods.leftovers import logit_of
from hf_iod.methods.losses import to_corners
from hf_iod.methods.postprocess import on_top

BRANCH_SHARE = 0.75  # in the geometric mean of the branches' objectness and the base's
FULL_SIZE = 0.25  # of the image's side; smaller boxes are trusted in proportion
CUT_BY_FRAME = 0.7  # for each side that touches the frame
GAIN = 1.45  # sets where a score of 0.5 falls


def unknown_logits(
    base: Queries | None, branches: list[Queries], boxes: Tensor, logits: Tensor
) -> Tensor:
    """[B, Q] for the model's `boxes` and `logits`, from whichever transformers were run."""
    return torch.stack(
        [_score(base, branches, image, boxes[image], logits[image]) for image in range(len(boxes))]
    )


def _score(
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
    return logit_of(torch.tanh(GAIN * objectness * size * whole * alone).log())
