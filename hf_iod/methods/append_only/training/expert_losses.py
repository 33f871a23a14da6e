"""An expert's losses on a batch of views of one size. Boxes are xyxy, in their pixels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, one_hot
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import generalized_box_iou_loss

from hf_iod.boxes import box_iou, box_size, xyxy_to_cxcywh
from hf_iod.methods.append_only.heads.network import Expert, Pyramid, rows_of
from hf_iod.training.losses import Losses

POINTS_PER_OBJECT = 8
UNLABELLED_SHARE = 0.02  # of the background, which may be objects and is spared by objectness
LOSS_WEIGHTS = {"class": 1, "objectness": 0.5, "giou": 3}
LOSS_WEIGHTS |= {"roi class": 0.3, "roi objectness": 0.15, "roi giou": 1.5}
PROPOSED_ROIS, JITTERED_ROIS = 40, 24
_NOWHERE = -1e4  # the corners of a box that only fills a row


class Objects(NamedTuple):
    """Of one view; or of a batch, with one more axis."""

    boxes: Tensor  # [N, 4]
    labels: Tensor  # [N] outputs of the expert
    ignored: Tensor  # [M, 4] crowds, where nothing is a mistake
    certainty: Tensor  # [N], of each label


def expert_losses(
    expert: Expert, pyramid: Pyramid, views: Sequence[Objects], seeds: Sequence[int]
) -> Losses:
    """Each view's are divided by the root of its positive points, so a crowd swamps no batch."""
    boxes, labels, ignored, certainty = zip(*views, strict=True)
    batch = (
        _padded(boxes, _NOWHERE),
        _padded(labels, 0),
        _padded(ignored, _NOWHERE),
        _padded(certainty, 0),
    )
    objects = Objects(*(each.to(pyramid.boxes.device) for each in batch))
    jittered = torch.stack(list(map(_jittered, boxes, seeds))).to(pyramid.boxes.device)
    losses, positives = _dense_losses(pyramid, objects, expert.stride // 2)
    losses |= _roi_losses(expert, pyramid, objects, jittered)
    scale = (positives + 3) ** -0.5
    return {name: LOSS_WEIGHTS[name] * (loss * scale).sum() for name, loss in losses.items()}


def _padded(rows: Sequence[Tensor], value: float) -> Tensor:
    """Stacked, with one entry at least."""
    longer = [torch.cat([row, row.new_full((1, *row.shape[1:]), value)]) for row in rows]
    return pad_sequence(longer, batch_first=True, padding_value=value)


def _jittered(boxes: Tensor, seed: int) -> Tensor:
    """[JITTERED_ROIS, 4]: inexact copies of one view's objects."""
    if not len(boxes):
        return torch.full((JITTERED_ROIS, 4), _NOWHERE)
    generator = torch.Generator().manual_seed(seed)
    copies = boxes[torch.randint(len(boxes), (JITTERED_ROIS,), generator=generator)]
    noise = 0.12 * torch.randn(copies.shape, generator=generator)
    return copies + noise * box_size(copies).repeat(1, 2)


def _dense_losses(pyramid: Pyramid, objects: Objects, stride: int) -> tuple[Losses, Tensor]:
    logits, objectness = pyramid.logits.tensor_split([-1], -1)
    inside = _inside(pyramid.points, objects.boxes, stride)
    owner, quality = _assign(logits.detach(), pyramid.boxes.detach(), inside, objects)
    quality = quality * objects.certainty.gather(1, owner)
    labels = objects.labels.gather(1, owner)[..., None]
    targets = torch.zeros_like(logits).scatter_(2, labels, quality[..., None])
    positive = quality > 0
    counted = positive | ~_inside(pyramid.points, objects.ignored, stride).any(1)
    background = objectness[..., 0].detach().masked_fill(inside.any(1), -torch.inf)
    spared = background.topk(int(UNLABELLED_SHARE * background.shape[1])).indices
    truth = rows_of(objects.boxes, owner[..., None])
    losses = {
        "class": _bce(logits, targets, counted),
        "objectness": _bce(objectness, quality[..., None], counted.scatter(1, spared, False)),
        "giou": _giou(pyramid.boxes, truth, quality),
    }
    return losses, quality.sum(1)


def _inside(points: Tensor, boxes: Tensor, stride: int) -> Tensor:
    """[B, boxes, points]. A box narrower than a cell is widened, so that it holds a point."""
    x, y, width, height = xyxy_to_cxcywh(boxes)[..., None].unbind(2)
    across = (points[..., None, :, 0] - x).abs() <= width.clamp(min=stride) / 2
    return across & ((points[..., None, :, 1] - y).abs() <= height.clamp(min=stride) / 2)


def _assign(
    logits: Tensor, boxes: Tensor, inside: Tensor, objects: Objects
) -> tuple[Tensor, Tensor]:
    """Task-aligned assignment (TOOD): each point's object, and its soft target or else 0."""
    iou = box_iou(objects.boxes, boxes).clamp_(min=1e-3).mul_(inside)
    scores = rows_of(logits.sigmoid().sqrt().mT, objects.labels[..., None])
    alignment, best = (scores * iou.square().square()).topk(min(POINTS_PER_OBJECT, iou.shape[2]))
    overlap = iou.gather(2, best)
    # A point that several objects chose goes to the nearest.
    owner = torch.zeros_like(iou).scatter_(2, best, overlap).max(1).indices
    number = torch.arange(iou.shape[1], device=iou.device)[:, None]
    is_own = owner.gather(1, best.flatten(1)).view_as(best) == number
    alignment, overlap = alignment * is_own, overlap * is_own
    quality = alignment / alignment.amax(2, True).clamp(min=1e-30) * overlap.amax(2, True)
    return owner, torch.zeros_like(boxes[..., 0]).scatter_add_(
        1, best.flatten(1), quality.flatten(1)
    )


def _roi_losses(expert: Expert, pyramid: Pyramid, objects: Objects, jittered: Tensor) -> Losses:
    scores = pyramid.logits[..., :-1].detach().amax(2)
    best = scores.topk(min(PROPOSED_ROIS, scores.shape[1])).indices
    rois = torch.cat([rows_of(pyramid.boxes.detach(), best[..., None]), jittered], 1)
    logits, boxes = expert.second_stage(pyramid, rois)
    iou, owner = box_iou(rois, objects.boxes).max(2)
    reached = box_iou(boxes.detach(), objects.boxes).gather(2, owner[..., None])
    certainty, near = objects.certainty.gather(1, owner), iou > 0.35
    quality = ((reached - 0.3) / 0.55).clamp(0, 1) * certainty[..., None]
    is_ignored = _inside(xyxy_to_cxcywh(rois)[..., :2], objects.ignored, 0).any(1)
    targets = one_hot(objects.labels.gather(1, owner), logits.shape[2] - 1) * quality
    return {
        "roi class": _bce(logits[..., :-1], targets, near | ~is_ignored),
        # Objectness learns only near labels: elsewhere there may be objects of other classes.
        "roi objectness": _bce(logits[..., -1:], quality, iou > 0.1),
        "roi giou": _giou(boxes, rows_of(objects.boxes, owner[..., None]), near * certainty),
    }


def _bce(logits: Tensor, targets: Tensor, counted: Tensor) -> Tensor:
    """[B], for logits [B, N, outputs]."""
    losses = binary_cross_entropy_with_logits(logits, targets, reduction="none")
    return (losses.sum(2) * counted).sum(1)


def _giou(boxes: Tensor, truth: Tensor, weights: Tensor) -> Tensor:
    """[B], for boxes [B, N, 4] of which few have a weight."""
    kept = weights > 0
    losses = generalized_box_iou_loss(boxes[kept], truth[kept]) * weights[kept]
    return torch.zeros_like(weights).masked_scatter(kept, losses).sum(1)
