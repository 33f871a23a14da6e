"""Dual-Path: boxes from the frozen transformer, scores from an adapted one, one backbone pass."""

from typing import Any

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig

from hf_iod.hub.manifest import Task
from hf_iod.modeling.adapted_path import AdaptedPath, AdaptedPathDetector
from hf_iod.modeling.heads import GrowingHead


class DualPathConfig(PreTrainedConfig):
    model_type = "hf_iod_dual_path"


class ClassGaussians(nn.Module):
    """One task's classes at one stage. A class that no feature was given to has count 0."""

    count: Tensor
    mean: Tensor
    factor: Tensor  # Cholesky factors of the covariances

    def __init__(self, classes: int, width: int) -> None:
        super().__init__()
        self.register_buffer("count", torch.zeros(classes))
        self.register_buffer("mean", torch.zeros(classes, width))
        self.register_buffer("factor", torch.zeros(classes, width, width))

    def sample(self, per_class: int, generator: torch.Generator) -> Tensor:
        """[classes, per_class, D]"""
        noise = torch.randn(len(self.mean), per_class, self.mean.shape[1], generator=generator)
        return self.mean[:, None] + noise.to(self.mean) @ self.factor.mT


class DualPathDetector(AdaptedPathDetector):
    config_class = DualPathConfig

    def build(self, **settings: Any) -> None:
        rank = settings["rank"] if settings["lora"] else None
        self.path = AdaptedPath(self.detector.transformer, rank, frozen_boxes=True)
        self.head = GrowingHead(self.detector.transformer.width)
        self.gaussians: Any = nn.ModuleDict({stage: nn.ModuleList() for stage in self.heads()})

    def heads(self) -> dict[str, GrowingHead]:
        """By stage."""
        first = self.path.proposal_head
        return {"first": first, "second": self.head} if first else {"second": self.head}

    def grow(self, number: int, task: Task) -> None:
        super().grow(number, task)
        for stage in self.gaussians.values():
            stage.append(ClassGaussians(len(task.classes), self.head.width))
