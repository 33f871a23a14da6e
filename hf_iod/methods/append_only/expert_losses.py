"""An expert's losses on one window of an image. Boxes are xyxy, in its pixels."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torchvision.ops import generalized_box_iou_loss

from hf_iod.boxes import box_iou, box_size, xyxy_to_cxcywh
from hf_iod.methods.append_only.expert import Expert, Pyramid
from hf_iod.training.losses import Losses

POINTS_PER_OBJECT = 8
UNLABELLED_SHARE = 0.02  # of the background, which may be objects and is spared by objectness
LOSS_WEIGHTS = {"class": 1, "objectness": 0.5, "giou": 3}
LOSS_WEIGHTS |= {"roi class": 0.3, "roi objectness": 0.15, "roi giou": 1.5}
MAX_ROIS = 128  # of each kind: proposals, and jittered objects


@dataclass(frozen=True)
class Objects:
    boxes: Tensor  # [N, 4]
    labels: Tensor  # [N] outputs of the expert
    ignored: Tensor  # [M, 4] crowds, where nothing is a mistake


def expert_losses(
    expert: Expert, pyramid: Pyramid, image: int, objects: Objects, generator: torch.Generator
) -> Losses:
    """Divided by the root of the number of positive points, so a crowd does not swamp a batch."""
    losses, positives = _dense_losses(pyramid, image, objects, expert.strides[0])
    losses |= _roi_losses(expert, pyramid, image, objects, generator)
    return {
        name: LOSS_WEIGHTS[name] * loss / (positives + 3) ** 0.5 for name, loss in losses.items()
    }


def _dense_losses(
    pyramid: Pyramid, image: int, objects: Objects, stride: int
) -> tuple[Losses, Tensor]:
    logits, objectness = pyramid.logits[image, :, :-1], pyramid.logits[image, :, -1]
    boxes, inside = pyramid.boxes[image], _inside(pyramid.points, objects.boxes, stride)
    owner, quality = _assign(logits.detach(), boxes.detach(), inside, objects)
    positive, targets = quality > 0, torch.zeros_like(logits)
    targets[positive, objects.labels[owner[positive]]] = quality[positive]
    counted = (positive | ~_inside(pyramid.points, objects.ignored, stride).any(0)).float()
    background = objectness.detach().masked_fill(inside.any(0), -torch.inf)
    spared = background.topk(int(UNLABELLED_SHARE * len(background))).indices
    giou = generalized_box_iou_loss(boxes[positive], objects.boxes[owner[positive]])
    losses = {
        "class": _bce(logits, targets, counted[:, None]),
        "objectness": _bce(objectness, quality, counted.index_fill(0, spared, 0)),
        "giou": (giou * quality[positive]).sum(),
    }
    return losses, quality.sum()


def _inside(points: Tensor, boxes: Tensor, stride: int) -> Tensor:
    """[boxes, points]. A box narrower than a cell is widened, so that it holds a point."""
    centres, sizes = xyxy_to_cxcywh(boxes)[:, None].chunk(2, -1)
    return ((points - centres).abs() <= sizes.clamp(min=stride) / 2).all(-1)


def _assign(
    logits: Tensor, boxes: Tensor, inside: Tensor, objects: Objects
) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (TOOD): each point's object, and its soft target or else 0."""
    if not len(objects.boxes):
        return torch.zeros_like(boxes[:, 0], dtype=torch.long), torch.zeros_like(boxes[:, 0])
    iou = box_iou(objects.boxes, boxes).clamp(min=1e-3) * inside
    alignment = logits[:, objects.labels].T.sigmoid() ** 0.5 * iou**4
    best = alignment.topk(min(POINTS_PER_OBJECT, len(boxes)), 1).indices
    chosen = torch.zeros_like(inside).scatter_(1, best, True) & inside
    owner = (iou * chosen).argmax(0)  # a point that several objects chose goes to the nearest
    chosen &= one_hot(owner, len(objects.boxes)).T.bool()
    alignment *= chosen
    relative = alignment / alignment.amax(1, True).clamp(min=1e-30)
    return owner, (relative * (iou * chosen).amax(1, True)).amax(0)


def _roi_losses(
    expert: Expert, pyramid: Pyramid, image: int, objects: Objects, generator: torch.Generator
) -> Losses:
    count, scores = len(objects.boxes), pyramid.logits[image, :, :-1].detach().amax(1)
    best = scores.topk(min(24 + 6 * count, MAX_ROIS, len(scores))).indices
    copies = objects.boxes.repeat(max(16 // max(count, 1), 4), 1)[:MAX_ROIS]
    noise = 0.12 * torch.randn(copies.shape, generator=generator).to(copies)
    rois = torch.cat(
        [pyramid.boxes[image, best].detach(), copies + noise * box_size(copies).repeat(1, 2)]
    )
    logits, boxes = expert.second_stage(pyramid, image, rois)
    # A box of no area stands in for the objects of a window that has none.
    truth = objects.boxes if count else rois.new_zeros(1, 4)
    iou, owner = box_iou(rois, truth).max(1)
    reached = box_iou(boxes.detach(), truth).gather(1, owner[:, None])
    quality = ((reached - 0.3) / 0.55).clamp(0, 1)
    labels = objects.labels[owner] if count else owner
    near = iou > 0.35
    counted = near | ~_inside(xyxy_to_cxcywh(rois)[:, :2], objects.ignored, 0).any(0)
    targets = one_hot(labels, logits.shape[1] - 1) * quality
    return {
        "roi class": _bce(logits[:, :-1], targets, counted[:, None].float()),
        # Objectness learns only near labels: elsewhere there may be objects of other classes.
        "roi objectness": _bce(logits[:, -1], quality[:, 0], (iou > 0.1).float()),
        "roi giou": generalized_box_iou_loss(boxes[near], truth[owner[near]]).sum(),
    }


def _bce(logits: Tensor, targets: Tensor, weights: Tensor) -> Tensor:
    return binary_cross_entropy_with_logits(logits, targets, weights, reduction="sum")
