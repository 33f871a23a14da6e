"""Objectness: how near a query is to the Gaussian of known objects (Eq. 5 and 6)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

MOMENTUM = 0.1
TEMPERATURE = 1.3  # PROB's, over the width: exp(-d) itself underflows at 256 dimensions


class RunningGaussian(nn.Module):
    """A diagonal Gaussian that follows its features from step to step, and from task to task."""

    mean: Tensor
    variance: Tensor
    seen: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("variance", torch.ones(width))
        self.register_buffer("seen", torch.zeros(()))

    def update(self, sums: Tensor) -> None:
        """Mix in the features that `sums_of` summarises."""
        count = sums[0]
        mean, variance = moments(sums)
        # The prior counts as one feature, so that a first step with one object leaves a variance.
        share = (count / (self.seen + count + 1)).clamp(min=MOMENTUM) * (count > 0)
        shift = mean - self.mean
        self.variance += share * (variance + (1 - share) * shift**2 - self.variance)
        self.variance.clamp_(min=1e-6)
        self.mean += share * shift
        self.seen += count[0]

    def calibration(self, beta: float) -> Tensor:
        """1 + beta ln(1 + det), through the log-determinant: the determinant itself overflows."""
        return 1 + beta * softplus(self.variance.float().log().sum())

    def distance(self, features: Tensor, beta: float) -> Tensor:
        """CG-NLL. With beta = 0 it is the squared Mahalanobis distance."""
        squared = ((features.float() - self.mean.float()) ** 2 / self.variance.float()).sum(-1)
        return squared / self.calibration(beta)

    def log_objectness(self, features: Tensor, beta: float) -> Tensor:
        return -TEMPERATURE * self.distance(features, beta) / len(self.mean)


def sums_of(features: Tensor) -> Tensor:
    """[N, D] to [3, D]: the count, sum and sum of squares, which add up over processes."""
    features = features.float()
    return torch.stack([torch.ones_like(features), features, features**2]).sum(1)


def moments(sums: Tensor) -> tuple[Tensor, Tensor]:
    mean, square = sums[1:] / sums[0].clamp(min=1)
    return mean, (square - mean**2).clamp(min=1e-6)
