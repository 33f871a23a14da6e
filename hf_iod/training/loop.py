"""The training loop. A batch depends on the seed and the step alone, and each process takes a
part of it, so several processes, accumulation and resuming all follow the path of a plain run."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from hf_iod.console import progress
from hf_iod.errors import TrainingError
from hf_iod.training.checkpoints import Checkpoint
from hf_iod.training.run import Run

WEIGHT_DECAY = 1e-4
MAX_GRADIENT_NORM = 1.0
WARM_UP = 0.1


@dataclass(frozen=True)
class Step:
    index: int
    seed: int  # the same on every process
    batch: Sequence[Any]  # all of it, for normalising
    share: float  # of the batch, in the part at hand


class Objective(nn.Module):
    """Losses for a part of a batch. The parts' losses must add up to the whole batch's."""

    def forward(self, part: Sequence[Any], step: Step) -> dict[str, Tensor]:
        raise NotImplementedError

    def end_step(self) -> None:
        """Called on every process after the update."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training."""

    name: str
    steps: int
    draw: Callable[[int], Sequence[Any]]  # a step's batch
    groups: list[tuple[list[nn.Parameter], float]]  # with their learning rates
    seed: int

    @property
    def parameters(self) -> list[nn.Parameter]:
        return [parameter for group, _ in self.groups for parameter in group]


def slots(run: Run) -> int:
    """The parts that a batch is cut into, which is also the smallest batch."""
    return run.accelerator.num_processes * run.options.gradient_accumulation_steps


def train(run: Run, objective: Objective, stage: Stage, checkpoint: Checkpoint) -> None:
    groups = [{"params": group, "lr": lr, "peak": lr} for group, lr in stage.groups if group]
    with _trainable(stage.parameters):
        optimizer = torch.optim.AdamW(groups, weight_decay=WEIGHT_DECAY, fused=True)
        wrapped, optimizer = run.accelerator.prepare(objective, optimizer)
        done = checkpoint.restore(objective, optimizer, run.accelerator.scaler)
        for index in progress(range(done, stage.steps), stage.name, stage.steps, done):
            for group in optimizer.param_groups:
                group["lr"] = group["peak"] * _schedule(index, stage.steps)
            terms = _backward(run, wrapped, stage, index)
            run.accelerator.clip_grad_norm_(stage.parameters, MAX_GRADIENT_NORM)
            optimizer.step()
            optimizer.zero_grad()
            objective.end_step()
            run.log({f"{stage.name}/{name}": value for name, value in terms.items()})
            if run.is_main and ((index + 1) % run.options.checkpoint_every == 0):
                checkpoint.save(index + 1, objective, optimizer, run.accelerator.scaler)
    run.accelerator.free_memory()


def _backward(run: Run, objective: nn.Module, stage: Stage, index: int) -> dict[str, float]:
    batch = stage.draw(index)
    mine, parts = run.share(batch), run.options.gradient_accumulation_steps
    sums: dict[str, Tensor] = {}
    for number in range(parts):
        part = mine[number::parts]
        step = Step(index, hash((stage.seed, index)) % 2**63, batch, len(part) / len(batch))
        with run.accelerator.no_sync(objective) if number < parts - 1 else nullcontext():
            terms = objective(part, step)
            # Gradients are averaged over processes, and the parts' losses are meant to be summed.
            run.accelerator.backward(sum(terms.values()) * run.accelerator.num_processes)
        sums = {name: value.detach().float() + sums.get(name, 0) for name, value in terms.items()}
    totals = dict(zip(sums, run.total(torch.stack(list(sums.values()))).tolist(), strict=True))
    if not all(map(math.isfinite, totals.values())):
        terms_text = ", ".join(f"{name} = {value:.4g}" for name, value in totals.items())
        raise TrainingError(
            f"The loss is not finite at step {index + 1} of '{stage.name}': {terms_text}. "
            "Nothing was saved. Try a lower learning rate."
        )
    return totals


def _schedule(index: int, steps: int) -> float:
    """A linear rise, then half a cosine."""
    rising = max(round(steps * WARM_UP), 1)
    if index < rising:
        return (index + 1) / rising
    return (1 + math.cos(math.pi * (index - rising) / (steps - rising))) / 2


@contextmanager
def _trainable(parameters: list[nn.Parameter]) -> Iterator[None]:
    """Outside a stage nothing has a gradient, so nothing can be trained by accident."""
    try:
        for parameter in parameters:
            parameter.requires_grad_(True)
        with torch.enable_grad():
            yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(False).grad = None
