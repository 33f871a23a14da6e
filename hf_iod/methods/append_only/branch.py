"""A branch: an adapted copy of the transformer, which finds objects that the base misses."""

import math
from collections.abc import Sequence

from torch import Tensor, nn

from hf_iod.data.records import Sample
from hf_iod.detectors.adapters import add_lora, learned_state, lora_parameters
from hf_iod.detectors.transformer import Queries, Transformer
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import Terms, add_up, set_loss
from hf_iod.training.batches import Feeder, Group
from hf_iod.training.loop import Objective, Step


class Branch(nn.Module):
    """Its heads start at zero and add to the base's objectness, so training starts from the base.

    The class head only guides training and ranks queries; classes are scored by solved rows.
    """

    def __init__(self, base: Transformer, rank: int, class_count: int) -> None:
        super().__init__()
        self.transformer = base.fork()
        add_lora(self.transformer, "branch", rank, f"{base.projections}|{base.box_projections()}")
        self.head = _zero_linear(base.width, class_count)
        self.ranker = _zero_linear(base.width, 1) if base.two_stage else None

    def start_from(self, other: "Branch") -> None:
        mine, theirs = learned_state(self.transformer), learned_state(other.transformer)
        if all(theirs[name].shape == tensor.shape for name, tensor in mine.items()):
            self.transformer.load_state_dict(theirs, strict=False)

    def class_logits(self, hidden: Tensor, objectness: Tensor) -> Tensor:
        return self.head(hidden) + objectness[..., None] - math.log(self.head.out_features)

    def adapted(self, maps: list[Tensor]) -> Queries:
        ranker = self.ranker
        return self.transformer(maps, ranker and (lambda tokens, own: own + ranker(tokens)[..., 0]))

    def forward(self, maps: list[Tensor]) -> Queries:
        queries = self.adapted(maps)
        queries.objectness = self.class_logits(queries.hidden, queries.objectness).logsumexp(-1)
        return queries


class BranchObjective(Objective):
    def __init__(self, branch: Branch, feeder: Feeder) -> None:
        super().__init__()
        self.branch, self.feeder = branch, feeder

    def forward(self, part: Sequence[Sample], step: Step) -> Terms:
        losses = map(self._losses, self.feeder.groups(part, step))
        return add_up(losses, self.feeder.object_count(step.batch))

    def _losses(self, group: Group) -> Terms:
        queries = self.branch.adapted(self.feeder.maps(group))
        logits = self.branch.class_logits(queries.hidden, queries.objectness)
        parts = [set_loss(logits, queries.boxes, group.targets)]
        for layer in queries.earlier_layers:
            logits = self.branch.class_logits(layer.hidden, layer.objectness)
            parts.append(set_loss(logits, layer.boxes, group.targets, prefix="auxiliary "))
        if queries.token_ranking is not None and queries.token_boxes is not None:
            anything = [target.classless() for target in group.targets]
            ranking = queries.token_ranking[..., None]
            parts.append(set_loss(ranking, queries.token_boxes, anything, prefix="proposal "))
        return add_up(parts)


def train_branch(branch: Branch, lesson: Lesson, samples: Sequence[Sample]) -> None:
    options = lesson.options
    levels = branch.transformer.maps_needed()
    feeder = Feeder(lesson.store, lesson.columns(), levels, options.augment)
    heads = [p for head in (branch.head, branch.ranker) if head for p in head.parameters()]
    groups = [(lora_parameters(branch), options.lr), (heads, options.head_lr)]
    objective = BranchObjective(branch, feeder)
    lesson.train_on_images("branch", objective, groups, lesson.with_objects(samples))


def _zero_linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs).requires_grad_(False)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer
