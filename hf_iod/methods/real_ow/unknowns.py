"""Teaching the unknown logit: a query with no object takes its objectness as a soft target."""

import torch
from torch import Tensor
from torchvision.ops import sigmoid_focal_loss

from hf_iod.methods.real_ow.configuration import RealOwOptions
from hf_iod.methods.real_ow.modeling import RealOwDetector
from hf_iod.methods.real_ow.objectness import sums_of
from hf_iod.training.heads import HeadObjective
from hf_iod.training.losses import ALPHA, Losses, Matches
from hf_iod.training.run import Run

OBJECTNESS_WEIGHT, UNKNOWN_WEIGHT = 8e-4, 0.1  # PROB's


class Unknowns:
    """The two losses, and the upkeep of the Gaussian, which moves once a step on all processes."""

    def __init__(self, model: RealOwDetector, run: Run, with_objectness: bool) -> None:
        self.model, self.run, self.with_objectness = model, run, with_objectness
        self._sums = torch.zeros(3, model.head.width, device=model.device)

    def observe(self, hidden: Tensor, matches: Matches) -> None:
        self._sums += sums_of(matches.of(hidden).detach())

    def losses(self, hidden: Tensor, matches: Matches) -> Losses:
        model, terms = self.model, {}
        logits = model.unknown_row(hidden)[..., 0].float()
        targets = torch.zeros_like(logits)
        if self.with_objectness:
            distances = model.known.distance(matches.of(hidden))
            terms["objectness"] = OBJECTNESS_WEIGHT * distances.sum()
            objectness = model.known.log_score(hidden.detach()).exp()
            targets = objectness * ~matches.mask(hidden)
        loss = sigmoid_focal_loss(logits, targets, ALPHA, reduction="sum")
        return terms | {"unknown": UNKNOWN_WEIGHT * loss}

    def end_step(self) -> None:
        self.model.known.update(self.run.all_reduce(self._sums))
        self._sums.zero_()


class WarmUp(HeadObjective):
    """The learning phase for the new classes' head and the unknown head alone, on fixed queries."""

    def __init__(self, model: RealOwDetector, run: Run, options: RealOwOptions) -> None:
        super().__init__(model.head.tasks[-1])
        # Held as modules, these are trained and checkpointed with the head.
        self.moving = torch.nn.ModuleList([model.unknown_row, model.known])
        self.unknowns = Unknowns(model, run, options.objectness)

    def losses(self, hidden: Tensor, logits: Tensor, matches: Matches) -> Losses:
        self.unknowns.observe(hidden, matches)
        return super().losses(hidden, logits, matches) | self.unknowns.losses(hidden, matches)

    def end_step(self) -> None:
        self.unknowns.end_step()
