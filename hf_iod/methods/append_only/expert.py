"""An expert: a small two-stage detector on frozen features.

A feature pyramid predicts classes and a box at every point, as FCOS does. A second stage samples
the finest map over each of the best boxes, corrects the box and scores it again. Beside its
classes, each stage has one more output: class-agnostic objectness.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate, layer_norm, linear, logsigmoid, pad, silu
from torchvision.ops import nms

from hf_iod.boxes import box_size, xyxy_to_cxcywh
from hf_iod.modeling.logits import ABSENT, logit_of

WIDTH = 128  # of the two coarser levels; the finest has half as many channels
ROI_BINS = 7  # as in Faster R-CNN
QUERIES = 600  # boxes that an expert returns: twice the most detections
FIRST_BLOCK = 64  # of those boxes; in most pictures, no later one can pass the threshold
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
        pixels = features.permute(0, 2, 3, 1).to(weight.dtype)
        return linear(pixels, weight, self.bias - weight @ self.mean).permute(0, 3, 1, 2)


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
    """`channels` are those of the backbone's three maps, and then of DINOv2's if there is one."""

    calibration: Tensor  # a slope and a shift of the class logits

    def __init__(self, channels: Sequence[int], strides: Sequence[int], classes: int) -> None:
        super().__init__()
        self.strides, fine, hidden = list(strides), WIDTH // 2, 3 * WIDTH // 2
        self.laterals = nn.ModuleList(map(Lateral, channels, (fine, WIDTH, WIDTH, WIDTH)))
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
        self.predictors = nn.ModuleList(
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

    def first_stage(
        self, maps: Sequence[Tensor], zoom_hw: tuple[int, int] | None = None
    ) -> Pyramid:
        """`zoom_hw` resamples the maps so that the middle one has that size, to augment them."""
        fine, middle, coarse, *tokens = (f(x) for f, x in zip(self.laterals, maps, strict=True))
        middle = middle + sum(_resized(each, middle.shape[2:]) for each in tokens)
        if zoom_hw:
            middle, fine = _resized(middle, zoom_hw), _resized(fine, [2 * n for n in zoom_hw])
        height, width = middle.shape[2:]
        middle = self.middle[0](middle)
        halved = self.down(pad(middle, (0, width % 2, 0, height % 2)))
        coarse = self.coarse(halved + _resized(coarse, halved.shape[2:]))
        middle = self.middle[1](middle + interpolate(coarse, scale_factor=2)[..., :height, :width])
        fine = self.fine(fine + self.up(middle)[..., : fine.shape[2], : fine.shape[3]])

        levels = [level.permute(0, 2, 3, 1) for level in (fine, middle, coarse)]
        outputs = [
            predictor(norm(level)).flatten(1, 2).float()
            for level, norm, predictor in zip(levels, self.norms, self.predictors, strict=False)
        ]
        logits, log_distances = torch.cat(outputs, 1).tensor_split([-4], -1)
        points, strides = _points(levels, self.strides[1])
        distances = log_distances.clamp(max=5).exp() * strides
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)
        inputs = self.detail(levels[0]), layer_norm(levels[1], (WIDTH,))
        return Pyramid(logits, boxes, points, *(x.permute(0, 3, 1, 2).float() for x in inputs))

    def second_stage(self, pyramid: Pyramid, image: int, boxes: Tensor) -> tuple[Tensor, Tensor]:
        """Logits [N, classes + 1] and corrected boxes, for proposals [N, 4] in one image."""
        stride, dtype = self.strides[1], self.roi_mixer.weight.dtype
        # The detail covers a margin around the box, where its true edges may lie.
        detail = _sample(pyramid.detail[image], boxes / (stride / 2), ROI_BINS, 1.5).flatten(1)
        context = _sample(pyramid.context[image], boxes / stride, 2, 0.6).mean(2)
        hidden = silu(self.roi_detail(detail.to(dtype)) + self.roi_context(context.to(dtype)))
        output = self.predictors[-1](hidden + silu(self.roi_mixer(hidden))).float()
        step = 0.2 * box_size(boxes).clamp(min=stride / 4).repeat(1, 2)
        return output[:, :-4], boxes + output[:, -4:] * step

    def forward(
        self, maps: Sequence[Tensor], size_wh: tuple[int, int], floor: float = 0.0
    ) -> tuple[Tensor, ...]:
        """Class logits [B, QUERIES, classes], normalized cxcywh boxes, and objectness logits.

        With a `floor`, for one image, it returns FIRST_BLOCK queries if no others can score more.
        """
        pyramid = self.first_stage(maps)
        each = (self._detect(pyramid, i, size_wh, floor) for i in range(len(pyramid.logits)))
        return tuple(map(torch.stack, zip(*each, strict=True)))

    def _detect(
        self, pyramid: Pyramid, image: int, size_wh: tuple[int, int], floor: float
    ) -> tuple[Tensor, ...]:
        logits, boxes = pyramid.logits[image], pyramid.boxes[image]
        best = logits.amax(1).topk(min(5 * QUERIES, logits.shape[0]))
        kept = self._proposals(boxes[best.indices], best.values, floor)
        proposals, is_padding = best.indices[kept.clamp(min=0)], kept[:, None] < 0
        stages = (self.second_stage(pyramid, image, part) for part in in_blocks(boxes[proposals]))
        second, boxes = map(torch.cat, zip(*stages, strict=True))
        logits = logit_of((logsigmoid(logits[proposals]) + logsigmoid(second)) / 2)
        logits[:, :-1] = self._calibrated(logits[:, :-1])
        boxes = xyxy_to_cxcywh((boxes / torch.tensor(size_wh * 2).to(boxes)).clamp(0, 1))
        logits = logits.masked_fill(is_padding, ABSENT)
        return logits[:, :-1], boxes.masked_fill(is_padding, 0), logits[:, -1]

    def _proposals(self, boxes: Tensor, falling_logits: Tensor, floor: float) -> Tensor:
        """Indices of boxes, padded with -1: a small image has fewer."""
        if floor:
            # The scores that they would have if the second stage were certain.
            ceilings = self._calibrated(logit_of(logsigmoid(falling_logits) / 2)).sigmoid()
            count = int((ceilings > 0.99 * floor).sum())
            kept = nms(boxes[:count], falling_logits[:count], _PROPOSAL_IOU)
            if len(kept) <= FIRST_BLOCK:
                return pad(kept, (0, FIRST_BLOCK - len(kept)), value=-1)
        return pad(_first_kept(boxes, falling_logits), (0, QUERIES), value=-1)[:QUERIES]

    def _calibrated(self, logits: Tensor) -> Tensor:
        return logits * self.calibration[0] + self.calibration[1]


def in_blocks(queries: Tensor, dim: int = 0) -> Sequence[Tensor]:
    """The first block is computed apart, so that it is rounded alike with and without the rest."""
    if torch.compiler.is_exporting() or not queries.is_cpu or queries.shape[dim] <= FIRST_BLOCK:
        return [queries]
    return queries.tensor_split([FIRST_BLOCK], dim)


def full_block(queries: Tensor) -> Tensor:
    """[B, N, width], padded so that a few queries are rounded as the first block is."""
    if torch.compiler.is_exporting():
        return queries
    return pad(queries, (0, 0, 0, max(FIRST_BLOCK - queries.shape[1], 0)))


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


def _resized(features: Tensor, size_hw: Sequence[int]) -> Tensor:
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
    """[N, C, bins x bins] from a map [C, H, W], over `scale` times each xyxy box, in cells."""
    steps = ((torch.arange(bins, device=boxes.device) + 0.5) / bins - 0.5) * scale
    centres, sizes = xyxy_to_cxcywh(boxes)[:, None].chunk(2, -1)
    points = centres + _grid(steps, steps) * sizes.clamp(min=0.25)
    grid = 2 * points / torch.tensor(features.shape[:0:-1]).to(points) - 1
    return grid_sample(features[None], grid[None], align_corners=False)[0].transpose(0, 1)
