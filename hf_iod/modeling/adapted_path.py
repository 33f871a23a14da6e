"""A transformer with one LoRA set, and a class head on its proposals if it has any; and the
model that is one such path with one class head."""

from dataclasses import replace

from torch import Tensor, nn

from hf_iod.detectors.adapters import add_lora
from hf_iod.detectors.transformer import Queries, Transformer
from hf_iod.hub.manifest import Task
from hf_iod.modeling.base import IncrementalDetector
from hf_iod.modeling.features import Features
from hf_iod.modeling.heads import GrowingHead
from hf_iod.modeling.logits import unknown_logit
from hf_iod.modeling.outputs import IncrementalOutput


class AdaptedPath(nn.Module):
    """With `frozen_boxes`, a second pass of the unadapted transformer places every box."""

    def __init__(self, base: Transformer, rank: int | None, frozen_boxes: bool) -> None:
        super().__init__()
        self.transformer, self.frozen_boxes = base.fork(), frozen_boxes
        self.guide = base if frozen_boxes and rank else None
        if rank:
            boxes = "" if frozen_boxes else f"|{base.box_projections()}"
            add_lora(self.transformer, "default", rank, base.projections + boxes)
        self.proposal_head = GrowingHead(base.width) if base.two_stage else None

    def forward(self, maps: list[Tensor]) -> Queries:
        head = self.proposal_head
        return self.transformer(
            maps, head and (lambda tokens, _: head(tokens).amax(-1)), self.guide
        )

    @property
    def independent_guide(self) -> Transformer | None:
        """With one stage, the two passes share nothing, so each can be cached by itself."""
        return None if self.proposal_head else self.guide

    def read(self, features: Features) -> Queries:
        if (guide := self.independent_guide) is None:
            return features.decode(self)
        return replace(features.decode(self.transformer), boxes=features.decode(guide).boxes)

    def grow(self, classes: int) -> None:
        if self.proposal_head:
            self.proposal_head.grow(classes, self.transformer.proposal_weight())


class AdaptedPathDetector(IncrementalDetector):
    """A subclass's `build` makes `path` and `head`."""

    path: AdaptedPath
    head: GrowingHead

    def grow(self, number: int, task: Task) -> None:
        self.head.grow(len(task.classes))
        self.path.grow(len(task.classes))

    def adapted_paths(self) -> list[nn.Module]:
        return [self.path]

    def read(self, features: Features) -> IncrementalOutput:
        queries = self.path.read(features)
        logits = self.head(queries.hidden)
        return self.output_of(logits, queries.boxes, unknown_logit(queries.objectness, logits))
