"""Running the tasks that format version 1 saved. Nothing here is trained.

There, a class is a linear classifier on the queries of the base or of a branch, which is a LoRA
copy of the transformer with a linear correction of its boxes. Classes have no statistics: a newer
class overrides an older one. Attribute names are those of the saved tensors.
"""

import math
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn.functional import logsigmoid
from torchvision.ops import nms

from hf_iod.boxes import box_iou, xyxy_to_cxcywh
from hf_iod.detectors.adapters import add_lora
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import Pin
from hf_iod.detectors.transformer import Queries, Transformer
from hf_iod.hub.manifest import Task
from hf_iod.methods.append_only.heads import BASE_BOXES, Proposals
from hf_iod.methods.append_only.pooling import backbone_width, describe_queries, pool_backbone
from hf_iod.methods.append_only.second_look import SecondLook
from hf_iod.modeling.features import Features
from hf_iod.modeling.logits import logit_of

# Part of the format: these values give a saved model the outputs that it had.
_GAUSSIAN_DIRECTIONS, _CROP_SIDE, _GATED_BOXES, _FAINT_LOGIT, _NO_RADIUS = 16, 112, 32, -2.2, 5e3
_UNKNOWNS_CHECKED = 10


class Structure(BaseModel):
    branch: int  # 0 is the base
    rank: int | None = None  # set in the task that added the branch
    look_for_unknowns: int | None = None  # DINOv2's width, where the gate serves unknowns alone
    strangers: bool = False


def migrated_name(name: str) -> str:
    return f"version1.{name}" if re.match(r"(branches|refiners|heads)\.\d", name) else name


class Branch(nn.Module):
    def __init__(self, base: Transformer, rank: int, classes: int) -> None:
        super().__init__()
        self.transformer = base.fork()
        add_lora(self.transformer, "branch", rank, f"{base.projections}|{base.box_projections()}")
        self.head = nn.Linear(base.width, classes)
        self.ranker = nn.Linear(base.width, 1) if base.two_stage else None

    def forward(self, maps: list[Tensor]) -> Queries:
        ranker = self.ranker
        queries = self.transformer(maps, ranker and (lambda x, own: own + ranker(x)[..., 0]))
        logits = self.head(queries.hidden) + queries.objectness[..., None]
        queries.objectness = (logits - math.log(self.head.out_features)).logsumexp(-1)
        return queries


class Refiner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(width, 4)

    def forward(self, maps: list[Tensor], boxes: Tensor) -> Tensor:
        pooled = pool_backbone(maps, boxes).to(self.offsets.weight.dtype)
        shift, log_scale = self.offsets(pooled).clamp(-0.7, 0.7).chunk(2, -1)
        centres, sizes = boxes.chunk(2, -1)
        return torch.cat([centres + shift * sizes, sizes * log_scale.exp()], -1).clamp(0, 1)


class Gaussians(nn.Module):
    """For each class: a mean, principal directions, and the deviation off them."""

    mean: Tensor
    directions: Tensor
    residual: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(classes))
        self.register_buffer("mean", torch.zeros(classes, width))
        self.register_buffer("directions", torch.zeros(classes, _GAUSSIAN_DIRECTIONS, width))
        self.register_buffer("residual", torch.zeros(classes, width))

    def distances(self, points: Tensor) -> Tensor:
        """[N, classes]: the root mean square Mahalanobis distance."""
        offsets = points[None] - self.mean[:, None].float()
        floor = self.residual.float().square().mean(-1)[:, None] + 1e-6
        variances = self.directions.float().square().sum(-1)[:, None]
        along = (offsets @ self.directions.float().mT).square() / (variances + floor[..., None])
        squared = (offsets.square().sum(-1) - along.sum(-1)).clamp(min=0) / floor
        return (squared / points.shape[1]).sqrt().T


class Gate(nn.Module):
    radius: Tensor

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.gaussians = Gaussians(classes, width)
        self.register_buffer("radius", torch.zeros(classes))

    def radii(self, embeddings: Tensor) -> Tensor:
        """[N, classes]: under 1 for most of a class's own objects."""
        return self.gaussians.distances(embeddings) / self.radius

    def forward(
        self, look: SecondLook, features: Features, image: int, boxes: Tensor, logits: Tensor
    ) -> Tensor:
        best = logits.amax(1).topk(min(_GATED_BOXES, len(logits)))
        chosen = best.indices[best.values > _FAINT_LOGIT]
        radii = self.radii(look.embed_crops(features, image, boxes[chosen], _CROP_SIDE))
        gated = logit_of(logsigmoid(logits[chosen].float()) + logsigmoid(25 * (1.06 - radii)))
        faint = logits.amax(1, keepdim=True) <= _FAINT_LOGIT
        return (logits.float() - 6 * faint).index_copy(0, chosen, gated)


class TaskHead(nn.Module):
    def __init__(self, number: int, task: Task, width: int, look_width: int | None) -> None:
        super().__init__()
        structure, classes = Structure.model_validate(task.structure), len(task.classes)
        self.number, self.classes, self.helper = number, task.classes, task.helper
        self.branch = structure.branch
        self.gated = bool(task.helper) and not structure.look_for_unknowns
        self.rows, self.gaussians = nn.Linear(width, classes), Gaussians(classes, width)
        self.gate = Gate(classes, look_width) if look_width else None
        self.strangers = nn.Linear(look_width, 1) if look_width and structure.strangers else None

    @property
    def source(self) -> str:
        return f"branch {self.branch}" if self.branch else BASE_BOXES

    def novelty(self, embeddings: Tensor) -> Tensor:
        """[N]: how unlike all of the task's classes each crop is, from 0 to 1."""
        assert self.gate
        radii = self.gate.radii(embeddings).masked_fill(self.gate.radius > _NO_RADIUS, torch.inf)
        far = torch.sigmoid(15 * (radii.amin(1) - 0.85))
        if self.strangers is None:
            return far
        return far.sqrt() * self.strangers(embeddings.to(self.strangers.weight))[:, 0].sigmoid()


class Version1Tasks(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.branches: Any = nn.ModuleList()
        self.refiners: Any = nn.ModuleList()
        self.heads: Any = nn.ModuleList()

    def grow(
        self, number: int, task: Task, detector: Detector, look_of: Callable[[Pin], SecondLook]
    ) -> None:
        structure = Structure.model_validate(task.structure)
        pooled, look_width = backbone_width(detector.backbone.channels), structure.look_for_unknowns
        if structure.rank:
            self.branches.append(Branch(detector.transformer, structure.rank, len(task.classes)))
            self.refiners.append(Refiner(pooled))
        if task.helper and not look_width:
            look_width = look_of(task.helper).width
        width = detector.transformer.width + 1 + pooled
        self.heads.append(TaskHead(number, task, width, look_width))

    def propose(
        self,
        heads: list[TaskHead],
        features: Features,
        base_queries: Callable[[], Queries],
        look_of: Callable[[Pin], SecondLook],
    ) -> list[Proposals]:
        queries = {b: self._queries(b, features, base_queries) for b in {h.branch for h in heads}}
        described = {b: describe_queries(each, features.maps) for b, each in queries.items()}
        proposals = []
        for head in heads:
            own, logits = (
                queries[head.branch],
                head.rows(described[head.branch].to(head.rows.weight)),
            )
            if head.gated and head.gate and head.helper:
                look, images = look_of(head.helper), enumerate(zip(own.boxes, logits, strict=True))
                logits = torch.stack([head.gate(look, features, i, *each) for i, each in images])
            proposals.append(Proposals(head.source, logits, own.boxes, own.objectness))
        return proposals

    def _queries(self, branch: int, features: Features, base: Callable[[], Queries]) -> Queries:
        if not branch:
            return base()
        queries = features.decode(self.branches[branch - 1])
        return replace(queries, boxes=self.refiners[branch - 1](features.maps, queries.boxes))


def lower_known_objects(
    heads: list[TaskHead],
    look_of: Callable[[Pin], SecondLook],
    features: Features,
    image: int,
    boxes_xyxy: Tensor,
    unknown_logits: Tensor,
) -> Tensor:
    """One image's unknown logits, lowered for the best boxes whose crops are of a known class."""
    pins = {head.helper for head in heads if head.helper}
    best = nms(boxes_xyxy, unknown_logits, 0.5)[:_UNKNOWNS_CHECKED]
    best = best[unknown_logits[best] > _FAINT_LOGIT]
    if not (pins and len(best)):
        return unknown_logits
    boxes = xyxy_to_cxcywh(boxes_xyxy[best])
    crops = {pin: look_of(pin).embed_crops(features, image, boxes, _CROP_SIDE) for pin in pins}
    novelty = torch.stack([h.novelty(crops[h.helper]) for h in heads if h.helper]).amin(0)
    iou, nearest = box_iou(boxes_xyxy, boxes_xyxy[best]).max(1)
    return unknown_logits + torch.where(iou > 0.5, (2 * novelty[nearest]).clamp(0.01, 1).log(), 0)


def newer_class_weights(
    scores: list[Tensor], boxes_xyxy: list[Tensor], tasks: list[int]
) -> list[Tensor]:
    """A score is scaled down by a newer class's on the same object.

    Each list has an entry for each head, in one image. The base's task number is 0.
    """
    flat, sizes = torch.cat([each.flatten() for each in scores]), [s.numel() for s in scores]
    top, pairs = flat.topk(min(400, len(flat)))
    repeated = (b.repeat_interleave(s.shape[1], 0) for b, s in zip(boxes_xyxy, scores, strict=True))
    boxes = torch.cat(list(repeated))[pairs]
    ages = torch.cat([pairs.new_full((n,), task) for n, task in zip(sizes, tasks, strict=True)])[
        pairs
    ]
    is_base = (ages == 0)[:, None]
    newer = (box_iou(boxes, boxes) > torch.where(is_base, 0.5, 0.7)) & (ages > ages[:, None])
    kept = 1 - (newer * torch.where(is_base, top, top**2)).amax(1)
    weights = torch.ones_like(flat).index_copy(0, pairs, kept).split(sizes)
    return [each.view_as(own) for each, own in zip(weights, scores, strict=True)]
