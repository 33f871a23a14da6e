"""Objectness: how near a query is to the Gaussian of known objects (Eq. 5 and 6)."""

import torch
from torch import Tensor, nn
from torch.nn.functional import softplus

MOMENTUM = 0.1
TEMPERATURE = 1.3  # PROB's, over the width: exp(-d) itself underflows at 256 dimensions


class RunningGaussian(nn.Module):
    """A diagonal Gaussian of features. Before it has seen any, it is the standard one."""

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

    def fit(self, sums: Tensor) -> None:
        """Forget all else, and describe the features that `sums_of` summarises."""
        self.mean, self.variance = moments(sums)
        self.seen.copy_(sums[0, 0])


class Objectness(RunningGaussian):
    """The Gaussian of known objects. With beta = 0, CG-NLL is the squared Mahalanobis distance."""

    def __init__(self, width: int, beta: float, per_dimension: bool = True) -> None:
        super().__init__(width)
        self.beta, self.per_dimension = beta, per_dimension

    def calibration(self) -> Tensor:
        """1 + beta ln(1 + det). The determinant per dimension is the variances' geometric mean."""
        logs = self.variance.float().log()
        return 1 + self.beta * softplus(logs.mean() if self.per_dimension else logs.sum())

    def distance(self, features: Tensor) -> Tensor:
        squared = ((features.float() - self.mean.float()) ** 2 / self.variance.float()).sum(-1)
        return squared / self.calibration()

    def log_score(self, features: Tensor) -> Tensor:
        return -TEMPERATURE * self.distance(features) / len(self.mean)


def sums_of(features: Tensor) -> Tensor:
    """[N, D] to [3, D]: the count, sum and sum of squares, which add up over processes."""
    features = features.float()
    return torch.stack([torch.ones_like(features), features, features**2]).sum(1)


def moments(sums: Tensor) -> tuple[Tensor, Tensor]:
    mean, square = sums[1:] / sums[0].clamp(min=1)
    return mean, (square - mean**2).clamp(min=1e-6)
