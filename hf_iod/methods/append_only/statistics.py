"""Class statistics, and the linear discriminant that decides which task an object belongs to.

A head was not trained against other tasks' classes, so it fires on them. Each task stores its
classes' means and their within-class scatter. These add up, in any order of tasks, to one linear
discriminant analysis (LDA) over all classes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

DIRECTIONS = 64  # of the scatter, which is stored at this rank
TEMPERATURE = 10.0  # in thousands of dimensions, LDA's probabilities are overconfident


class ClassStatistics(nn.Module):
    """Of one descriptor, for one group of classes."""

    mean: Tensor  # [classes, width]
    directions: Tensor  # [DIRECTIONS, width]; directions.T @ directions is near the scatter
    trace: Tensor  # of the whole scatter
    count: Tensor  # the examples' total weight

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(classes, width))
        self.register_buffer("directions", torch.zeros(DIRECTIONS, width))
        self.register_buffer("trace", torch.zeros(()))
        self.register_buffer("count", torch.zeros(()))


class SharedCovariance:
    """Low rank plus a multiple of the identity, inverted by the Woodbury identity."""

    def __init__(self, groups: Sequence[ClassStatistics]) -> None:
        count = sum(group.count.item() for group in groups)
        factors = torch.cat([group.directions.cpu().float() for group in groups]) / count**0.5
        self._factors = factors[factors.any(1)]
        variance, width = sum(group.trace.item() for group in groups) / count, factors.shape[1]
        # What the directions leave over, and as much again as the whole variance for shrinkage.
        self._ridge = max(2 * variance - factors.square().sum().item(), 1e-4) / width
        gram = (self._factors @ self._factors.T).double()
        self._cholesky = torch.linalg.cholesky(gram + self._ridge * torch.eye(len(gram)))

    def discriminant(self, means: Tensor) -> Tensor:
        """[classes, width + 1]: the weights and then the bias of each class's logit."""
        means = means.cpu().float()
        along = torch.cholesky_solve((self._factors @ means.T).double(), self._cholesky).float()
        weights = (means - along.T @ self._factors) / self._ridge
        return torch.cat([weights, -(weights * means).sum(1, keepdim=True) / 2], 1) / TEMPERATURE


def discriminant_logits(descriptors: Tensor, discriminant: Tensor) -> Tensor:
    discriminant = discriminant.to(descriptors.device)
    return descriptors @ discriminant[:, :-1].T + discriminant[:, -1]
