"""What is remembered of a class: a mean, a few principal directions, and the variance left over."""

import torch
from torch import Tensor, nn

DIRECTIONS = 16
_MAX_EXAMPLES = 1000


class LowRankGaussians(nn.Module):
    """One for each class of a task."""

    count: Tensor
    mean: Tensor
    directions: Tensor  # each as long as the deviation along it
    residual: Tensor  # the deviation of each feature off those directions

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(classes))
        self.register_buffer("mean", torch.zeros(classes, width))
        self.register_buffer("directions", torch.zeros(classes, DIRECTIONS, width))
        self.register_buffer("residual", torch.zeros(classes, width))

    def fit(self, index: int, examples: Tensor, count: float) -> None:
        examples = examples[:: max(-(-len(examples) // _MAX_EXAMPLES), 1)].double()
        if not len(examples):
            return
        centred = (examples - examples.mean(0)) / max(len(examples) - 1, 1) ** 0.5
        # Three examples span two directions exactly, and would leave no variance off them.
        kept = min(DIRECTIONS, len(examples) // 3)
        basis = torch.linalg.eigh(centred @ centred.T).eigenvectors.flip(1)[:, :kept]
        directions = basis.T @ centred
        # An eigenvector's sign is arbitrary; fixing it makes the result repeatable.
        directions *= directions.take_along_dim(directions.abs().argmax(1, keepdim=True), 1).sign()
        self.count[index], self.mean[index] = count, examples.mean(0)
        self.directions[index, :kept] = directions
        self.residual[index] = (
            (centred.square().sum(0) - directions.square().sum(0)).clamp(min=0).sqrt()
        )

    def sample(self, pairs: int, generator: torch.Generator) -> Tensor:
        """[classes, pairs, 2, width]. Mirrored pairs keep a row from memorising the noise."""
        classes, width = self.mean.shape
        along = torch.randn(classes, pairs, DIRECTIONS, generator=generator).to(self.mean)
        off = torch.randn(classes, pairs, width, generator=generator).to(self.mean)
        offsets = along @ self.directions + off * self.residual[:, None]
        return self.mean[:, None, None] + torch.stack([offsets, -offsets], 2)

    def distances(self, points: Tensor) -> Tensor:
        """[N, classes]: the root mean square Mahalanobis distance, about 1 for a class's own."""
        offsets = points.float()[None] - self.mean[:, None].float()
        floor = self.residual.float().square().mean(-1)[:, None] + 1e-6
        variances = self.directions.float().square().sum(-1)[:, None]
        along = (offsets @ self.directions.float().mT).square() / (variances + floor[..., None])
        squared = (offsets.square().sum(-1) - along.sum(-1)).clamp(min=0) / floor
        return (squared / points.shape[1]).sqrt().T
