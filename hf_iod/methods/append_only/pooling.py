"""What the backbone sees inside a box: the detail that a decoder's output has dropped."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize

from hf_iod.detectors.transformer import Queries

GRIDS = (3, 2)  # bins a side, on the stride-8 and the stride-16 map
SAMPLES = 4  # a side of each bin


def pooled_width(channels: Sequence[int]) -> int:
    return sum(count * side**2 for count, side in zip(channels[-3:], GRIDS, strict=False))


def pool(maps: list[Tensor], boxes: Tensor) -> Tensor:
    """[B, Q, 4] to [B, Q, pooled_width]. Each level has unit length, whatever the lighting."""
    levels = []
    for features, side in zip(maps[-3:], GRIDS, strict=False):
        bins = align(features.float(), boxes.float(), side).flatten(2)
        levels.append(normalize(bins.abs().sqrt().copysign(bins), dim=-1))
    return torch.cat(levels, -1)


def align(features: Tensor, boxes: Tensor, side: int) -> Tensor:
    """RoIAlign, [B, Q, side * side, C], as a weighted lookup: torchvision's is 10 times slower."""
    batch, channels, height, width = features.shape
    columns, x_weights = _taps(boxes[..., 0], boxes[..., 2], side, width)
    rows, y_weights = _taps(boxes[..., 1], boxes[..., 3], side, height)
    rows = rows + height * torch.arange(batch, device=rows.device).view(-1, 1, 1, 1)
    # [B, Q, bin row, bin column, row tap, column tap]
    cells = rows[..., :, None, :, None] * width + columns[..., None, :, None, :]
    weights = y_weights[..., :, None, :, None] * x_weights[..., None, :, None, :]
    table, taps = features.permute(0, 2, 3, 1).reshape(-1, channels), (2 * SAMPLES) ** 2
    bins = embedding_bag(
        cells.view(-1, taps), table, per_sample_weights=weights.view(-1, taps), mode="sum"
    )
    return bins.view(batch, boxes.shape[1], side * side, channels)


def _taps(centre: Tensor, size: Tensor, side: int, cells: int) -> tuple[Tensor, Tensor]:
    """On one axis, the cells that each bin reads and their weights: [B, Q, side, 2 * SAMPLES]."""
    offsets = (torch.arange(side * SAMPLES, device=centre.device) + 0.5) / (side * SAMPLES) - 0.5
    points = (centre[..., None] + size[..., None] * offsets).nan_to_num() * cells - 0.5
    points = points.clamp(0, cells - 1).unflatten(-1, (side, SAMPLES))
    low = points.floor()
    indices = torch.cat([low, (low + 1).clamp(max=cells - 1)], -1).long()
    return indices, torch.cat([low + 1 - points, points - low], -1) / SAMPLES


def describe(queries: Queries, maps: list[Tensor]) -> Tensor:
    """What a class's row reads: the decoder's output, the objectness, then the pooled features."""
    hidden = torch.cat([queries.hidden, queries.objectness[..., None].clamp(-8, 8) / 2], -1).float()
    return torch.cat([hidden / queries.hidden.shape[-1] ** 0.5, pool(maps, queries.boxes)], -1)
