"""Descriptors: frozen features pooled inside boxes, which are normalized cxcywh, [B, Q, 4]."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, normalize, pad
from torchvision import ops

from hf_iod.boxes import cxcywh_to_xyxy
from hf_iod.detectors.transformer import Queries

BACKBONE_BINS = (3, 2)  # a side, on the backbone's finest and middle map
_SAMPLES = 4  # a side of each bin


def backbone_width(channels: list[int]) -> int:
    return sum(count * side**2 for count, side in zip(channels, BACKBONE_BINS, strict=False))


def pool_backbone(maps: list[Tensor], boxes: Tensor) -> Tensor:
    """[B, Q, backbone_width], of the fine map, or it and the middle one. Each has unit length."""
    levels = []
    for features, side in zip(maps, BACKBONE_BINS, strict=False):
        bins = roi_align(features.float(), boxes.float(), side).flatten(2)
        levels.append(normalize(bins.abs().sqrt() * bins.sign(), dim=-1))
    return torch.cat(levels, -1)


def pool_dinov2(tokens: Tensor, boxes: Tensor, stride: int, size_wh: tuple[int, int]) -> Tensor:
    """[B, Q, 5 x DINOv2's width]: its last layer's mean, then 2 x 2 bins of the tap before."""
    # The map also covers the padding that makes the image a whole number of cells.
    covered = torch.tensor(tokens.shape[:1:-1]) * stride
    boxes = boxes.float() * (torch.tensor(size_wh) / covered).repeat(2).to(boxes.device)
    earlier, last = tokens.chunk(2, 1)
    bins = roi_align(last.float(), boxes, 1), roi_align(earlier.float(), boxes, 2)
    return torch.cat([normalize(each.flatten(2), dim=-1) for each in bins], -1)


def dinov2_similarity(descriptors: Tensor, means: Tensor) -> Tensor:
    """[..., classes], on the last layer. It is 1 on average over the examples that made a mean."""
    width = descriptors.shape[-1] // 5
    own, theirs = descriptors[..., :width], means[:, :width]
    return own @ theirs.T / theirs.square().sum(1).clamp(min=1e-6)


def describe_decoder(queries: Queries) -> Tensor:
    """[B, Q, D + 1]: the decoder's output and the objectness, at about unit length."""
    joined = torch.cat([queries.hidden, queries.objectness[..., None].clamp(-8, 8) / 2], -1)
    return joined.float() / queries.hidden.shape[-1] ** 0.5


def describe_queries(queries: Queries, maps: list[Tensor]) -> Tensor:
    """What a linear classifier reads. The pooled features have detail that a decoder drops."""
    return torch.cat([describe_decoder(queries), pool_backbone(maps[-3:], queries.boxes)], -1)


def roi_align(features: Tensor, boxes: Tensor, side: int) -> Tensor:
    """RoIAlign, [B, Q, side * side, C], as a weighted lookup: torchvision's is 10 times slower."""
    batch, channels, height, width = features.shape
    if torch.compiler.is_exporting():  # ONNX has the operator, and would make a loop of the lookup
        corners = cxcywh_to_xyxy(boxes[0]) * torch.tensor([width, height] * 2)
        bins = ops.roi_align(features, pad(corners, (1, 0)), side, 1.0, _SAMPLES, aligned=True)
        return bins.flatten(2).mT[None]
    columns, x_weights = _taps(boxes[..., 0], boxes[..., 2], side, width)
    rows, y_weights = _taps(boxes[..., 1], boxes[..., 3], side, height)
    rows = rows + height * torch.arange(batch, device=rows.device).view(-1, 1, 1, 1)
    # [B, Q, bin row, bin column, row tap, column tap]
    cells = rows[..., :, None, :, None] * width + columns[..., None, :, None, :]
    weights = y_weights[..., :, None, :, None] * x_weights[..., None, :, None, :]
    table, taps = features.permute(0, 2, 3, 1).reshape(-1, channels), (2 * _SAMPLES) ** 2
    bins = embedding_bag(
        cells.view(-1, taps), table, per_sample_weights=weights.view(-1, taps), mode="sum"
    )
    return bins.view(batch, boxes.shape[1], side * side, channels)


def _taps(centre: Tensor, size: Tensor, side: int, cells: int) -> tuple[Tensor, Tensor]:
    """On one axis, the cells that each bin reads and their weights: [B, Q, side, 2 * _SAMPLES]."""
    offsets = (torch.arange(side * _SAMPLES, device=centre.device) + 0.5) / (side * _SAMPLES) - 0.5
    points = (centre[..., None] + size[..., None] * offsets).nan_to_num() * cells - 0.5
    points = points.clamp(0, cells - 1).unflatten(-1, (side, _SAMPLES))
    low = points.floor()
    indices = torch.cat([low, (low + 1).clamp(max=cells - 1)], -1).long()
    return indices, torch.cat([low + 1 - points, points - low], -1) / _SAMPLES
