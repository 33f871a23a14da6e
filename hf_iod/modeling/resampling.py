"""Antialiased resizing as matrix products, for crops and for runtimes that lack the operator."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from hf_iod.modeling.nms import exports_fixed_shapes


def resampled(images: Tensor, size_hw: Sequence[int]) -> Tensor:
    if not exports_fixed_shapes():
        return interpolate(images, tuple(size_hw), mode="bilinear", antialias=True)
    if all(new >= old for new, old in zip(size_hw, images.shape[2:], strict=True)):
        return interpolate(images, tuple(size_hw), mode="bilinear")
    whole = torch.zeros(1), torch.ones(1)
    rows, columns = (
        filters(*whole, *each)[0] for each in zip(images.shape[2:], size_hw, strict=True)
    )
    return ((images @ columns.T).mT @ rows.T).mT


def filters(low: Tensor, high: Tensor, pixels: int, side: int) -> Tensor:
    """[N, side, pixels]: triangle filters that take a range of one axis to `side` samples."""
    first = (low * pixels).round().clamp(max=pixels - 1)[:, None, None]
    end = (high * pixels).round()[:, None, None].maximum(first + 1)
    step, positions = (end - first) / side, torch.arange(pixels, device=low.device) + 0.5
    centres = first + step * (torch.arange(side, device=low.device)[:, None] + 0.5)
    weights = (1 - (positions - centres).abs() / step.clamp(min=1)).clamp(min=0)
    weights = weights * ((positions > first) & (positions < end))
    return weights / weights.sum(2, keepdim=True)
