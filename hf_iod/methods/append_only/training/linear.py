"""Fitting a linear classifier: logistic regression under a prior that held-out images choose."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor, nn

from hf_iod.methods.append_only.modeling import AppendOnlyDetector
from hf_iod.methods.append_only.training.calibration import (
    MIN_OBJECTS,
    Calibration,
    centred_on_best_f1,
    platt_scaling,
)
from hf_iod.methods.append_only.training.examples import Examples, collect
from hf_iod.methods.append_only.training.solver import solve_on_sample
from hf_iod.training.task_data import TaskData
from hf_iod.training.trainer import Trainer

DUPLICATE_WEIGHT = 0.2  # post-processing removes most second boxes, so they are mild mistakes
_PROBLEMS_AT_ONCE = 192
_TUNING_CLASSES = 24  # the prior and the calibration are shared, so a sample of classes will do


class Prior(NamedTuple):
    """Deviations of the coefficients, on features of unit deviation."""

    decoder: float
    pooled: float


PRIORS = [Prior(*pair) for pair in product((0.15, 0.5), (0.008, 0.025, 0.08, 0.3))]
DEFAULT_PRIOR = Prior(0.5, 0.08)


@dataclass
class Design:
    """A regression problem for each class. `features` are centred."""

    features: Tensor
    mean: Tensor
    examples: Examples
    classes: Tensor  # the labels
    decoder_width: int

    def targets(self, duplicate_weight: float) -> tuple[Tensor, Tensor]:
        """Each class's target for each example, and that example's weight: [classes, N]."""
        classes = self.classes[:, None]
        positive = self.examples.label == classes
        duplicate = (self.examples.near == classes) & ~positive
        weights = self.examples.weight * torch.where(duplicate, duplicate_weight, 1)
        return positive.to(self.features), weights.to(self.features)


def design_of(model: AppendOnlyDetector, data: TaskData, trainer: Trainer) -> Design:
    examples, features = collect(trainer, data, model.base_queries)
    features = features.to(trainer.run.device).float()
    mean, width = features.mean(0), model.detector.transformer.width + 1
    return Design(features.sub_(mean), mean, examples, torch.arange(len(data.classes)), width)


def fit_classifier(
    classifier: nn.Linear,
    design: Design,
    held_out: Tensor,
    usual: Calibration,
    score: Callable[[], None] | None,
) -> None:
    """`held_out` marks the examples that choose the prior and calibrate. All are fitted to.

    `score` is called before that, on a fit to the others. With too few, it takes the `usual`.
    """
    held_out = held_out.to(design.features.device)
    choice = _choose(design, held_out)
    prior, (slope, shift) = choice or (DEFAULT_PRIOR, usual)

    def fit(used: Tensor | int) -> None:
        # With nothing to calibrate on, second boxes must not be allowed to drag scores down.
        [(weight, bias)] = _solve(design, [prior], used, DUPLICATE_WEIGHT if choice else 0)
        classifier.weight.copy_(slope * weight)
        classifier.bias.copy_(slope * (bias - weight @ design.mean) + shift)

    if score and choice:
        fit(~held_out)
        score()
    fit(1)


def update_classifier(classifier: nn.Linear, outputs: list[int], design: Design) -> None:
    """Some outputs' weights are fitted again, under a prior that is centred on their old values."""
    old_weight, old_bias = classifier.weight[outputs], classifier.bias[outputs]
    offsets = old_weight @ design.features.T + (old_weight @ design.mean + old_bias)[:, None]
    [(weight, bias)] = _solve(design, [PRIORS[1]], 1, 0, offsets)
    classifier.weight[outputs] = old_weight + weight
    classifier.bias[outputs] = old_bias + bias - weight @ design.mean


def _choose(design: Design, held_out: Tensor) -> tuple[Prior, Calibration] | None:
    """The prior with the lowest calibrated log loss on the held-out examples."""
    labels, is_held_out = design.examples.label, held_out.cpu()
    on_both_sides = (
        torch.isin(design.classes, labels[side]) for side in (is_held_out, ~is_held_out)
    )
    scored = design.classes[torch.logical_and(*on_both_sides)]
    design = replace(design, classes=scored[:: math.ceil(len(scored) / _TUNING_CLASSES) or 1])
    targets, weights = (each[:, held_out] for each in design.targets(0))
    if targets.sum() < MIN_OBJECTS:
        return None
    results, features = [], design.features[held_out]
    for prior, (weight, bias) in zip(PRIORS, _solve(design, PRIORS, ~held_out), strict=True):
        logits = weight @ features.T + bias[:, None]
        results.append((*platt_scaling(logits, targets, weights), prior, logits))
    calibration, _, prior, logits = min(results, key=lambda result: result[1])
    objects = round((targets * weights).sum().item())
    return prior, centred_on_best_f1(calibration, logits, targets, weights, objects)


def _solve(
    design: Design,
    priors: Sequence[Prior],
    used: Tensor | int,
    duplicate_weight: float = DUPLICATE_WEIGHT,
    offsets: Tensor | None = None,
) -> list[tuple[Tensor, Tensor]]:
    """The weights and the biases under each prior.

    Many classes are solved in groups, each on a share of the examples, so that the time does not
    grow with their product.
    """
    blocks = design.features.tensor_split([design.decoder_width], 1)
    deviations = torch.stack(
        [(b.norm(dim=0).square().mean() / len(b)).sqrt() + 1e-8 for b in blocks]
    )
    widths = torch.tensor([block.shape[1] for block in blocks], device=deviations.device)
    spreads = (deviations.new_tensor(priors) / deviations).repeat_interleave(widths, 1)
    solved, count, classes = [], len(priors), len(design.classes)
    groups = math.ceil(count * classes / _PROBLEMS_AT_ONCE)
    for group in torch.arange(classes).tensor_split(groups):
        targets, weights = replace(design, classes=design.classes[group]).targets(duplicate_weight)
        problems = (
            targets.repeat(count, 1),
            (weights * used).repeat(count, 1),
            spreads.repeat_interleave(len(group), 0),
            None if offsets is None else offsets[group].repeat(count, 1),
        )
        results = solve_on_sample(1 / groups, design.features, *problems)
        solved.append([each.unflatten(0, (count, -1)) for each in results])
    weight, bias = (torch.cat(each, 1) for each in zip(*solved, strict=True))
    return list(zip(weight, bias, strict=True))
