"""Optimizers and their learning-rate schedules."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from transformers import get_scheduler

ParameterGroups = list[tuple[list[nn.Parameter], float]]  # each with its peak learning rate
_NEWTON_SCHULZ = 3.4445, -4.775, 2.0315  # the coefficients that Muon was published with


@dataclass(frozen=True)
class Optimization:
    optimizers: list[torch.optim.Optimizer]
    schedule: str  # its name in transformers
    warm_up: float  # a share of the steps

    @property
    def parameters(self) -> list[nn.Parameter]:
        groups = (group for optimizer in self.optimizers for group in optimizer.param_groups)
        return [parameter for group in groups for parameter in group["params"]]

    def schedulers(self, steps: int, done: int) -> list[Any]:
        """At the rates that follow `done` of `steps` steps."""
        warm_up = int(self.warm_up * steps)
        schedulers = [get_scheduler(self.schedule, o, warm_up, steps) for o in self.optimizers]
        with warnings.catch_warnings(action="ignore"):  # of steps that no optimizer took
            for scheduler in schedulers * done:
                scheduler.step()
        return schedulers


def adamw(groups: ParameterGroups) -> Optimization:
    """DETR's optimizer and weight decay."""
    settings = [{"params": group, "lr": lr} for group, lr in groups if group]
    return Optimization([torch.optim.AdamW(settings, weight_decay=1e-4, fused=True)], "cosine", 0.1)


class Muon(torch.optim.Optimizer):
    """Nesterov momentum, with each matrix's update orthogonalized (Jordan et al., 2024).

    PyTorch's and timm's classes always orthogonalize in bfloat16, which most CPUs only emulate.
    """

    def __init__(
        self, matrices: Iterable[nn.Parameter], lr: float, weight_decay: float, dtype: torch.dtype
    ) -> None:
        super().__init__(matrices, {"lr": lr, "weight_decay": weight_decay, "momentum": 0.9})
        self.dtype = dtype

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                average = self.state[weight].setdefault("average", torch.zeros_like(weight))
                average.lerp_(weight.grad, 1 - group["momentum"])
                matrix = weight.grad.lerp(average, group["momentum"]).flatten(1)
                update = _orthogonalized(matrix.to(self.dtype))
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
