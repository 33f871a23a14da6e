"""Many logistic regressions on the same examples at once, each with an L-BFGS of its own."""

from collections import deque

import torch
from torch import Tensor

ITERATIONS = 50
MEMORY = 10
_BIAS_SCALE = 10.0  # the bias is not penalised, and has far to go
_START_BIAS = -4.0
_CACHED_VALUES = 2**16  # the line search reads each value many times, so it keeps to a CPU's cache


def solve(
    features: Tensor,
    targets: Tensor,
    weights: Tensor,
    spread: Tensor,
    offsets: Tensor | None = None,
    iterations: int = ITERATIONS,
) -> tuple[Tensor, Tensor]:
    """Minimise the weighted, summed log loss of each of K problems, under a Gaussian prior.

    `features` is [N, F] and centred; `targets` and `weights` are [K, N]; `spread`, [K, F], is the
    prior's deviation for each coefficient. `offsets`, [K, N], are added to the logits.
    Returns the coefficients [K, F] and the biases [K].
    """

    def gradient_at(point: Tensor, logits: Tensor) -> Tensor:
        errors = (logits.sigmoid() - targets) * weights
        return torch.cat(
            [
                (errors @ features) * spread + point[:, :-1],
                _BIAS_SCALE * errors.sum(1, keepdim=True),
            ],
            1,
        )

    # The unknowns are in units of the prior, whose penalty is then half their squared length.
    point = features.new_zeros(len(targets), features.shape[1] + 1)
    start = _START_BIAS if offsets is None else 0
    logits = torch.full_like(targets, start) if offsets is None else offsets
    gradient, history = gradient_at(point, logits), deque[tuple[Tensor, Tensor]](maxlen=MEMORY)
    block = max(_CACHED_VALUES // targets.shape[1], 1) if targets.is_cpu else len(targets)
    for _ in range(iterations):
        direction = _direction(gradient, history)
        change = (features @ (direction[:, :-1] * spread).T).T + _BIAS_SCALE * direction[:, -1:]
        rows = logits, change, targets, weights, point[:, :-1], direction[:, :-1]
        length = torch.cat(list(map(_step_length, *(each.split(block) for each in rows))))
        point, logits = point + length * direction, logits + length * change
        gradient, previous = gradient_at(point, logits), gradient
        history.append((length * direction, gradient - previous))
    return point[:, :-1] * spread, _BIAS_SCALE * point[:, -1] + start


def solve_on_sample(
    share: float,
    features: Tensor,
    targets: Tensor,
    weights: Tensor,
    spread: Tensor,
    offsets: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`solve` on every positive example and about `share` of the others, reweighted.

    As in local case-control sampling (Fithian and Hastie, 2014), a rough fit on a uniform sample
    finds the hard negatives, which the second sample prefers.
    """
    if share == 1:
        return solve(features, targets, weights, spread, offsets)
    draws = torch.rand(len(features), generator=torch.Generator().manual_seed(0)).to(features)

    def fit(importance: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        chances = (share * importance / importance.mean()).clamp(max=1)
        chances[targets.any(0)] = 1
        kept = draws < chances
        problem = targets[:, kept], weights[:, kept] / chances[kept], spread
        return solve(
            features[kept], *problem, None if offsets is None else offsets[:, kept], iterations
        )

    weight, bias = fit(torch.ones_like(draws), ITERATIONS // 3)
    logits = weight @ features.T + bias[:, None] + (0 if offsets is None else offsets)
    errors = (logits.sigmoid() * (1 - targets) * weights).sum(0)
    return fit(errors.sqrt() + 1e-6, ITERATIONS)


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(1, keepdim=True)


def _direction(gradient: Tensor, history: deque[tuple[Tensor, Tensor]]) -> Tensor:
    """The two-loop recursion. A problem that has converged gets no curvature from its history."""
    if not history:
        return -gradient / gradient.norm(dim=1, keepdim=True).clamp(min=1e-12)
    direction, used = -gradient, []
    for step, gradient_change in reversed(history):
        curvature = _dot(step, gradient_change)
        inverse = torch.where(curvature > 1e-10, 1 / curvature, 0)
        share = inverse * _dot(step, direction)
        direction = direction - share * gradient_change
        used.append((step, gradient_change, inverse, share))
    step, gradient_change = history[-1]
    direction = direction * (
        _dot(step, gradient_change) / _dot(gradient_change, gradient_change).clamp(min=1e-12)
    ).clamp(1e-8, 1)
    for step, gradient_change, inverse, share in reversed(used):
        direction = direction + (share - inverse * _dot(gradient_change, direction)) * step
    return direction


def _step_length(
    logits: Tensor,
    change: Tensor,
    targets: Tensor,
    weights: Tensor,
    point: Tensor,
    direction: Tensor,
) -> Tensor:
    """The minimum along each direction, by Newton's method in a bracket. It reads no features."""
    along, squared, weighted = _dot(point, direction), _dot(direction, direction), weights * change
    length = torch.ones_like(along)
    low, high = torch.zeros_like(length), torch.full_like(length, 16)
    for _ in range(4):
        p = (logits + length * change).sigmoid()
        slope = _dot(p - targets, weighted) + along + length * squared
        curvature = _dot(p * (1 - p) * change, weighted) + squared + 1e-12
        low, high = torch.where(slope < 0, length, low), torch.where(slope < 0, high, length)
        newton = length - slope / curvature
        length = torch.where((newton >= low) & (newton <= high), newton, low + (high - low) / 4)
    return length
