"""Dual-stage objectness modelling: learning steps and consolidation steps, in turn."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from itertools import chain

import torch
from torch import Tensor, nn

from hf_iod.data.records import Sample
from hf_iod.detectors.transformer import Queries
from hf_iod.methods.real_ow import losses
from hf_iod.methods.real_ow.adapters import normalised
from hf_iod.methods.real_ow.configuration import RealOwOptions
from hf_iod.methods.real_ow.modeling import RealOwDetector
from hf_iod.methods.real_ow.objectness import moments, sums_of
from hf_iod.methods.real_ow.unknowns import Unknowns
from hf_iod.seeding import seeded
from hf_iod.training.batches import BatchLoader, Group, Target
from hf_iod.training.cycle import Cycle
from hf_iod.training.loop import Objective, Step, frozen
from hf_iod.training.losses import (
    Losses,
    box_losses,
    class_loss,
    match,
    set_loss,
    sum_losses,
)


class RealOwObjective(Objective):
    def __init__(self, model: RealOwDetector, loader: BatchLoader, options: RealOwOptions) -> None:
        super().__init__()
        self.model, self.loader, self.options = model, loader, options
        self.cycle = Cycle(options.learning_steps, options.consolidation_steps)
        distils = len(model.passes.specific) > 1 and options.distillation_weight > 0
        # In a list, so that it is neither checkpointed nor synchronised.
        self._teacher = [self._previous_adapters()] if distils else []
        self.unknowns = Unknowns(model, loader.store.run, options.objectness)

    def _previous_adapters(self) -> nn.Module:
        passes = self.model.passes
        holder = self.model.detector.backbone if passes.general_in_backbone else passes.transformer
        moving = set(passes.general.ups())
        shared = {id(t): t for t in chain(holder.parameters(), holder.buffers()) if t not in moving}
        return copy.deepcopy(holder, shared)

    def forward(self, part: Sequence[Sample], step: Step) -> Losses:
        passes, groups = self.model.passes, self.loader.groups(part, step)
        if self.cycle.detects_at(step.index):
            with ExitStack() as stack:
                if self.options.dropout:  # seeded by the step, so that a resumed run repeats it
                    seed = step.seed + step.batch.index(part[0])
                    stack.enter_context(seeded(seed, self.model.device))
                    stack.enter_context(passes.transformer.with_dropout())
                return self._learning(groups, step)
        # With no detection loss to balance them, Eq. 1 to 3 would only pull these back to zero.
        with frozen(passes.general.ups()):
            return self._consolidation(groups, step)

    def expect(self, part: Sequence[Sample], step: Step) -> None:
        self.loader.expect(part, step)

    def _learning(self, groups: list[Group], step: Step) -> Losses:
        """Eq. 7, with the adapters' losses."""
        by_object, by_image = [], []
        for group in groups:
            maps = self.loader.maps(group)
            queries = self.model.passes.decode(maps)
            by_object += self._detection(queries, group.targets)
            by_image.append(self._distillation(group, maps, queries))
        terms = sum_losses(by_object, self.loader.object_count(step))
        terms |= sum_losses(by_image, len(step.batch))
        return terms | {name: step.share * value for name, value in self._adapter_losses().items()}

    def _consolidation(self, groups: list[Group], step: Step) -> Losses:
        """Eq. 8."""
        options, margins, sums = self.options, [], []
        for group in groups:
            queries = self.model.passes.decode(self.loader.maps(group))
            logits = self._logits(queries)
            matches = match(logits, queries.boxes, group.targets)
            self.unknowns.observe(queries.hidden, matches)
            energies = losses.energy(logits)
            margins.append(losses.energy_margin(energies, matches.mask(logits), options.margin))
            sums.append(sums_of(queries.hidden.flatten(0, 1)))
        return {
            "margin": options.margin_weight * torch.stack(margins).sum() / len(step.batch),
            "kl": options.kl_weight * self._kl(torch.stack(sums).sum(0)),
        }

    def _logits(self, queries: Queries) -> Tensor:
        """Of this task's classes alone: objects of the old ones are in its images, unlabelled."""
        return self.model.head.tasks[-1](queries.hidden)

    def _detection(self, queries: Queries, targets: list[Target]) -> list[Losses]:
        logits = self._logits(queries)
        matches = match(logits, queries.boxes, targets)
        self.unknowns.observe(queries.hidden, matches)
        terms = [{"focal": class_loss(logits, matches)}, box_losses(queries.boxes, matches)]
        terms.append(self.unknowns.losses(queries.hidden, matches))
        for layer in queries.earlier_layers if self.options.auxiliary_losses else ():
            terms.append(set_loss(self._logits(layer), layer.boxes, targets, prefix="auxiliary "))
        if (head := self.model.passes.proposal_head) and queries.token_boxes is not None:
            first = head.tasks[-1](queries.tokens)
            terms.append(set_loss(first, queries.token_boxes, targets, prefix="proposal "))
        return terms

    def _distillation(self, group: Group, maps: list[Tensor], queries: Queries) -> Losses:
        if not self._teacher:
            return {}
        in_backbone = self.model.passes.general_in_backbone
        with torch.no_grad():
            before = self._teacher[0](group.pixel_values if in_backbone else maps)
        if in_backbone:
            pair = [each[-1].flatten(2).mT for each in (maps, before)]
        else:
            pair = [each.encoder_features() for each in (queries, before)]
        return {"distillation": self.options.distillation_weight * losses.distillation(*pair)}

    def _adapter_losses(self) -> Losses:
        passes, options = self.model.passes, self.options
        norms = passes.general.up_norms(), passes.general.down_norms()
        overlap = losses.layer_orthogonality(normalised(passes.gates[-1]), passes.strengths()[:-1])
        return {
            "sparsity": options.sparsity_weight * losses.gated_sparsity(*norms, options.gamma),
            "orthogonality": options.orthogonality_weight * overlap,
        }

    def _kl(self, mine: Tensor) -> Tensor:
        """The value is for the queries of all processes; the gradient is for this one's."""
        run, prior = self.loader.store.run, self.model.all_queries
        processes = run.world_size
        sums = run.all_reduce(mine) + processes * (mine - mine.detach())
        value = losses.gaussian_kl(*moments(sums), prior.mean, prior.variance)
        return value / (processes * run.options.gradient_accumulation_steps)

    def end_step(self) -> None:
        self.unknowns.end_step()
