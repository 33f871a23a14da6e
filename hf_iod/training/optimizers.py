"""Optimizers and their learning-rate schedules."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

ParameterGroups = list[tuple[list[nn.Parameter], float]]  # each with its peak learning rate
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # the coefficients that Muon was published with


@dataclass(frozen=True)
class Optimization:
    optimizers: list[torch.optim.Optimizer]
    schedule: Callable[[int, int], float]  # (step, all steps) to a factor on the peak rates

    @property
    def groups(self) -> list[dict[str, Any]]:
        return [group for optimizer in self.optimizers for group in optimizer.param_groups]

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [parameter for group in self.groups for parameter in group["params"]]

    def set_rates(self, step: int, steps: int) -> None:
        for group in self.groups:
            group["lr"] = group.setdefault("peak_lr", group["lr"]) * self.schedule(step, steps)


def adamw(groups: ParameterGroups) -> Optimization:
    """DETR's optimizer and weight decay."""
    settings = [{"params": group, "lr": lr} for group, lr in groups if group]
    return Optimization([torch.optim.AdamW(settings, weight_decay=1e-4, fused=True)], cosine)


def cosine(step: int, steps: int) -> float:
    """A linear warm-up over a tenth of the steps, then half a cosine."""
    warm_up = max(round(steps / 10), 1)
    if step < warm_up:
        return (step + 1) / warm_up
    return (1 + math.cos(math.pi * (step - warm_up) / (steps - warm_up))) / 2


def linear(step: int, steps: int) -> float:
    """A linear warm-up over a twentieth of the steps, then a linear decay to zero."""
    return min((step + 1) / max(steps / 20, 1), (steps - step) / (0.95 * steps), 1)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update orthogonalized (Jordan et al., 2024).

    PyTorch's and timm's classes always orthogonalize in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, matrices: Iterable[nn.Parameter], lr: float, weight_decay: float, momentum: float
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": momentum})

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                matrix = weight.grad.lerp(average, group["momentum"]).flatten(1)
                update = _orthogonalized(matrix)
                scale = max(matrix.shape[0] / matrix.shape[1], 1) ** 0.5
                weight.mul_(1 - group["lr"] * group["weight_decay"])
                weight.add_(update.reshape(weight.shape), alpha=-group["lr"] * scale)


def _orthogonalized(matrix: Tensor) -> Tensor:
    """Five Newton-Schulz steps bring every singular value near 1."""
    if matrix.shape[0] > matrix.shape[1]:
        return _orthogonalized(matrix.T).T
    (a, b, c), x = _NEWTON_SCHULZ, matrix / matrix.norm().clamp(min=1e-7)
    for _ in range(5):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x
