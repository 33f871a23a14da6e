"""Calibrating scores on held-out training images."""

from dataclasses import replace
from typing import NamedTuple

import torch
from scipy.special import expit, logit
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from hf_iod.detections import Detections

MIN_IMAGES = 10  # held back, for an expert or a head with everyday rivals
MIN_OBJECTS = 5  # with fewer held-out objects, scores are left as they are


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0

    def of(self, found: Detections) -> Detections:
        return replace(found, scores=expit(self.slope * logit(found.scores) + self.shift))


def platt_scaling(logits: Tensor, hits: Tensor, weights: Tensor) -> tuple[Calibration, float]:
    """By Newton's method, under a prior at the identity. Also returns the log loss."""
    logits, hits, weights = (each.flatten().cpu().double() for each in (logits, hits, weights))
    inputs = torch.stack([logits, torch.ones_like(logits)], 1)
    identity, precision = inputs.new_tensor([1, 0]), inputs.new_tensor([10, 1])

    def loss_at(point: Tensor) -> Tensor:
        fit = binary_cross_entropy_with_logits(inputs @ point, hits, weights, reduction="sum")
        return fit + (precision * (point - identity) ** 2).sum() / 2

    point = identity
    for _ in range(10):
        p = (inputs @ point).sigmoid()
        gradient = inputs.T @ (weights * (p - hits)) + precision * (point - identity)
        hessian = (inputs.T * weights * p * (1 - p)) @ inputs + precision.diag()
        step = torch.linalg.solve(hessian, gradient)
        point = min((point - length * step for length in (1, 0.25, 0.05, 0)), key=loss_at)
    return Calibration(max(point[0].item(), 0.1), point[1].item()), loss_at(point).item()


def centred_on_best_f1(
    calibration: Calibration, logits: Tensor, hits: Tensor, weights: Tensor, objects: int
) -> Calibration:
    """Shifted so that a score of 0.5 is the threshold with the best F1.

    For calibrated probabilities that threshold is half the best F1 (Lipton et al., 2014), which is
    far steadier than the threshold that happens to be best on a few images.
    """
    order = logits.flatten().argsort(descending=True)
    found, shown = ((each.flatten()[order]).cumsum(0) for each in (hits * weights, weights))
    best_f1 = (2 * found / (shown + objects)).max().clamp(0.2, 1)
    return calibration._replace(shift=calibration.shift - (best_f1 / 2).logit().item())
