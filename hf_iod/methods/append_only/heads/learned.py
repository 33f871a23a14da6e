"""What linear heads and experts share: their descriptors, and the rivals that check their boxes."""

from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.detectors.pinning import Pin
from hf_iod.methods.append_only.configuration import FALSE_POSITIVE, HeadRecord, Rule
from hf_iod.methods.append_only.heads.gate import Gate
from hf_iod.methods.append_only.heads.interface import ClassMeans, Head, Proposals, Shared
from hf_iod.methods.append_only.heads.network import resized
from hf_iod.methods.append_only.heads.rivals import EverydayRivals, KnownRivals
from hf_iod.methods.append_only.pooling import pool_backbone, pool_dinov2
from hf_iod.modeling.features import Features


class LearnedHead(Head):
    handicaps: Tensor  # [class means, everyday classes], see EverydayRivals

    def __init__(self, record: HeadRecord, shared: Shared, helper: Pin | None) -> None:
        super().__init__(record.id, shared, helper)
        self.record, self.stride = record, shared.detector.backbone.strides[-2]
        self.token_stride = record.token_stride or self.stride
        self.extra_means: Any = nn.Module()
        for name, statistics in self.statistics.items():
            extra = torch.zeros(len(record.extra_means), statistics.mean.shape[1])
            self.extra_means.register_buffer(name, extra)
        if record.everyday:
            rivals = len(shared.statistics[record.everyday]["dinov2"].mean)
            self.register_buffer("handicaps", torch.zeros(len(self.mean_owners), rivals))
        self.gate = Gate(self, record.gate) if record.gate else None

    @property
    def statistics(self) -> Any:
        return self.shared.statistics[self.record.statistics]

    @property
    def mean_owners(self) -> list[int]:
        """The output that each row of `means` belongs to, or FALSE_POSITIVE."""
        return [*range(self.record.outputs), *self.record.extra_means]

    def means(self, name: str) -> Tensor:
        return torch.cat([self.statistics[name].mean, self.extra_means.get_buffer(name)]).float()

    def use(self, outputs: list[int], rule: Rule | None) -> None:
        assert rule
        self.outputs, self.rule, self.peers = outputs, rule, rule.peers
        self.descriptors = rule.descriptors | ({"dinov2": 1} if self.record.everyday else {})
        record, groups = self.record, self.shared.statistics
        self._rivals: list[Any] = [KnownRivals(record, rule, groups, self.extra_means)]
        if record.everyday:
            rows = [row for row, owner in enumerate(self.mean_owners) if owner != FALSE_POSITIVE]
            own = self.means("dinov2")[rows], self.handicaps[rows].float()
            self._rivals.append(EverydayRivals(groups[record.everyday]["dinov2"], *own))
        self._rivals += [self.gate] if self.gate else []
        if self.helper and ("dinov2" in self.descriptors or self.finds_own_boxes or rule.gated):
            self.shared.dinov2(self.helper)  # its absence should stop the loading, not a prediction

    def find(self, features: Features) -> tuple[Tensor, ...]:
        """Calibrated logits, boxes and objectness."""
        raise NotImplementedError

    def propose(self, features: Features) -> Proposals:
        proposals = Proposals(self, features, *self.find(features))
        for rivals in self._rivals:
            proposals.weigh_candidates(rivals.weights(proposals))
        return proposals

    def overrule(self, own: Proposals, peers: list[Proposals]) -> None:
        if self.gate:
            self.gate.overrule(own, [each for each in peers if not each.head.descriptors])

    def class_means(self) -> dict[str, ClassMeans]:
        in_use = set(self.outputs)
        rows = [row for row, output in enumerate(self.mean_owners) if output in in_use]
        groups = [self.shared.statistics[id_] for id_ in self.rule.scatter or self.rule.classes]
        return {
            name: ClassMeans(
                [group[name] for group in groups] if name in self.rule.descriptors else [own],
                self.means(name)[rows],
            )
            for name, own in self.statistics.items()
        }

    def fine_map(self, features: Features) -> Tensor:
        return features.maps[-3]

    def tokens(self, features: Features) -> Tensor:
        assert self.helper
        return self.shared.dinov2(self.helper).tokens(features, self.stride, self.token_stride)

    def describe(self, name: str, features: Features, boxes: Tensor) -> Tensor:
        if name == "dinov2":
            cells = [(side + self.stride - 1) // self.stride for side in features.size_wh[::-1]]
            tokens = features.once(
                ("pooled tokens", self.helper, self.token_stride),
                lambda: resized(self.tokens(features)[:, -2 * self.record.dinov2_width :], cells),
            )
            return pool_dinov2(tokens, boxes, self.stride, features.size_wh)
        maps = [self.fine_map(features)] if name == "detail" else features.maps[-3:-1]
        return pool_backbone(maps, boxes)
