"""DETR's set loss: match queries to objects one to one, then score classes and boxes."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor
from torch.nn.functional import logsigmoid
from torchvision.ops import generalized_box_iou, generalized_box_iou_loss, sigmoid_focal_loss

from hf_iod.training.batches import Target

CLASS_WEIGHT, L1_WEIGHT, GIOU_WEIGHT = 2.0, 5.0, 2.0
ALPHA = 0.25
Terms = dict[str, Tensor]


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


def to_corners(boxes: Tensor) -> Tensor:
    centres, sizes = boxes[..., :2], boxes[..., 2:]
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def box_cost(boxes: Tensor, wanted: Tensor) -> Tensor:
    giou = generalized_box_iou(to_corners(boxes), to_corners(wanted))
    return L1_WEIGHT * torch.cdist(boxes, wanted, p=1) - GIOU_WEIGHT * giou


def assign(cost: Tensor) -> tuple[Tensor, Tensor]:
    """A diverged model must reach the check of its loss, so nothing here may fail on NaN."""
    rows, columns = linear_sum_assignment(cost.nan_to_num(1e6, 1e6, -1e6).cpu())
    return torch.from_numpy(rows), torch.from_numpy(columns)


@torch.no_grad()
def match(logits: Tensor, boxes: Tensor, targets: Sequence[Target]) -> Matches:
    """Hungarian matching, with one transfer to the processor for the whole batch."""
    labels = torch.cat([target.labels for target in targets])
    wanted = torch.cat([target.boxes for target in targets])
    counts = [len(target.labels) for target in targets]
    own_logits = torch.cat(
        [x[:, t.labels] for x, t in zip(logits, targets, strict=True)], 1
    ).float()
    p = own_logits.sigmoid()  # [Q, objects of all images]
    focal = (1 - ALPHA) * p**2 * logsigmoid(-own_logits) - ALPHA * (1 - p) ** 2 * logsigmoid(
        own_logits
    )
    placed = [box_cost(b.float(), t.boxes) for b, t in zip(boxes, targets, strict=True)]
    cost = (CLASS_WEIGHT * focal + torch.cat(placed, 1)).cpu()
    found, offset = [], 0
    for image, part in enumerate(cost.split(counts, 1)):
        queries, objects = assign(part)
        found.append(torch.stack([torch.full_like(queries, image), queries, objects + offset]))
        offset += part.shape[1]
    images, queries, objects = torch.cat(found, 1).to(logits.device)
    return Matches(images, queries, labels[objects], wanted[objects])


def class_loss(logits: Tensor, matches: Matches) -> Tensor:
    wanted = torch.zeros_like(logits, dtype=torch.float32)
    wanted[matches.images, matches.queries, matches.labels] = 1
    return CLASS_WEIGHT * sigmoid_focal_loss(logits.float(), wanted, ALPHA, reduction="sum")


def box_losses(boxes: Tensor, matches: Matches) -> Terms:
    found = matches.of(boxes).float()
    giou = generalized_box_iou_loss(to_corners(found), to_corners(matches.boxes), reduction="sum")
    return {"l1": L1_WEIGHT * (found - matches.boxes).abs().sum(), "giou": GIOU_WEIGHT * giou}


def set_loss(
    logits: Tensor,
    boxes: Tensor,
    targets: Sequence[Target],
    with_boxes: bool = True,
    prefix: str = "",
) -> Terms:
    """Sums over the batch; the caller divides by the number of objects."""
    matches = match(logits, boxes, targets)
    terms = {"focal": class_loss(logits, matches)} | (
        box_losses(boxes, matches) if with_boxes else {}
    )
    return {prefix + name: value for name, value in terms.items()}


def add_up(parts: Iterable[Terms], divisor: float = 1) -> Terms:
    total: Terms = {}
    for terms in parts:
        for name, value in terms.items():
            total[name] = total.get(name, 0) + value / max(divisor, 1)
    return total
