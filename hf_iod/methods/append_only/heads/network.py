"""An expert: a small two-stage detector on frozen features.

A feature pyramid predicts classes and a box at every point, as FCOS does. A second stage samples
the finest map over each of the best boxes, corrects the box and scores it again. Beside its
classes, each stage has one more output: class-agnostic objectness.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate, layer_norm, linear, logsigmoid, pad, silu
from torchvision.ops import nms

from hf_iod.boxes import box_size, xyxy_to_cxcywh
from hf_iod.modeling.logits import ABSENT, logit_of

WIDTH = 128  # of the two coarser levels; the finest has half as many channels
ROI_BINS = 7  # as in Faster R-CNN
QUERIES = 600  # boxes that an expert returns: twice the most detections
_PROPOSAL_IOU = 0.75


@dataclass(frozen=True)
class Pyramid:
    """The first stage's output. Boxes are xyxy, in pixels of the input."""

    logits: Tensor  # [B, points, classes + 1]
    boxes: Tensor  # [B, points, 4]
    points: Tensor  # [points, 2]
    detail: Tensor  # [B, C, H, W], the second stage's inputs at the finest stride
    context: Tensor  # and at the middle one


class Lateral(nn.Linear):
    """A 1 x 1 convolution on standardized channels. It scales its weights, which is cheaper."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs)
        self.register_buffer("mean", torch.zeros(inputs))
        self.register_buffer("deviation", torch.ones(inputs))

    def forward(self, features: Tensor) -> Tensor:
        weight = self.weight / self.deviation
        bias, pixels = self.bias - (weight * self.mean).sum(1), features.permute(0, 2, 3, 1)
        return linear(pixels, weight, bias).permute(0, 3, 1, 2)


class ResidualBlock(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.narrow = nn.Conv2d(width, width // 2, 3, padding=1)
        self.widen = nn.Conv2d(width // 2, width, 3, padding=1)
        nn.init.zeros_(self.widen.weight)

    def forward(self, x: Tensor) -> Tensor:
        normalized = self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return x + self.widen(silu(self.narrow(normalized)))


class Expert(nn.Module):
    """`channels` are those of its inputs, by name, and `stride` is that of its middle level.

    It reads the backbone's "fine" map, and its "middle" and "coarse" ones, DINOv2's "tokens", or
    all of these.
    """

    calibration: Tensor  # a slope and a shift of the class logits

    def __init__(self, channels: Mapping[str, int], stride: int, classes: int) -> None:
        super().__init__()
        self.inputs, self.stride, fine, hidden = list(channels), stride, WIDTH // 2, 3 * WIDTH // 2
        self.classes = classes
        self.laterals = nn.ModuleList(
            Lateral(count, fine if name == "fine" else WIDTH) for name, count in channels.items()
        )
        self.middle = nn.ModuleList(ResidualBlock(WIDTH) for _ in range(2))
        self.down = nn.Conv2d(WIDTH, WIDTH, 2, stride=2)
        self.coarse = nn.Sequential(ResidualBlock(WIDTH), ResidualBlock(WIDTH))
        self.up = nn.Sequential(nn.Conv2d(WIDTH, 4 * fine, 1), nn.PixelShuffle(2))
        self.fine = nn.Sequential(ResidualBlock(fine), ResidualBlock(fine))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for width in (fine, WIDTH, WIDTH))
        self.detail = nn.Sequential(nn.LayerNorm(fine), nn.Linear(fine, fine // 2))
        self.roi_detail = nn.Linear(fine // 2 * ROI_BINS**2, hidden)
        self.roi_context = nn.Linear(WIDTH, hidden)
        self.roi_mixer = nn.Linear(hidden, hidden)
        # One for each level, and one for the second stage.
        self.predictors: Any = nn.ModuleList(
            _predictor(width, classes + 1, *start)
            for width, *start in [
                (fine, -5, 0.7),
                (WIDTH, -5, 0.7),
                (WIDTH, -5, 0.7),
                (hidden, -3, 0),
            ]
        )
        self.register_buffer("calibration", torch.tensor([1.0, 0.0]))
        self.to(memory_format=torch.channels_last).requires_grad_(False)

    def first_stage(self, maps: Sequence[Tensor]) -> Pyramid:
        inputs = {n: f(x) for n, f, x in zip(self.inputs, self.laterals, maps, strict=True)}
        fine = inputs["fine"]
        height, width = ((side + 1) // 2 for side in fine.shape[2:])
        parts = (inputs[name] for name in ("middle", "tokens") if name in inputs)
        middle = self.middle[0](sum(resized(each, (height, width)) for each in parts))
        coarse = self.down(pad(middle, (0, width % 2, 0, height % 2)))
        if "coarse" in inputs:
            coarse = coarse + resized(inputs["coarse"], coarse.shape[2:])
        coarse = self.coarse(coarse)
        middle = self.middle[1](middle + interpolate(coarse, scale_factor=2)[..., :height, :width])
        fine = self.fine(fine + self.up(middle)[..., : fine.shape[2], : fine.shape[3]])

        levels = [level.permute(0, 2, 3, 1) for level in (fine, middle, coarse)]
        outputs = [
            predictor(norm(level)).flatten(1, 2).float()
            for level, norm, predictor in zip(levels, self.norms, self.predictors, strict=False)
        ]
        logits, log_distances = torch.cat(outputs, 1).tensor_split([-4], -1)
        points, strides = _points(levels, self.stride)
        distances = log_distances.clamp(max=5).exp() * strides
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)
        sampled = self.detail(levels[0]), layer_norm(levels[1], (WIDTH,))
        return Pyramid(logits, boxes, points, *(x.permute(0, 3, 1, 2).float() for x in sampled))

    def second_stage(self, pyramid: Pyramid, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [B, N, classes + 1] and corrected boxes, for proposals [B, N, 4]."""
        stride, dtype = self.stride, self.roi_mixer.weight.dtype
        # The detail covers a margin around the box, where its true edges may lie.
        detail = _sample(pyramid.detail, boxes / (stride / 2), ROI_BINS, 1.5).flatten(2)
        context = _sample(pyramid.context, boxes / stride, 2, 0.6).mean(3)
        hidden = silu(self.roi_detail(detail.to(dtype)) + self.roi_context(context.to(dtype)))
        output = self.predictors[-1](hidden + silu(self.roi_mixer(hidden))).float()
        step = 0.2 * box_size(boxes).clamp(min=stride / 4).repeat(1, 1, 2)
        return output[..., :-4], boxes + output[..., -4:] * step

    def forward(self, maps: Sequence[Tensor], size_wh: tuple[int, int]) -> tuple[Tensor, ...]:
        """Class logits [B, QUERIES, classes], normalized cxcywh boxes, and objectness logits."""
        pyramid = self.first_stage(maps)
        chosen = torch.stack(list(map(_proposals, pyramid.logits, pyramid.boxes)))[..., None]
        is_padding, chosen = chosen < 0, chosen.clamp(min=0)
        second, boxes = self.second_stage(pyramid, rows_of(pyramid.boxes, chosen))
        logits = logit_of((logsigmoid(rows_of(pyramid.logits, chosen)) + logsigmoid(second)) / 2)
        classes = logits[..., :-1] * self.calibration[0] + self.calibration[1]
        boxes = xyxy_to_cxcywh((boxes / torch.tensor(size_wh * 2).to(boxes)).clamp(0, 1))
        return (
            classes.masked_fill(is_padding, ABSENT),
            boxes.masked_fill(is_padding, 0),
            logits[..., -1].masked_fill(is_padding[..., 0], ABSENT),
        )

    def start_from(self, starter: Mapping[str, Tensor]) -> None:
        """Take the weights of an expert of one class, which every class then starts as."""
        classes = self.classes
        rows = [0] * classes + list(range(1, 6))
        state = {k: v[rows] if k.startswith("predictors") else v for k, v in starter.items()}
        self.load_state_dict(state)
        for predictor in self.predictors:  # an object is of one class alone
            predictor.bias[:classes] -= math.log(classes)


def rows_of(values: Tensor, index: Tensor) -> Tensor:
    """`take_along_dim`, which PyTorch 2.11 cannot export for a count that depends on the data."""
    return values.gather(1, index.expand(-1, -1, values.shape[2]))


def _proposals(logits: Tensor, boxes: Tensor) -> Tensor:
    """[QUERIES] indices of one picture's points, padded with -1: a small picture has fewer."""
    best = logits.amax(1).topk(min(5 * QUERIES, logits.shape[0]))
    kept = best.indices[_first_kept(boxes[best.indices], best.values)]
    return pad(kept, (0, QUERIES), value=-1)[:QUERIES]


def _first_kept(boxes: Tensor, falling_scores: Tensor) -> Tensor:
    """NMS, up to QUERIES boxes at least. It takes quadratic time, and the first few often do."""
    if not torch.compiler.is_exporting():
        kept = nms(boxes[: 2 * QUERIES], falling_scores[: 2 * QUERIES], _PROPOSAL_IOU)
        if len(kept) >= QUERIES:
            return kept
    return nms(boxes, falling_scores, _PROPOSAL_IOU)


def _predictor(width: int, outputs: int, logit: float, box_bias: float) -> nn.Linear:
    layer = nn.Linear(width, outputs + 4)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias.data = torch.tensor([float(logit)] * outputs + [box_bias] * 4)
    return layer


def resized(features: Tensor, size_hw: Sequence[int]) -> Tensor:
    if not torch.compiler.is_exporting() and tuple(features.shape[2:]) == tuple(size_hw):
        return features
    return interpolate(features, tuple(size_hw), mode="bilinear")


def _points(levels: list[Tensor], middle_stride: int) -> tuple[Tensor, Tensor]:
    """The centre [N, 2] and the stride [N, 1] of every cell of three levels [B, H, W, C]."""
    cells = []
    for level, stride in zip(levels, (middle_stride * f for f in (0.5, 1, 2)), strict=True):
        ys, xs = ((torch.arange(n, device=level.device) + 0.5) * stride for n in level.shape[1:3])
        cells.append(pad(_grid(xs, ys), (0, 1), value=stride))
    table = torch.cat(cells)
    return table[:, :2], table[:, 2:]


def _grid(xs: Tensor, ys: Tensor) -> Tensor:
    """[len(ys) x len(xs), 2]: x and y, row by row."""
    return torch.stack(torch.meshgrid(ys, xs, indexing="ij")[::-1], -1).flatten(0, 1)


def _sample(features: Tensor, boxes: Tensor, bins: int, scale: float) -> Tensor:
    """[B, N, C, bins x bins] from maps [B, C, H, W], over `scale` times each xyxy box, in cells."""
    steps = ((torch.arange(bins, device=boxes.device) + 0.5) / bins - 0.5) * scale
    centres, sizes = xyxy_to_cxcywh(boxes)[:, :, None].chunk(2, -1)
    points = centres + _grid(steps, steps) * sizes.clamp(min=0.25)
    grid = 2 * points / torch.tensor(features.shape[:1:-1]).to(points) - 1
    return grid_sample(features, grid, align_corners=False).transpose(1, 2)
