"""DETR's set loss: match queries to objects one to one, then score classes and boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchvision.ops import generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.training.batches import Target

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0
ALPHA = 0.25
Losses = dict[str, Tensor]


@dataclass(frozen=True)
class Matches:
    """For every object of a batch: its image, its query, its class and its box."""

    images: Tensor
    queries: Tensor
    labels: Tensor
    boxes: Tensor

    def of(self, values: Tensor) -> Tensor:
        return values[self.images, self.queries]

    def mask(self, like: Tensor) -> Tensor:
        """[B, Q]: whether each query has an object."""
        matched = like.new_zeros(like.shape[:2], dtype=torch.bool)
        matched[self.images, self.queries] = True
        return matched


def box_cost(boxes: Tensor, target: Tensor) -> Tensor:
    giou = generalized_box_iou(cxcywh_to_xyxy(boxes), cxcywh_to_xyxy(target))
    return L1_WEIGHT * torch.cdist(boxes, target, p=1) - GIOU_WEIGHT * giou


def hungarian(cost: Tensor) -> tuple[Tensor, Tensor]:
    """A diverged model must reach the check of its loss, so nothing here may fail on NaN."""
    rows, columns = linear_sum_assignment(cost.nan_to_num(1e6, 1e6, -1e6).cpu())
    return torch.from_numpy(rows), torch.from_numpy(columns)


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, targets: Sequence[Target]) -> Matches:
    """Hungarian matching, with one transfer to the CPU for the whole batch."""
    labels = torch.cat([target.labels for target in targets])
    target_boxes = torch.cat([target.boxes for target in targets])
    counts = [len(target.labels) for target in targets]
    own_logits = torch.cat(
        [x[:, t.labels] for x, t in zip(logits, targets, strict=True)], 1
    ).float()
    p = own_logits.sigmoid()  # [Q, objects of all images]
    focal = (1 - ALPHA) * p**2 * logsigmoid(-own_logits) - ALPHA * (1 - p) ** 2 * logsigmoid(
        own_logits
    )
    box_costs = [box_cost(b.float(), t.boxes) for b, t in zip(boxes, targets, strict=True)]
    cost = (CLASS_WEIGHT * focal + torch.cat(box_costs, 1)).cpu()
    found, offset = [], 0
    for image, part in enumerate(cost.split(counts, 1)):
        queries, objects = hungarian(part)
        found.append(torch.stack([torch.full_like(queries, image), queries, objects + offset]))
        offset += part.shape[1]
    images, queries, objects = torch.cat(found, 1).to(logits.device)
    return Matches(images, queries, labels[objects], target_boxes[objects])


def class_loss(logits: Tensor, matches: Matches) -> Tensor:
    target = torch.zeros_like(logits, dtype=torch.float32)
    target[matches.images, matches.queries, matches.labels] = 1
    return CLASS_WEIGHT * sigmoid_focal_loss(logits.float(), target, ALPHA, reduction="sum")


def box_losses(boxes: Tensor, matches: Matches) -> Losses:
    found = matches.of(boxes).float()
    giou = generalized_box_iou_loss(
        cxcywh_to_xyxy(found), cxcywh_to_xyxy(matches.boxes), reduction="sum"
    )
    return {"l1": L1_WEIGHT * (found - matches.boxes).abs().sum(), "giou": GIOU_WEIGHT * giou}


def set_loss(
    logits: Tensor,
    boxes: Tensor,
    targets: Sequence[Target],
    with_boxes: bool = True,
    prefix: str = "",
) -> Losses:
    """Sums over the batch; the caller divides by the number of objects."""
    matches = match(logits, boxes, targets)
    losses = {"focal": class_loss(logits, matches)} | (
        box_losses(boxes, matches) if with_boxes else {}
    )
    return {prefix + name: value for name, value in losses.items()}


def sum_losses(parts: Iterable[Losses], divisor: float = 1) -> Losses:
    total: Losses = {}
    for losses in parts:
        for name, value in losses.items():
            total[name] = total.get(name, 0) + value / max(divisor, 1)
    return total
