"""The append-only model: heads on frozen features, one or more for each task.

Detection is features, propose, arbitrate, assemble. Earlier classes' logits and boxes stay
bit-identical because a head never changes after its task, and shares no product with another.
"""

from collections.abc import Collection
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid, normalize
from transformers import PreTrainedConfig

from hf_iod.detectors.pinning import Pin
from hf_iod.hub.history import History
from hf_iod.hub.manifest import BASE, BASE_HEAD, Column, Framing, SceneRecord, Task
from hf_iod.methods.append_only.arbitration import Arbiter
from hf_iod.methods.append_only.configuration import Rule, StatisticsRecord, TaskStructure
from hf_iod.methods.append_only.dinov2 import Dinov2
from hf_iod.methods.append_only.heads.base import BaseHead
from hf_iod.methods.append_only.heads.expert import ExpertHead
from hf_iod.methods.append_only.heads.interface import BASE_BOXES, Head, Proposals, Shared
from hf_iod.methods.append_only.heads.linear import LinearHead
from hf_iod.methods.append_only.heads.version1 import Version1Head
from hf_iod.methods.append_only.statistics import ClassStatistics
from hf_iod.methods.append_only.unknowns import unknown_logits
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.logits import ABSENT, unknown_logit
from hf_iod.modeling.outputs import IncrementalOutput
from hf_iod.modeling.pictures import Pictures

KINDS: dict[str, Any] = {"linear": LinearHead, "expert": ExpertHead, "version1": Version1Head}


class ActiveHead(NamedTuple):
    head: Head
    classes: list[int]  # the model's, for each of the head's outputs in use
    framing: Framing


class AppendOnlyConfig(PreTrainedConfig):
    model_type = "hf_iod_append_only"


class AppendOnlyDetector(IncrementalDetector):
    config_class = AppendOnlyConfig

    def build(self, **settings: Any) -> None:
        self.heads: Any = nn.ModuleDict()
        self.statistics: Any = nn.ModuleDict()
        self.dinov2_models: Any = nn.ModuleDict()
        self.branches, self.refiners = nn.ModuleList(), nn.ModuleList()
        self.shared = Shared(
            self.detector, self.dinov2, self.statistics, self.branches, self.refiners
        )
        self.active: list[ActiveHead] = []

    def grow(self, number: int, task: Task) -> None:
        structure = TaskStructure.model_validate(task.structure)
        for statistics in structure.statistics:
            self.add_statistics(statistics)
        for head in structure.heads:
            self.add_head(head, task.helper)

    def add_statistics(self, record: StatisticsRecord) -> Any:
        parts = {name: ClassStatistics(record.classes, n) for name, n in record.widths.items()}
        self.statistics[record.id] = nn.ModuleDict(parts).to(self.device)
        return self.statistics[record.id]

    def add_head(self, record: Any, helper: Pin | None) -> Any:
        self.heads[record.id] = KINDS[record.kind](record, self.shared, helper).to(self.device)
        return self.heads[record.id]

    def dinov2(self, pinned: Pin) -> Dinov2:
        if pinned.sha256 not in self.dinov2_models:
            with torch.inference_mode(False):
                network = Dinov2(pinned, self.history.manifest.input_format, **self.hub_options)
                self.dinov2_models[pinned.sha256] = network.to(self.device, self.dtype)
        return self.dinov2_models[pinned.sha256]

    def scene_record(self, task: Task) -> SceneRecord:
        record, structure = super().scene_record(task), TaskStructure.model_validate(task.structure)
        head = next(self.heads[r.id] for r in structure.heads if task.classes[0] in r.columns)
        if "dinov2" in head.descriptors:
            record.token_stride, record.helper = head.token_stride, head.helper
        return record

    def describe_pictures(self, features: Features, record: SceneRecord) -> Tensor:
        if not (record.helper and record.token_stride):
            return super().describe_pictures(features, record)
        dinov2, stride = self.dinov2(record.helper), self.detector.backbone.strides[-2]
        tokens = dinov2.tokens(features, stride, record.token_stride)
        return normalize(tokens[:, -dinov2.width :].float().mean((2, 3)))

    def adapted_paths(self) -> list[nn.Module]:
        return list(self.branches)

    def adopt(self, history: History) -> None:
        """Heads are in the order of their tasks, so new queries come after earlier ones.

        One that no class uses any more is dropped.
        """
        super().adopt(history)
        manifest, rules = history.manifest, dict[str, Rule]()
        base = BaseHead(BASE_HEAD, self.shared), BASE, self.detector.labels
        known: list[tuple[Head, int, dict[str, int]]] = [base] * bool(manifest.base_classes)
        for number, task in ((n, manifest.tasks[n - 1]) for n in self.state.tasks):
            structure = TaskStructure.model_validate(task.structure)
            known += [base] * (bool(task.base_classes) and base not in known)
            known += [
                (self.heads[r.id], number, r.columns) for r in structure.heads if r.id in self.heads
            ]
            rules |= structure.rules
        index = {c: i for i, columns in enumerate(self.state.columns.values()) for c in columns}
        self.active = []
        for head, number, outputs in known:
            used = {c: o for name, o in outputs.items() if (c := Column(number, name)) in index}
            if used:
                head.use(list(used.values()), rules.get(head.id))
                framing = manifest.framing_of(next(iter(used)))
                self.active.append(ActiveHead(head, [index[c] for c in used], framing))
        for name in self.heads.keys() - {each.head.id for each in self.active}:
            del self.heads[name]
        self.arbiter = Arbiter([each.head for each in self.active])

    def detect(
        self, pictures: Pictures, unknown: bool = False, only: Collection[Framing] | None = None
    ) -> IncrementalOutput:
        """With `unknown`, the base runs even if no class uses it, and its queries come last."""
        active = [each for each in self.active if only is None or each.framing in only]
        proposals = [each.head.propose(pictures.features(each.framing)) for each in active]
        self.arbiter.arbitrate(proposals)
        classes = [each.classes for each in active]
        if unknown and not any(each.head.source == BASE_BOXES for each in active):
            proposals.append(BaseHead(BASE_HEAD, self.shared).propose(proposals[0].features))
            classes.append([])
        return self._assemble(proposals, classes, unknown)

    def _assemble(
        self, proposals: list[Proposals], classes: list[list[int]], unknown: bool
    ) -> IncrementalOutput:
        """A table of all queries and all classes. Heads that have the same boxes share rows."""
        groups: dict[object, list[tuple[Proposals, list[int]]]] = {}
        for each, own in zip(proposals, classes, strict=True):
            groups.setdefault((each.head.source, each.features), []).append((each, own))
        blocks = (_block(group, len(self.state.columns)) for group in groups.values())
        logits, weights = (torch.cat(each, 1) for each in zip(*blocks, strict=True))
        sources = [group[0][0] for group in groups.values()]
        boxes = torch.cat([each.boxes.float() for each in sources], 1)
        if unknown:
            known = (logits.sigmoid() * weights).amax(2)
            unknowns = unknown_logits(sources, proposals, known, self.arbiter)
        else:
            unknowns = unknown_logit(torch.cat([s.objectness.float() for s in sources], 1), logits)
        is_base = [columns[-1].task == BASE for columns in self.state.columns.values()]
        is_base_class = torch.tensor(is_base, device=logits.device).expand(len(logits), -1)
        return IncrementalOutput(logits, boxes, unknowns, weights, is_base_class)


def _block(group: list[tuple[Proposals, list[int]]], classes: int) -> tuple[Tensor, Tensor]:
    """The logits and the score weights of all classes, on one source's queries."""
    first = group[0][0]
    logits = first.weights.new_full((*first.boxes.shape[:2], classes), ABSENT)
    weights = torch.zeros_like(logits)
    for each, own in (pair for pair in group if pair[1]):
        new = each.logits[..., each.head.outputs].float(), each.weights[..., each.head.outputs]
        old = logits[..., own], weights[..., own]
        # A class that is the base's and also the user's may have two scores on one query.
        best = old[0].maximum(new[0])
        scaled = (w * (logsigmoid(x) - logsigmoid(best)).exp() for x, w in (old, new))
        logits[..., own], weights[..., own] = best, torch.maximum(*scaled)
    return logits, weights
