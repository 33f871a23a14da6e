"""An expert: a small two-stage detector on frozen features.

A feature pyramid predicts classes and a box at every point, as FCOS does. A second stage samples
the finest map over each of the best boxes, corrects the box and scores it again. Beside its
classes, each stage has one more output: class-agnostic objectness.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import grid_sample, interpolate, layer_norm, linear, logsigmoid, pad, silu
from torchvision.ops import nms

from hf_iod.boxes import box_iou, box_size, xyxy_to_cxcywh
from hf_iod.modeling.logits import ABSENT, logit_of
from hf_iod.modeling.nms import exports_fixed_shapes, greedy_nms

WIDTH = 128  # of the two coarser levels; the finest has half as many channels
ROI_BINS = 7  # as in Faster R-CNN
QUERIES = 600  # boxes that an expert returns: twice the most detections
MIN_PROPOSAL_SCORE = 0.01  # in the first stage, for new experts
_PROPOSAL_IOU = 0.75


@dataclass(frozen=True)
class Pyramid:
    """The first stage's output. Boxes are xyxy, in pixels of the input."""

    logits: Tensor  # [B, points, classes + 1]
    boxes: Tensor  # [B, points, 4]
    points: Tensor  # [points, 2]
    detail: Tensor  # [B, C, H, W], the second stage's inputs at the finest stride
    context: Tensor  # and at the middle one

    def of_picture(self, index: int) -> "Pyramid":
        names = "logits", "boxes", "detail", "context"
        return replace(self, **{name: getattr(self, name)[index, None] for name in names})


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
        return self.pyramid_of(*self.convolve(maps))

    def convolve(self, maps: Sequence[Tensor]) -> list[Tensor]:
        """All of the first stage that may run in reduced precision. Maps come as [B, H, W, C]."""
        inputs = {n: f(x) for n, f, x in zip(self.inputs, self.laterals, maps, strict=True)}
        fine = inputs["fine"]
        height, width = ((side + 1) // 2 for side in fine.shape[2:])
        parts = (inputs[name] for name in ("middle", "tokens") if name in inputs)
        middle = self.middle[0](sum(resized(each, (height, width)) for each in parts))
        coarse = self.down(pad(middle, (0, 1, 0, 1)))  # which counts only on an odd side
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
        return [torch.cat(outputs, 1), self.detail(levels[0]), layer_norm(levels[1], (WIDTH,))]

    def pyramid_of(self, outputs: Tensor, detail: Tensor, context: Tensor) -> Pyramid:
        logits, log_distances = outputs.tensor_split([-4], -1)
        sizes = detail.shape[1:3], context.shape[1:3], [(n + 1) // 2 for n in context.shape[1:3]]
        points, strides = _points(sizes, self.stride, outputs.device)
        distances = log_distances.clamp(max=5).exp() * strides
        boxes = torch.cat([points - distances[..., :2], points + distances[..., 2:]], -1)
        sampled = (each.permute(0, 3, 1, 2).float() for each in (detail, context))
        return Pyramid(logits, boxes, points, *sampled)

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

    def detect(
        self, pyramid: Pyramid, size_wh: tuple[int, int], min_score: float
    ) -> tuple[Tensor, ...]:
        """Class logits [B, QUERIES, classes], normalized cxcywh boxes, and objectness logits.

        Points that score under `min_score` get no second stage. Pictures get theirs one by one,
        so that no result depends on its batch.
        """
        pictures = (pyramid.of_picture(index) for index in range(len(pyramid.logits)))
        found = (self._detect_in(each, size_wh, min_score) for each in pictures)
        return tuple(torch.cat(each) for each in zip(*found, strict=True))

    def _detect_in(
        self, pyramid: Pyramid, size_wh: tuple[int, int], min_score: float
    ) -> tuple[Tensor, ...]:
        chosen = _proposals(pyramid.logits[0], pyramid.boxes[0], min_score)[None, :, None]
        is_padding, chosen = chosen < 0, chosen.clamp(min=0)
        second, boxes = self.second_stage(pyramid, rows_of(pyramid.boxes, chosen))
        logits = logit_of((logsigmoid(rows_of(pyramid.logits, chosen)) + logsigmoid(second)) / 2)
        classes = logits[..., :-1] * self.calibration[0] + self.calibration[1]
        boxes = xyxy_to_cxcywh((boxes / torch.tensor(size_wh * 2).to(boxes)).clamp(0, 1))
        more = 0, 0, 0, QUERIES - chosen.shape[1]
        classes, boxes, objectness = (
            pad(values.masked_fill(is_padding, blank), more, value=blank)
            for values, blank in ((classes, ABSENT), (boxes, 0), (logits[..., -1:], ABSENT))
        )
        return classes, boxes, objectness[..., 0]

    def start_from(self, starter: Mapping[str, Tensor]) -> None:
        """Take another expert's weights. Every class starts as its output for any object."""
        classes = self.classes
        rows = [-5] * classes + list(range(-5, 0))
        state = {k: v[rows] if k.startswith("predictors") else v for k, v in starter.items()}
        self.load_state_dict(self.state_dict() | state | {"calibration": self.calibration})
        for predictor in self.predictors:  # an object is of one class alone
            predictor.bias[:classes] -= math.log(classes)


def rows_of(values: Tensor, index: Tensor) -> Tensor:
    """`take_along_dim`, which PyTorch 2.11 cannot export for a count that depends on the data."""
    if exports_fixed_shapes():  # one picture; OpenVINO fails on a gather from a slice
        return values.index_select(1, index[0, :, 0])
    return values.gather(1, index.expand(-1, -1, values.shape[2]))


def _proposals(logits: Tensor, boxes: Tensor, min_score: float) -> Tensor:
    """Up to QUERIES indices of one picture's points. An export pads them to that many, with -1."""
    scores, best = logits.amax(1).topk(min(5 * QUERIES, logits.shape[0]))
    is_likely = (scores.sigmoid() >= min_score) | (scores == scores[:1])
    if exports_fixed_shapes():  # a matrix of all pairs takes the place of the operator
        scores, best = scores[: 2 * QUERIES], best[: 2 * QUERIES]
        ranks = (len(best) - torch.arange(len(best))) * is_likely[: len(best)].float()
        kept = greedy_nms(ranks, box_iou(boxes[best], boxes[best]) > _PROPOSAL_IOU)
        ranks, order = (ranks * kept).topk(min(QUERIES, len(best)))
        return torch.where(ranks > 0, best[order], -1)
    if torch.compiler.is_exporting():
        kept = nms(boxes[best], scores, _PROPOSAL_IOU)
        return pad(torch.where(is_likely, best, -1)[kept], (0, QUERIES), value=-1)[:QUERIES]
    likely = int(is_likely.sum())
    for count in (min(2 * QUERIES, likely), likely):  # NMS takes quadratic time; few often do
        kept = nms(boxes[best[:count]], scores[:count], _PROPOSAL_IOU)
        if len(kept) >= QUERIES or count == likely:
            break
    return best[kept[:QUERIES]]


def _predictor(width: int, outputs: int, logit: float, box_bias: float) -> nn.Linear:
    layer = nn.Linear(width, outputs + 4)
    nn.init.normal_(layer.weight, std=0.01)
    layer.bias.data = torch.tensor([float(logit)] * outputs + [box_bias] * 4)
    return layer


def resized(features: Tensor, size_hw: Sequence[int]) -> Tensor:
    if not torch.compiler.is_exporting() and tuple(features.shape[2:]) == tuple(size_hw):
        return features
    return interpolate(features, tuple(size_hw), mode="bilinear")


def _points(
    sizes_hw: Sequence[Sequence[int]], middle_stride: int, device: torch.device
) -> tuple[Tensor, Tensor]:
    """The centre [N, 2] and the stride [N, 1] of every cell of three levels."""
    cells = []
    for size, stride in zip(sizes_hw, (middle_stride * f for f in (0.5, 1, 2)), strict=True):
        ys, xs = ((torch.arange(count, device=device) + 0.5) * stride for count in size)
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
