"""Training an expert on views, which are drawn afresh and pass through a buffer of fixed size."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from hf_iod.detectors.runtime import Runtime
from hf_iod.methods.append_only.heads.network import Expert
from hf_iod.methods.append_only.training.expert_losses import Objects, expert_losses
from hf_iod.methods.append_only.training.views import Views
from hf_iod.modeling.features import Features
from hf_iod.training.feature_store import FeatureStore
from hf_iod.training.loop import Objective, Stage, Step
from hf_iod.training.losses import Losses, sum_losses
from hf_iod.training.optimizers import Muon, Optimization
from hf_iod.training.run import Run
from hf_iod.training.trainer import Trainer

MUON_LR, ADAM_LR = 0.02, 5e-3
BUFFER_VIEWS = 256  # over all processes; each takes about 4 MB
_STANDARDIZING_VIEWS = 48

Buffered = tuple[list[Tensor], Objects, tuple[int, int]]  # a view's maps, objects and size
Inputs = Callable[[Features], list[Tensor]]


@dataclass(frozen=True)
class Schedule:
    steps: int
    batch_size: int
    reuse: int  # the steps that a view is in: its features cost several times as much as a step
    rate: float = 1.0  # a factor on the learning rates
    weight_decay: float = 0.1

    @property
    def gap(self) -> int:
        """How many new views each place in the batch gets between two uses of one."""
        most = min(BUFFER_VIEWS / self.batch_size, self.steps / self.reuse / 8)
        return math.ceil(most / self.reuse)

    def views_at(self, step: int) -> list[int]:
        """A view keeps its place in the batch, so one process alone needs its features."""
        turns = (divmod(step + place, self.reuse) for place in range(self.batch_size))
        return [
            (fresh + use * self.gap) * self.batch_size + place
            for place, (fresh, use) in enumerate(turns)
        ]


class ExpertObjective(Objective):
    """An item of a batch is the number of a view."""

    def __init__(
        self, expert: Expert, inputs: Inputs, store: FeatureStore, schedule: Schedule, views: Views
    ) -> None:
        super().__init__()
        self.expert, self.inputs, self.store = expert, inputs, store
        self.views, self.schedule = views, schedule
        self.dtype = training_dtype(store.run)
        self._buffer: dict[int, Buffered] = {}

    def forward(self, part: Sequence[int], step: Step) -> Losses:
        oldest = step.index // self.schedule.reuse * self.schedule.batch_size
        self._buffer = {number: view for number, view in self._buffer.items() if number >= oldest}
        by_shape, losses = defaultdict(list), []
        for number in part:
            seed = hash((step.seed, number)) % 2**63
            maps, objects = self.views.window_of(*self._view(number), seed)
            by_shape[maps[0].shape].append((maps, objects, seed))
        for group in by_shape.values():
            levels, views, seeds = zip(*group, strict=True)
            batch = [
                torch.stack(level).to(self.dtype).permute(0, 3, 1, 2)
                for level in zip(*levels, strict=True)
            ]
            with torch.autocast("cpu", enabled=self.dtype == torch.bfloat16):
                pyramid = self.expert.first_stage(batch)
                losses.append(expert_losses(self.expert, pyramid, views, seeds))
        return sum_losses(losses, 5 * len(step.batch))

    @torch.no_grad()
    def _view(self, number: int) -> Buffered:
        """Its maps are [H, W, C], as the lateral layers read them."""
        if number not in self._buffer:
            pixels, objects = self.views[number]
            maps = self.inputs(self.store.features_of(pixels))
            levels = [level[0].permute(1, 2, 0).bfloat16().contiguous() for level in maps]
            self._buffer[number] = levels, objects, (pixels.shape[2], pixels.shape[1])
        return self._buffer[number]


def standardize_inputs(expert: Expert, inputs: Inputs, store: FeatureStore, views: Views) -> None:
    standardize_laterals(
        expert, (inputs(store.features_of(views[n][0])) for n in range(_STANDARDIZING_VIEWS))
    )


def standardize_laterals(expert: Expert, maps: Iterable[list[Tensor]]) -> None:
    """Give them each channel's mean and deviation, from the inputs of a few views."""
    rows = ([level[0].flatten(1).T[::5].clone() for level in each] for each in maps)
    lateral: Any
    for lateral, parts in zip(expert.laterals, zip(*rows, strict=True), strict=True):
        deviation, mean = torch.std_mean(torch.cat(parts), 0, correction=0)
        # The floor keeps rarely active channels from being blown up; wide inputs are damped.
        floored = deviation + 0.3 * deviation.mean() + 1e-6
        lateral.mean.copy_(mean)
        lateral.deviation.copy_(floored * (len(mean) / 384) ** 0.25)


class ExpertTraining:
    """One schedule, which may be run in stretches that have views of their own."""

    def __init__(
        self, trainer: Trainer, name: str, expert: Expert, inputs: Inputs, schedule: Schedule
    ) -> None:
        self._objective = partial(ExpertObjective, expert, inputs, trainer.store, schedule)
        optimizers = expert_optimizers(expert, schedule, training_dtype(trainer.run))
        optimization = Optimization(optimizers, "linear", 0.03)
        self._stage = Stage(name, schedule.views_at, optimization, schedule.steps)
        self._trainer, self._done = trainer, 0

    def until(self, share: float, views: Views) -> None:
        start, self._done = self._done, math.ceil(share * self._stage.steps)
        self._trainer.fit(
            self._objective(views), replace(self._stage, start=start, stop=self._done)
        )


def training_dtype(run: Run) -> torch.dtype:
    """bf16 where the run, or the CPU's runtime, has it."""
    on_cpu = run.device.type == "cpu" and Runtime(run.options.precision).uses_bf16()
    return torch.bfloat16 if on_cpu or run.precision == "bf16" else torch.float32


def expert_optimizers(
    expert: Expert, schedule: Schedule, dtype: torch.dtype
) -> list[torch.optim.Optimizer]:
    """As Muon's authors advise, it gets the hidden matrices, and Adam the rest."""
    matrices, others = list[Any](), list[Any]()
    for name, parameter in expert.named_parameters():
        is_hidden = parameter.ndim > 1 and not name.startswith("predictors")
        (matrices if is_hidden else others).append(parameter)
    muon = Muon(matrices, schedule.rate * MUON_LR, schedule.weight_decay, dtype)
    adam = torch.optim.Adam(others, schedule.rate * ADAM_LR, (0.9, 0.99), fused=True)
    return [muon, adam]
