"""A branch's last word on its boxes: a correction, solved from the features pooled inside them."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torchvision.ops import box_iou

from hf_iod.data.records import Sample
from hf_iod.methods.append_only.pooling import pool
from hf_iod.methods.lesson import Lesson
from hf_iod.methods.losses import to_corners
from hf_iod.training.batches import fractions
from hf_iod.training.frames import Frames

RIDGE = 1.0
MAX_EXAMPLES = 4_000
_BOXES_AN_OBJECT = 3
_NEAR = 0.3


class Refiner(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(width, 4).requires_grad_(False)
        nn.init.zeros_(self.offsets.weight)
        nn.init.zeros_(self.offsets.bias)

    def forward(self, maps: list[Tensor], boxes: Tensor) -> Tensor:
        offsets = self.offsets(pool(maps, boxes).to(self.offsets.weight.dtype)).clamp(-0.7, 0.7)
        centres, sizes = boxes[..., :2], boxes[..., 2:]
        return torch.cat(
            [centres + offsets[..., :2] * sizes, sizes * offsets[..., 2:].exp()], -1
        ).clamp(0, 1)

    def fit(self, lesson: Lesson, branch: nn.Module, samples: Sequence[Sample]) -> None:
        """R-CNN's box regression, on the branch's boxes that lie near an object."""
        samples = lesson.with_objects(samples)
        samples = samples[:: -(-len(samples) * 4 // MAX_EXAMPLES)]
        quota = 2 * MAX_EXAMPLES // len(samples)

        def read(sample: Sample, frames: Frames) -> tuple[Tensor, Tensor]:
            queries = frames.decode(branch)
            boxes = queries.boxes[0].float()
            truth = fractions(sample.only(lesson.classes)).to(boxes.device)
            iou, nearest = box_iou(to_corners(boxes), to_corners(truth)).max(1)
            count = min(_BOXES_AN_OBJECT * len(truth), quota)
            near = (iou > _NEAR).nonzero()[:, 0]
            near = near[queries.objectness[0, near].argsort(descending=True)[:count]]
            found, wanted = boxes[near], truth[nearest[near]]
            shift, growth = (
                (wanted[:, :2] - found[:, :2]) / found[:, 2:],
                wanted[:, 2:] / found[:, 2:],
            )
            return pool(frames.maps, found[None])[0].cpu(), torch.cat(
                [shift, growth.log()], 1
            ).cpu()

        pairs = lesson.store.map(read, samples, "solving the box head")
        features, offsets = (torch.cat(each) for each in zip(*pairs, strict=True))
        stride = max(-(-len(features) // MAX_EXAMPLES), 1)
        features, offsets = features[::stride], offsets[::stride]
        if len(features):
            mean = features.mean(0)
            centred = features - mean
            gram = centred @ centred.T + RIDGE * torch.eye(len(centred))
            weight = torch.linalg.solve(gram, offsets - offsets.mean(0)).T @ centred
            self.offsets.weight.copy_(weight)
            self.offsets.bias.copy_(offsets.mean(0) - weight @ mean)
