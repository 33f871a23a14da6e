"""Training a student on ever new views of pictures that its teacher has labelled."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from hf_iod.methods.append_only.training.expert import (
    Schedule,
    expert_optimizers,
    standardize_laterals,
    training_dtype,
)
from hf_iod.methods.append_only.training.expert_losses import expert_losses
from hf_iod.methods.append_only.training.views import Views
from hf_iod.methods.student.configuration import SIZES, DistillOptions
from hf_iod.methods.student.modeling import StudentNetwork
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.loop import LookAhead, Objective, Stage, Step, min_batch_size
from hf_iod.training.losses import Losses, sum_losses
from hf_iod.training.optimizers import Optimization
from hf_iod.training.trainer import Trainer

EFFORTS = {"quick": 175, "normal": 700, "max": 2800}  # views, for the root of the pictures
BACKBONE_LR, EXPERT_RATE = 5e-5, 0.5


class StudentObjective(Objective):
    """An item of a batch is the number of a view."""

    def __init__(self, student: StudentNetwork, store: FeatureStore, views: Views) -> None:
        super().__init__()
        self.student, self.store, self.views = student, store, LookAhead(lambda n, _: views[n])
        self.dtype = training_dtype(store.run)

    def expect(self, part: Sequence[int], step: Step) -> None:
        self.views.start(part, step)

    def forward(self, part: Sequence[int], step: Step) -> Losses:
        by_shape, losses, expert = defaultdict(list), [], self.student.expert
        for number, (pixels, objects) in zip(part, self.views.take(part, step), strict=True):
            by_shape[pixels.shape].append((pixels, objects, hash((step.seed, number)) % 2**63))
        for group in by_shape.values():
            pictures, targets, seeds = zip(*group, strict=True)
            pixel_values = self.store.pixel_values(torch.stack(pictures))
            with torch.autocast("cpu", enabled=self.dtype == torch.bfloat16):
                pyramid = expert.first_stage(self.student.maps_of(pixel_values))
                losses.append(expert_losses(expert, pyramid, targets, seeds))
        return sum_losses(losses, 5 * len(step.batch))


def train_student(
    student: StudentNetwork,
    start: Mapping[str, Tensor],
    views: Views,
    pictures: int,
    trainer: Trainer,
    options: DistillOptions,
) -> None:
    """`start` is an expert of one class, on other inputs. BatchNorm keeps its statistics."""
    store, expert = trainer.store, student.expert
    expert.start_from({k: v for k, v in start.items() if not k.startswith("laterals")})
    standardize_laterals(
        expert, (student.maps_of(store.pixel_values(views[n][0])[None]) for n in range(48))
    )
    size = max(options.batch_size, min_batch_size(trainer.run))
    count = EFFORTS[options.effort] * SIZES[options.size].views * max(pictures**0.5, pictures / 50)
    steps = min(math.ceil(count / size), options.max_steps or math.ceil(count))
    body = torch.optim.AdamW(student.body.parameters(), BACKBONE_LR, weight_decay=0.05, fused=True)
    schedule = Schedule(steps, size, 1, EXPERT_RATE)
    optimizers = [*expert_optimizers(expert, schedule, training_dtype(trainer.run)), body]
    stage = Stage(
        "student",
        lambda step: range(step * size, (step + 1) * size),
        Optimization(optimizers, "linear", 0.03),
        steps,
    )
    trainer.fit(StudentObjective(student, store, views), stage)
