"""A linear class head that grows by one task at a time."""

import math
from typing import Any

import torch
from torch import Tensor, nn

PRIOR = 0.01  # the score that every query starts with, as in RetinaNet


def new_classifier(width: int, classes: int) -> nn.Linear:
    classifier = nn.Linear(width, classes).requires_grad_(False)
    nn.init.zeros_(classifier.weight)
    nn.init.constant_(classifier.bias, -math.log(1 / PRIOR - 1))
    return classifier


class GrowingHead(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width
        self.tasks: Any = nn.ModuleList()

    def grow(self, classes: int, initial_weight: Tensor | None = None) -> None:
        """A proposal head starts from the base's weight, or early proposals would be arbitrary."""
        self.tasks.append(new_classifier(self.width, classes))
        if initial_weight is not None:
            self.tasks[-1].weight.copy_(initial_weight)

    @property
    def class_count(self) -> int:
        return sum(classifier.out_features for classifier in self.tasks)

    def forward(self, features: Tensor) -> Tensor:
        return torch.cat([classifier(features) for classifier in self.tasks], -1)
