"""Running the tasks that format version 1 saved. Nothing here is trained.

There, a class is a linear classifier on the queries of the base or of a branch, which is a LoRA
copy of the transformer with a linear correction of its boxes. Classes have no statistics: a newer
class overrides an older one. Attribute names are those of the saved tensors.
"""

import math
from dataclasses import replace

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from hf_iod.boxes import box_iou, xyxy_to_cxcywh
from hf_iod.detectors.adapters import add_lora
from hf_iod.detectors.pinning import Pin
from hf_iod.detectors.transformer import Queries, Transformer
from hf_iod.hub.manifest import BASE_HEAD
from hf_iod.methods.append_only.configuration import Version1Record
from hf_iod.methods.append_only.dinov2 import Dinov2
from hf_iod.methods.append_only.heads.interface import BASE_BOXES, Head, Proposals, Shared
from hf_iod.methods.append_only.pooling import backbone_width, describe_queries, pool_backbone
from hf_iod.modeling.features import Features
from hf_iod.modeling.logits import logit_of

# Part of the format: these values give a saved model the outputs that it had.
_GAUSSIAN_DIRECTIONS, _CROP_SIDE, _GATED_BOXES, _FAINT_LOGIT, _NO_RADIUS = 16, 112, 32, -2.2, 5e3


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
        pooled = pool_backbone(maps[-3:], boxes).to(self.offsets.weight.dtype)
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
        self, look: Dinov2, features: Features, image: int, boxes: Tensor, logits: Tensor
    ) -> Tensor:
        best = logits.amax(1).topk(min(_GATED_BOXES, len(logits)))
        chosen = best.indices[best.values > _FAINT_LOGIT]
        radii = self.radii(look.embed_crops(features, image, boxes[chosen], _CROP_SIDE))
        gated = logit_of(logsigmoid(logits[chosen].float()) + logsigmoid(25 * (1.06 - radii)))
        faint = logits.amax(1, keepdim=True) <= _FAINT_LOGIT
        return (logits.float() - 6 * faint).index_copy(0, chosen, gated)


class Version1Head(Head):
    """Its id is its place among the heads of that format."""

    def __init__(self, record: Version1Record, shared: Shared, helper: Pin | None) -> None:
        super().__init__(record.id, shared, helper)
        self.record, self.peers = record, [BASE_HEAD, *map(str, range(int(record.id)))]
        transformer, classes = shared.detector.transformer, len(record.columns)
        pooled, look_width = (
            backbone_width(shared.detector.backbone.channels[-3:]),
            record.look_for_unknowns,
        )
        if record.rank:
            shared.branches.append(Branch(transformer, record.rank, classes))
            shared.refiners.append(Refiner(pooled))
        if helper and not look_width:
            look_width = shared.dinov2(helper).width
        width = transformer.width + 1 + pooled
        self.rows, self.gaussians = nn.Linear(width, classes), Gaussians(classes, width)
        self.gate = Gate(classes, look_width) if look_width else None
        self.strangers = nn.Linear(look_width, 1) if look_width and record.strangers else None

    @property
    def source(self) -> str:
        return f"branch {self.record.branch}" if self.record.branch else BASE_BOXES

    def propose(self, features: Features) -> Proposals:
        queries = features.once(self.source, lambda: self._queries(features))
        logits = self.rows(describe_queries(queries, features.maps).to(self.rows.weight))
        if self.gate and self.helper and not self.record.look_for_unknowns:
            look, images = self.shared.dinov2(self.helper), zip(queries.boxes, logits, strict=True)
            logits = torch.stack(
                [self.gate(look, features, i, *each) for i, each in enumerate(images)]
            )
        return Proposals(self, features, logits, queries.boxes, queries.objectness)

    def _queries(self, features: Features) -> Queries:
        if not (branch := self.record.branch):
            return features.decode(self.shared.detector.transformer)
        queries = features.decode(self.shared.branches[branch - 1])
        return replace(
            queries, boxes=self.shared.refiners[branch - 1](features.maps, queries.boxes)
        )

    def overrule(self, own: Proposals, peers: list[Proposals]) -> None:
        """The rule is one for all such heads, so each applies it anew, and the newest's stands."""
        group = [*peers, own]
        ages = [0 if each.head.id == BASE_HEAD else int(each.head.id) + 1 for each in group]
        for each in group:
            each.weights[..., each.head.outputs] = 1
        for image in range(len(own.boxes)):
            scores, boxes = [p.scores[image] for p in group], [p.corners[image] for p in group]
            for each, kept in zip(group, _newer_class_weights(scores, boxes, ages), strict=True):
                each.weights[image] *= kept

    def novelty(self, features: Features, image: int, boxes_xyxy: Tensor) -> Tensor | None:
        if not (self.gate and self.helper):
            return None
        look, boxes = self.shared.dinov2(self.helper), xyxy_to_cxcywh(boxes_xyxy)
        embeddings = look.embed_crops(features, image, boxes, _CROP_SIDE)
        radii = self.gate.radii(embeddings).masked_fill(self.gate.radius > _NO_RADIUS, torch.inf)
        far = torch.sigmoid(15 * (radii.amin(1) - 0.85))
        if self.strangers is None:
            return far
        return far.sqrt() * self.strangers(embeddings.to(self.strangers.weight))[:, 0].sigmoid()


def _newer_class_weights(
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
