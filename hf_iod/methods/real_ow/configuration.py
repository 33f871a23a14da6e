"""Options of REAL-OW, which cover the paper's ablations."""

from typing import ClassVar, Literal, Self

from pydantic import model_validator

from hf_iod.adapter_options import AdapterOptions
from hf_iod.options import option


class RealOwOptions(AdapterOptions):
    fixed: ClassVar = (
        "general_rank",
        "specific_rank",
        "placement",
        "specific_passes",
        "distance",
        "determinant",
        "beta",
        "objectness_scales_scores",
    )

    general_rank: int = option(16, "rank of the general adapters", ge=1, le=256)
    specific_rank: int = option(10, "rank of each task's specific adapters", ge=1, le=256)
    placement: Literal["q", "k", "v", "qk", "qv", "kv", "qkv"] = option(
        "qv", "attention projections that get adapters"
    )
    specific_passes: Literal["sum", "each"] = option(
        "sum", "one decoder pass with all specific adapters summed, or a pass for each task"
    )
    distance: Literal["cg-nll", "mahalanobis"] = option("cg-nll", "distance behind objectness")
    determinant: Literal["per-dimension", "whole"] = option(
        "per-dimension", "how the CG-NLL distance measures the spread of known objects"
    )
    beta: float = option(0.1, "calibration of the CG-NLL distance", ge=0)
    objectness_scales_scores: bool = option(False, "multiply class scores by objectness")
    objectness: bool = option(True, "train with the objectness loss and soft unknown targets")
    auxiliary_losses: bool = option(False, "apply the detection loss after every decoder layer")
    dropout: bool = option(False, "use the transformer's dropout in learning steps")
    learning_steps: int = option(2, "learning steps in a cycle", ge=0)
    consolidation_steps: int = option(10, "consolidation steps in a cycle", ge=0)
    sparsity_weight: float = option(0.05, "weight of the gated sparsity loss", ge=0)
    gamma: float = option(0.01, "sharpness of the sparsity loss's gate", ge=0)
    distillation_weight: float = option(10, "weight of the distillation loss", ge=0)
    orthogonality_weight: float = option(1, "weight of the layer-orthogonality loss", ge=0)
    margin_weight: float = option(1, "weight of the energy margin loss", ge=0)
    margin: float = option(0.2, "the energy margin, the paper's delta", ge=0)
    kl_weight: float = option(1, "weight of the KL loss", ge=0)

    @model_validator(mode="after")
    def _some_phase(self) -> Self:
        if not self.learning_steps + self.consolidation_steps:
            raise ValueError("--learning-steps and --consolidation-steps cannot both be 0")
        return self
