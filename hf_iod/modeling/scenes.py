"""Scenes: statistics of a task's whole pictures, which tell when a new one is unlike them all."""

import torch
from torch import Tensor, nn

DIRECTIONS = 32
MIN_PICTURES = 4
FAMILIAR_SHARE = 0.96  # of held-out pictures
_FOLDS = 5


class Scene(nn.Module):
    """A Gaussian of low rank over descriptors, and the distance at which it ends."""

    mean: Tensor
    directions: Tensor  # each scaled by the share of it that the pictures' own variance explains
    limit: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("directions", torch.zeros(DIRECTIONS, width))
        self.register_buffer("limit", torch.ones(()))

    def forward(self, descriptors: Tensor) -> Tensor:
        """[B]: the Mahalanobis distance, as a multiple of the limit."""
        offsets = descriptors - self.mean.float()
        explained = (offsets @ self.directions.float().T).square().sum(1)
        return (offsets.square().sum(1) - explained).clamp(min=1e-8).sqrt() / self.limit.float()

    def fit(self, descriptors: Tensor) -> None:
        """Folds are runs of neighbours, since frames of one video lie side by side."""
        folds, distances = descriptors.tensor_split(min(_FOLDS, len(descriptors))), []
        for index, fold in enumerate(folds):
            self._fit_gaussian(torch.cat(folds[:index] + folds[index + 1 :]))
            distances.append(self(fold))
        self._fit_gaussian(descriptors)
        # Few pictures show less of the spread than there is.
        margin = 1 + 1 / len(descriptors)
        self.limit.copy_(margin * torch.cat(distances).quantile(FAMILIAR_SHARE))

    def _fit_gaussian(self, descriptors: Tensor) -> None:
        self.mean.copy_(descriptors.mean(0))
        _, values, vectors = torch.linalg.svd(descriptors - self.mean, full_matrices=False)
        variances = values.square()
        shares = variances / (variances + variances.sum() / len(self.mean) + 1e-12)
        directions = (shares.sqrt()[:, None] * vectors)[:DIRECTIONS]
        self.directions.zero_()[: len(directions)] = directions
