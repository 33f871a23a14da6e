"""The append-only model: heads on frozen features, one or more for each task.

Earlier classes' logits and boxes stay bit-identical because a head never changes after its task,
and shares no matrix product with another. Arbitration between tasks only sets `score_weights`.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from hf_iod.boxes import cxcywh_to_xyxy, xyxy_to_cxcywh
from hf_iod.detectors.pinning import Pin
from hf_iod.detectors.transformer import Queries
from hf_iod.hub.history import History
from hf_iod.hub.manifest import BASE, Task
from hf_iod.methods.append_only import gate, unknowns, version1
from hf_iod.methods.append_only.active import ActiveHead, active_heads, class_tables
from hf_iod.methods.append_only.arbitration import Arbiter
from hf_iod.methods.append_only.configuration import HeadRecord, StatisticsRecord, TaskStructure
from hf_iod.methods.append_only.heads import BASE_BOXES, Head, Proposals
from hf_iod.methods.append_only.pooling import (
    describe_queries,
    pool_backbone,
    pool_dinov2,
)
from hf_iod.methods.append_only.second_look import SecondLook, TokenGrid
from hf_iod.methods.append_only.statistics import ClassStatistics
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.logits import unknown_logit
from hf_iod.modeling.outputs import IncrementalOutput

ENOUGH_CLASSES = 5  # with fewer, a linear head has seen too few other objects, and is gated


class AppendOnlyConfig(PreTrainedConfig):
    model_type = "hf_iod_append_only"


class AppendOnlyDetector(IncrementalDetector):
    config_class = AppendOnlyConfig

    def build(self, **settings: Any) -> None:
        self.heads: Any = nn.ModuleDict()
        self.statistics: Any = nn.ModuleDict()
        self.second_looks: Any = nn.ModuleDict()
        self.version1 = version1.Version1Tasks()
        self.active: list[ActiveHead] = []
        self.arbiter: Arbiter | None = None

    def grow(self, number: int, task: Task) -> None:
        if task.format_version == 1:
            self.version1.grow(number, task, self.detector, self.second_look)
            return
        structure = TaskStructure.model_validate(task.structure)
        for statistics in structure.statistics:
            self.add_statistics(statistics)
        for head in structure.heads:
            self.add_head(head, task.helper)

    def add_statistics(self, record: StatisticsRecord) -> Any:
        parts = {name: ClassStatistics(record.classes, n) for name, n in record.widths.items()}
        self.statistics[record.id] = nn.ModuleDict(parts).to(self.device)
        return self.statistics[record.id]

    def add_head(self, record: HeadRecord, helper: Pin | None) -> Head:
        widths = {name: s.mean.shape[1] for name, s in self.statistics[record.statistics].items()}
        self.heads[record.id] = Head(record, helper, self.detector, widths).to(self.device)
        return self.heads[record.id]

    def saved_state(self) -> dict[str, Tensor]:
        return {version1.migrated_name(name): t for name, t in self.history.tensors().items()}

    def adopt(self, history: History) -> None:
        """Also drops the heads that no class uses any more."""
        super().adopt(history)
        self.active = active_heads(
            history.manifest, self.heads, self.version1, self.detector.labels
        )
        used = [
            (entry.head, entry.outputs) for entry in self.active if isinstance(entry.head, Head)
        ]
        for name in self.heads.keys() - {head.record.id for head, _ in used}:
            del self.heads[name]
        self.arbiter = Arbiter(used, self.statistics) if used else None
        for head, _ in used:  # a missing DINOv2 should stop the loading, not a later prediction
            if head.helper and (head.expert or self._is_gated(head)):
                self.second_look(head.helper)

    def second_look(self, pinned: Pin) -> SecondLook:
        if pinned.sha256 not in self.second_looks:
            with torch.inference_mode(False):
                look = SecondLook(pinned, self.history.manifest.input_format, **self.hub_options)
                self.second_looks[pinned.sha256] = look.to(self.device, self.dtype)
        return self.second_looks[pinned.sha256]

    def expert_inputs(self, features: Features, grid: TokenGrid | None) -> list[Tensor]:
        return features.maps[-3:] + ([self._tokens(features, grid)] if grid else [])

    def describe(
        self, name: str, features: Features, grid: TokenGrid | None, boxes: Tensor
    ) -> Tensor:
        """The descriptor "backbone" or "dinov2" of normalized cxcywh boxes, [B, Q, 4]."""
        if name == "backbone" or grid is None:
            return pool_backbone(features.maps, boxes)
        stride = self.detector.backbone.strides[-2]
        return pool_dinov2(self._tokens(features, grid), boxes, stride, features.size_wh)

    def _tokens(self, features: Features, grid: TokenGrid) -> Tensor:
        stride = self.detector.backbone.strides[-2]
        return self.second_look(grid.pin).feature_map(features, stride, grid.stride)

    def adapted_paths(self) -> list[nn.Module]:
        return list(self.version1.branches)

    def detect(
        self, features: Features, unknown: bool = False, floor: float = 0.0
    ) -> IncrementalOutput:
        """With `unknown`, the base runs even if no class uses it, and its queries come last."""
        floor = floor if floor and self._can_skip(features) else 0
        base = cache(partial(self.base_queries, features))
        described = cache(lambda: describe_queries(base(), features.maps))
        proposals = self._propose(features, base, described, floor)
        weights = [
            self._arbitration_weights(entry, each, features, described)
            for entry, each in zip(self.active, proposals, strict=True)
        ]
        self._override_older_classes(proposals, weights)
        for image in range(len(weights[0])):
            self._apply_gates(features, image, proposals, [each[image] for each in weights])
        sources = {each.source: each for each in proposals}
        if unknown:
            sources.setdefault(BASE_BOXES, _proposals_of(base(), base().base_logits))
        logits, table = class_tables(
            self.active, proposals, weights, list(sources.values()), len(self.state.columns)
        )
        boxes = torch.cat([each.boxes.float() for each in sources.values()], 1)
        objectness = torch.cat([each.objectness.float() for each in sources.values()], 1)
        unknown_logits = unknown_logit(objectness, logits)
        if unknown:
            marks = (
                torch.full(s.boxes.shape[1:2], name == BASE_BOXES) for name, s in sources.items()
            )
            of_base, known = (
                torch.cat(list(marks)).to(boxes.device),
                (logits.sigmoid() * table).amax(2),
            )
            for image, corners in enumerate(cxcywh_to_xyxy(boxes).clamp(0, 1)):
                queries = unknowns.ImageQueries(
                    corners, objectness[image].sigmoid(), of_base, known[image]
                )
                unknown_logits[image] = self._unknown_logits(features, image, queries)
        is_base = [columns[-1].task == BASE for columns in self.state.columns.values()]
        is_base_class = torch.tensor(is_base, device=logits.device).expand(len(logits), -1)
        return IncrementalOutput(logits, boxes, unknown_logits, table, is_base_class)

    def _can_skip(self, features: Features) -> bool:
        """A gate reads low scores too, and the images of a batch need as many queries each."""
        heads, maps = [entry.head for entry in self.active], features.maps[0]
        is_gated = any(not isinstance(head, Head) or self._is_gated(head) for head in heads)
        return maps.is_cpu and len(maps) == 1 and not is_gated

    def _propose(
        self,
        features: Features,
        base: Callable[[], Queries],
        described: Callable[[], Tensor],
        floor: float,
    ) -> list[Proposals]:
        """One for each of `active`."""
        old = [entry.head for entry in self.active if isinstance(entry.head, version1.TaskHead)]
        of_old = iter(self.version1.propose(old, features, base, self.second_look))
        proposals = []
        for head in (entry.head for entry in self.active):
            if head is None:
                proposals.append(_proposals_of(base(), base().base_logits))
            elif isinstance(head, version1.TaskHead):
                proposals.append(next(of_old))
            elif head.classifier:
                logits = head.classifier(described().to(head.classifier.weight))
                proposals.append(_proposals_of(base(), logits))
            elif head.expert:
                inputs = self.expert_inputs(features, head.grid)
                found = head.expert(inputs, features.size_wh, floor)
                proposals.append(Proposals(head.source, *found))
        return proposals

    def _arbitration_weights(
        self,
        entry: ActiveHead,
        proposals: Proposals,
        features: Features,
        described: Callable[[], Tensor],
    ) -> Tensor:
        """[B, Q, outputs]; 0 for the outputs that are not in entry."""
        head, weights = entry.head, torch.zeros_like(proposals.logits, dtype=torch.float32)
        weights[..., entry.outputs] = 1
        if not (isinstance(head, Head) and self.arbiter):
            return weights

        def describe(queries: Tensor, name: str) -> Tensor:
            if name == "dinov2" or head.expert:
                return self.describe(name, features, head.grid, _rows(proposals.boxes, queries))
            width = self.detector.transformer.width + 1
            decoder, backbone = _rows(described(), queries).tensor_split([width], -1)
            return decoder if name == "decoder" else backbone

        return weights * self.arbiter.weights(head, proposals.logits, describe)

    def _override_older_classes(self, proposals: list[Proposals], weights: list[Tensor]) -> None:
        """Format version 1's rule, among its own classes and the base's."""
        if not any(isinstance(entry.head, version1.TaskHead) for entry in self.active):
            return
        old = [i for i, entry in enumerate(self.active) if not isinstance(entry.head, Head)]
        for image in range(len(weights[0])):
            scores = [_scores(proposals[i], image, weights[i][image]) for i in old]
            boxes = [_corners(proposals[i], image) for i in old]
            tasks = [self.active[i].task for i in old]
            for i, kept in zip(
                old, version1.newer_class_weights(scores, boxes, tasks), strict=True
            ):
                weights[i][image] *= kept

    def _is_gated(self, head: Head) -> bool:
        has_base_classes = any(not isinstance(entry.head, Head) for entry in self.active)
        few_classes = head.expert is None and len(self.state.columns) < ENOUGH_CLASSES
        return bool(head.record.prototypes) and (has_base_classes or few_classes)

    def _apply_gates(
        self, features: Features, image: int, proposals: list[Proposals], weights: list[Tensor]
    ) -> None:
        """Lowers one image's `weights` in place."""
        entries = list(zip(self.active, proposals, weights, strict=True))
        base = [
            gate.BaseQueries(_corners(each, image), _scores(each, image, own).amax(1), own)
            for entry, each, own in entries
            if not isinstance(entry.head, Head)
        ]
        for entry, each, own in entries:
            if isinstance(head := entry.head, Head):
                verify = self._verifier(head, features, image) if self._is_gated(head) else None
                gate.apply(verify, _corners(each, image), each.logits[image], own, base)

    def _verifier(self, head: Head, features: Features, image: int) -> gate.Verifier:
        assert head.helper
        look, statistics = self.second_look(head.helper), self.statistics[head.record.statistics]

        def of_crops(boxes_xyxy: Tensor) -> Tensor:
            embeddings = look.embed_crops(features, image, xyxy_to_cxcywh(boxes_xyxy))
            return gate.crop_similarity(head, embeddings)

        def of_pooled_tokens(boxes_xyxy: Tensor) -> Tensor:
            descriptors = self._pooled_tokens(features, head.grid, image, boxes_xyxy)
            return gate.pooled_similarity(head, statistics["dinov2"].mean, descriptors)

        return gate.Verifier(of_crops, of_pooled_tokens if head.expert else None, features.size_wh)

    def _pooled_tokens(
        self, features: Features, grid: TokenGrid | None, image: int, boxes_xyxy: Tensor
    ) -> Tensor:
        boxes = xyxy_to_cxcywh(boxes_xyxy).expand(len(features.maps[0]), -1, -1)
        return self.describe("dinov2", features, grid, boxes)[image]

    def _unknown_logits(
        self, features: Features, image: int, queries: unknowns.ImageQueries
    ) -> Tensor:
        logits = unknowns.unknown_logits(queries, partial(self._proximity, features, image))
        old = [entry.head for entry in self.active if isinstance(entry.head, version1.TaskHead)]
        return version1.lower_known_objects(
            old, self.second_look, features, image, queries.boxes, logits
        )

    def _proximity(
        self, features: Features, image: int, boxes_xyxy: Tensor
    ) -> unknowns.Proximity | None:
        if not (self.arbiter and self.arbiter.dinov2):
            return None
        descriptors = self._pooled_tokens(features, self.arbiter.dinov2, image, boxes_xyxy)
        return unknowns.proximity_of(descriptors, self.arbiter.means["dinov2"].to(descriptors))


def _proposals_of(queries: Queries, logits: Tensor) -> Proposals:
    return Proposals(BASE_BOXES, logits, queries.boxes, queries.objectness)


def _rows(queries: Tensor, index: Tensor) -> Tensor:
    """`take_along_dim`, which PyTorch 2.11 cannot export for a count that depends on the data."""
    return queries.gather(1, index.expand(-1, -1, queries.shape[2]))


def _corners(proposals: Proposals, image: int) -> Tensor:
    return cxcywh_to_xyxy(proposals.boxes[image].float()).clamp(0, 1)


def _scores(proposals: Proposals, image: int, weights: Tensor) -> Tensor:
    return proposals.logits[image].float().sigmoid() * weights
