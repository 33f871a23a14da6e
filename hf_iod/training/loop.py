"""The training loop. A batch depends on the seed and the step alone, and each process takes a
part of it, so several processes, accumulation and resuming all follow the path of a plain run."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from hf_iod.console import progress
from hf_iod.errors import TrainingError
from hf_iod.training.checkpoints import Checkpoint
from hf_iod.training.optimizers import Optimization
from hf_iod.training.run import Run

MAX_GRADIENT_NORM = 1.0
_LOADING_THREADS = 4


@dataclass(frozen=True)
class Step:
    index: int
    seed: int  # the same on every process
    batch: Sequence[Any]  # all of it, for normalising
    share: float  # of the batch, in the part at hand


class LookAhead:
    """Loads a step's items on threads, while the step before it runs."""

    def __init__(self, load: Callable[[Any, Step], Any]) -> None:
        self._load, self._pool = load, ThreadPoolExecutor(_LOADING_THREADS)
        self._started: dict[tuple[int, Any], Future[Any]] = {}

    def start(self, part: Sequence[Any], step: Step) -> None:
        for item in (each for each in part if (step.index, each) not in self._started):
            self._started[step.index, item] = self._pool.submit(self._load, item, step)

    def take(self, part: Sequence[Any], step: Step) -> list[Any]:
        self._started = {key: each for key, each in self._started.items() if key[0] >= step.index}
        self.start(part, step)
        return [self._started[step.index, item].result() for item in part]


class Objective(nn.Module):
    """Losses for a part of a batch. The parts' losses must add up to the whole batch's."""

    def forward(self, part: Sequence[Any], step: Step) -> dict[str, Tensor]:
        raise NotImplementedError

    def expect(self, part: Sequence[Any], step: Step) -> None:
        """Told of this process's part of the next batch, so that it can begin to load it."""

    def end_step(self) -> None:
        """Called on every process after the update."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training: the steps from `start` to `stop`, of a schedule of `steps`."""

    name: str
    batch_at: Callable[[int], Sequence[Any]]
    optimization: Optimization
    steps: int
    start: int = 0
    stop: int | None = None


def min_batch_size(run: Run) -> int:
    """The number of parts that a batch is cut into."""
    return run.world_size * run.options.gradient_accumulation_steps


def train(run: Run, objective: Objective, stage: Stage, checkpoint: Checkpoint, seed: int) -> None:
    optimization, stop = stage.optimization, stage.stop or stage.steps
    scaler = torch.amp.GradScaler(run.device.type, enabled=run.precision == "fp16")
    stateful = [*optimization.optimizers, scaler]
    with _trainable(optimization.parameters):
        done = checkpoint.restore(objective, stateful) or stage.start
        wrapped = _distributed(objective, run)
        schedulers = optimization.schedulers(stage.steps, done)
        steps = (
            Step(i, hash((seed, i)) % 2**63, stage.batch_at(i), 1.0) for i in range(done, stop)
        )
        for step, following in progress(
            pairwise(chain(steps, [None])), stage.name, stage.steps, done
        ):
            assert step
            if following:
                objective.expect(run.shard(following.batch), following)
            index, losses = step.index, _backward(run, wrapped, step, scaler)
            _require_finite(losses, index, stage.name)
            for optimizer in optimization.optimizers:
                scaler.unscale_(optimizer)
            nn.utils.clip_grad_norm_(optimization.parameters, MAX_GRADIENT_NORM)
            for optimizer in optimization.optimizers:
                scaler.step(optimizer)
                optimizer.zero_grad()
            scaler.update()
            for scheduler in schedulers:
                scheduler.step()
            objective.end_step()
            run.log({f"{stage.name}/{name}": value for name, value in losses.items()})
            if (index + 1) % run.options.checkpoint_every == 0:
                run.on_main(partial(checkpoint.save, index + 1, objective, stateful))


def _distributed(objective: Objective, run: Run) -> Any:
    if run.world_size == 1:
        return objective
    run.wait_for_everyone()  # DDP's own first exchange would not wait long
    # Alternating phases, and the layers that a family skips, leave some parameters unused.
    return DistributedDataParallel(objective, find_unused_parameters=True, broadcast_buffers=False)


def _backward(run: Run, objective: Any, step: Step, scaler: Any) -> dict[str, float]:
    """Returns each loss of the whole batch."""
    mine, parts = run.shard(step.batch), run.options.gradient_accumulation_steps
    sums: dict[str, Tensor] = {}
    for number in range(parts):
        part = mine[number::parts]
        share = len(part) / len(step.batch)
        with objective.no_sync() if run.world_size > 1 and number < parts - 1 else nullcontext():
            with run.autocast():
                losses = objective(part, Step(step.index, step.seed, step.batch, share))
            # Gradients are averaged over processes, and the parts' losses are meant to be summed.
            scaler.scale(sum(losses.values()) * run.world_size).backward()
        sums = {name: loss.detach().float() + sums.get(name, 0) for name, loss in losses.items()}
    return dict(zip(sums, run.all_reduce(torch.stack(list(sums.values()))).tolist(), strict=True))


def _require_finite(losses: dict[str, float], index: int, stage_name: str) -> None:
    if not all(map(math.isfinite, losses.values())):
        listing = ", ".join(f"{name} = {value:.4g}" for name, value in losses.items())
        raise TrainingError(
            f"The loss is not finite at step {index + 1} of '{stage_name}': {listing}. "
            "Nothing was saved. Try --mixed-precision no, or a lower --lr if the method has one."
        )


@contextmanager
def frozen(parameters: list[nn.Parameter]) -> Iterator[None]:
    """Leaves some of a stage's parameters out of a pass, and so out of that step's update."""
    try:
        for parameter in parameters:
            parameter.requires_grad_(False)
        yield
    finally:
        for parameter in parameters:
            parameter.requires_grad_(True)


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
