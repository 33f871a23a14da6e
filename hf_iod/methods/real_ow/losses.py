"""REAL-OW's own losses, one function an equation."""

import torch
from torch import Tensor
from torch.nn.functional import kl_div, layer_norm

DISTILLATION_TEMPERATURE = 2.0


def gated_sparsity(up_norms: Tensor, down_norms: Tensor, gamma: float) -> Tensor:
    """Eq. 1: a layer that is already strong is pressed less."""
    strength = up_norms + down_norms
    return (strength / (1 + gamma * strength)).sum()


def distillation(features: Tensor, previous: Tensor) -> Tensor:
    """Eq. 2, less the teacher's entropy, on [B, positions, C], and summed over images.

    The distributions are over channels, which are standardised so that no base's scale matters.
    """
    student, teacher = (
        (layer_norm(each.float(), each.shape[-1:]) / DISTILLATION_TEMPERATURE).log_softmax(-1)
        for each in (features, previous.detach())
    )
    divergence = kl_div(student, teacher, reduction="sum", log_target=True) / features.shape[1]
    return DISTILLATION_TEMPERATURE**2 * divergence


def layer_orthogonality(gates: Tensor, earlier_strengths: Tensor) -> Tensor:
    """Eq. 4: `earlier_strengths`, [tasks, layers], are gates times norms."""
    return (gates * earlier_strengths.detach()).square().sum()


def energy(logits: Tensor) -> Tensor:
    return -logits.float().logsumexp(-1)


def energy_margin(energies: Tensor, is_known: Tensor, margin: float) -> Tensor:
    """Eq. 9: the mean hinge over an image's (known, unmatched) pairs, summed over images."""
    pairs = is_known[:, :, None] & ~is_known[:, None, :]
    hinge = (energies[:, :, None] - energies[:, None, :] + margin).relu()
    return ((hinge * pairs).sum((1, 2)) / pairs.sum((1, 2)).clamp(min=1)).sum()


def gaussian_kl(
    mean: Tensor, variance: Tensor, prior_mean: Tensor, prior_variance: Tensor
) -> Tensor:
    """KL from a batch's diagonal Gaussian to the prior, averaged over dimensions."""
    ratio = variance / prior_variance
    return (ratio + (mean - prior_mean) ** 2 / prior_variance - 1 - torch.log(ratio)).mean() / 2
