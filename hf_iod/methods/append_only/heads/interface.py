"""What every kind of head offers, and all that the model and its arbitration know of one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import Pin
from hf_iod.methods.append_only.configuration import Rule
from hf_iod.methods.append_only.dinov2 import Dinov2
from hf_iod.methods.append_only.heads.network import rows_of
from hf_iod.methods.append_only.statistics import ClassStatistics
from hf_iod.modeling.features import Features
from hf_iod.modeling.nms import exports_fixed_shapes

BASE_BOXES = "base"
MIN_SCORE = 0.01  # most boxes score less, and describing them takes time


@dataclass(frozen=True)
class Shared:
    """The parts of the model that heads read, and none of them owns."""

    detector: Detector
    dinov2: Callable[[Pin], Dinov2]
    statistics: Any  # by id, and then by descriptor
    branches: Any  # of format version 1, like the next
    refiners: Any


class ClassMeans(NamedTuple):
    """Of one descriptor, for the classes that a head is used for."""

    scatter: list[ClassStatistics]  # as the head knew it when it was learned
    means: Tensor


@dataclass
class Proposals:
    """One head's boxes in a batch. A score is the sigmoid of a logit times its weight."""

    head: "Head"
    features: Features
    logits: Tensor  # [B, Q, outputs]
    boxes: Tensor  # [B, Q, 4], normalized cxcywh
    objectness: Tensor  # [B, Q], logits
    weights: Tensor = field(init=False)  # as `logits`; 0 for the outputs that are not in use
    candidates: Tensor = field(init=False)  # [B, N, 1]: indices of the best boxes
    is_candidate: Tensor = field(init=False)  # [B, N, 1]: whether one has MIN_SCORE

    def __post_init__(self) -> None:
        self.weights = torch.zeros_like(self.logits, dtype=torch.float32)
        if self.head.outputs:
            self.weights[..., self.head.outputs] = 1
        scores = self.logits.float().amax(2).sigmoid()  # the same whichever outputs are in use
        count: Any = scores.shape[1]
        if not exports_fixed_shapes():
            count = (scores > MIN_SCORE).sum(1).max().clamp(min=1).item()
        best = scores.topk(count, 1)
        self.candidates, self.is_candidate = (
            best.indices[..., None],
            best.values[..., None] > MIN_SCORE,
        )
        self._descriptors: dict[str, Tensor] = {}

    def described(self, name: str) -> Tensor:
        """[B, N, width]: a descriptor of the candidates."""
        if name not in self._descriptors:
            self._descriptors[name] = self.head.describe_queries(name, self)
        return self._descriptors[name]

    def of_candidates(self, values: Tensor) -> Tensor:
        return rows_of(values, self.candidates)

    def weigh_candidates(self, factors: Tensor) -> None:
        """By `factors`, [B, N, 1 or outputs]."""
        own = self.of_candidates(self.weights)
        index = self.candidates.expand_as(own)
        self.weights = self.weights.scatter(
            1, index, own * torch.where(self.is_candidate, factors, 1)
        )

    @property
    def scores(self) -> Tensor:
        return self.logits.float().sigmoid() * self.weights

    @property
    def corners(self) -> Tensor:
        return cxcywh_to_xyxy(self.boxes.float()).clamp(0, 1)


class Head(nn.Module):
    """It finds its classes alone. Nothing that is learned after it changes its proposals."""

    finds_own_boxes: ClassVar[bool] = False  # and so has an objectness that knows its domain

    def __init__(self, id_: str, shared: Shared, helper: Pin | None = None) -> None:
        super().__init__()
        self.id, self.shared, self.helper = id_, shared, helper
        self.outputs: list[int] = []  # those in use
        self.peers: Sequence[str] = ()  # heads that it settles with by `overrule` alone
        self.descriptors: Mapping[str, float] = {}  # that it can give cheaply, with their weights

    def use(self, outputs: list[int], rule: Rule | None) -> None:
        self.outputs = outputs

    @property
    def source(self) -> str:
        """Heads with the same source have the same boxes on the same features."""
        return BASE_BOXES

    def propose(self, features: Features) -> Proposals:
        raise NotImplementedError

    def overrule(self, own: Proposals, peers: list[Proposals]) -> None:
        """For a head that was saved with a rule of its own between it and its peers."""

    def class_means(self) -> dict[str, ClassMeans]:
        return {}

    def describe(self, name: str, features: Features, boxes: Tensor) -> Tensor:
        """[B, N, width]: one of `descriptors`, for normalized cxcywh boxes [B, N, 4]."""
        raise NotImplementedError

    def describe_queries(self, name: str, proposals: Proposals) -> Tensor:
        return self.describe(name, proposals.features, proposals.of_candidates(proposals.boxes))

    def novelty(self, features: Features, image: int, boxes_xyxy: Tensor) -> Tensor | None:
        """[N], from 0 to 1, if it has a way of its own to tell its objects from unknown ones."""
        return None
