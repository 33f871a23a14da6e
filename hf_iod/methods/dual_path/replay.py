"""Pseudo-feature replay: fitting each class's Gaussian, and the loss on its samples."""

import torch
from torch import Tensor, nn
from torch.nn.functional import logsigmoid

from hf_iod.methods.dual_path.modeling import ClassGaussians
from hf_iod.training.run import Run


class Moments:
    """Running sums of each image's most confident features, labelled by the model (Eq. 12)."""

    def __init__(self, gaussians: ClassGaussians) -> None:
        self.gaussians = gaussians
        self.count, self.first, self.second = (
            torch.zeros_like(tensor, dtype=torch.float64, device="cpu")
            for tensor in (gaussians.count, gaussians.mean, gaussians.factor)
        )

    def add(self, features: Tensor, logits: Tensor, object_count: int) -> None:
        confidence, labels = logits.max(-1)
        best = confidence.topk(min(object_count, len(confidence))).indices
        chosen, labels = features[best].cpu().double(), labels[best].cpu()
        for label in labels.unique().tolist():
            mine = chosen[labels == label]
            self.count[label] += len(mine)
            self.first[label] += mine.sum(0)
            self.second[label] += mine.T @ mine

    def store(self, run: Run) -> None:
        count, first, second = map(run.all_reduce, (self.count, self.first, self.second))
        n, width = count.clamp(min=1)[:, None, None], first.shape[1]
        mean = first[:, :, None] / n
        covariance = (second - n * mean @ mean.mT) / (n - 1).clamp(min=1)
        self.gaussians.count.copy_(count)
        self.gaussians.mean.copy_(mean[..., 0])
        self.gaussians.factor.copy_(torch.linalg.cholesky(shrunk(covariance, n, width)))


def shrunk(covariance: Tensor, count: Tensor, width: int) -> Tensor:
    """Towards a sphere of the same size: the more so, the fewer features there are a dimension."""
    share = 0.1 * width / (width + count)
    variance = covariance.diagonal(dim1=-2, dim2=-1).mean(-1)[:, None, None]
    return (1 - share) * covariance + (share * variance + 1e-6) * torch.eye(width)


def replay_loss(
    head: nn.Module, old: list[ClassGaussians], per_class: int, generator: torch.Generator
) -> Tensor:
    """Eq. 15: minus the log sigmoid of each sample's own class, averaged."""
    samples = torch.cat([gaussians.sample(per_class, generator) for gaussians in old])
    present = torch.cat([gaussians.count for gaussians in old]) > 0
    own_logits = head(samples).float().diagonal(dim1=0, dim2=2)  # [per_class, old classes]
    return -(logsigmoid(own_logits).mean(0) * present).sum() / present.sum().clamp(min=1)
