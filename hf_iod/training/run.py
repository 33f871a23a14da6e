"""One run: its processes, its precision, its trackers and its scratch space on disk.

It uses Accelerate's `PartialState` and no `Accelerator`, whose precision is one setting for the
whole process: a caller's own Accelerator, made before or after, is left alone.

Only gradients travel through the launcher's process group, which under NCCL aborts a wait of ten
minutes. All else goes through a Gloo group that waits for as long as the other process lives.
"""

import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.tracking import LOGGER_TYPE_TO_CLASS, get_available_trackers
from accelerate.utils import parse_flag_from_env
from filelock import FileLock, Timeout
from torch import Tensor, distributed

from hf_iod.devices import resolve_device
from hf_iod.errors import OptionError
from hf_iod.hub.folder import exclusive_use, scratch_of
from hf_iod.options import RunOptions
from hf_iod.training.cache import TensorCache

T = TypeVar("T")
_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_LONGEST_WAIT = timedelta(days=7)


@dataclass
class Run:
    processes: PartialState
    device: torch.device
    options: RunOptions
    precision: str = "no"
    cache: TensorCache | None = None
    scratch: Path | None = None
    trackers: list[Any] = field(default_factory=list)
    logged_steps: int = 0

    @property
    def is_main(self) -> bool:
        return self.processes.is_main_process

    @property
    def world_size(self) -> int:
        return self.processes.num_processes

    def autocast(self) -> torch.autocast:
        dtype = _DTYPES.get(self.precision)
        return torch.autocast(self.device.type, dtype, enabled=dtype is not None)

    def log(self, values: dict[str, float]) -> None:
        self.logged_steps += 1
        for tracker in self.trackers:
            tracker.log(values, step=self.logged_steps)

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part. Parts may differ in length: nothing is repeated to even them out."""
        return items[self.processes.process_index :: self.world_size]

    def gather(self, mine: list[T]) -> list[T]:
        """Every process's results for its `shard`, back in the order of the items."""
        count = self.world_size
        parts = [mine] * count
        if count > 1:
            distributed.all_gather_object(parts, mine, group=_patient_group())
        return [parts[i % count][i // count] for i in range(sum(map(len, parts)))]

    def all_reduce(self, tensor: Tensor) -> Tensor:
        """The sum over processes."""
        if self.world_size == 1:
            return tensor.detach()
        total = tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        distributed.all_reduce(total, group=_patient_group())
        return total.to(tensor.device)

    def wait_for_everyone(self) -> None:
        if self.world_size > 1:
            distributed.barrier(group=_patient_group())

    def on_main(self, action: Callable[[], object]) -> None:
        if self.is_main:
            action()
        self.wait_for_everyone()


@cache
def _patient_group() -> Any:
    return distributed.new_group(backend="gloo", timeout=_LONGEST_WAIT)


def plain_run(options: RunOptions | None = None) -> Run:
    """For work that learns nothing and keeps nothing."""
    options = options or RunOptions()
    on_cpus = options.device == "cpu" and "LOCAL_RANK" in os.environ
    processes = PartialState(on_cpus or parse_flag_from_env("ACCELERATE_USE_CPU"))
    if processes.num_processes > 1:
        _patient_group()  # made now, while no process is far ahead of another
    by_launcher = options.device == "auto" or processes.num_processes > 1
    return Run(
        processes, processes.device if by_launcher else resolve_device(options.device), options
    )


@contextmanager
def learning_run(model_folder: Path, options: RunOptions) -> Iterator[Run]:
    """Holds the model folder for this run alone. Cached features go however it ends."""
    run = plain_run(options)
    run.precision = _precision(options.mixed_precision, run.device)
    with ExitStack() as stack:
        run.scratch = scratch_of(model_folder)
        if run.is_main:
            stack.enter_context(exclusive_use(model_folder))
            _clear_abandoned_features(run.scratch.parent)
            stack.callback(_clear_features, run.scratch)
        run.wait_for_everyone()
        features = Path(options.cache_dir or run.scratch / "features")
        run.cache = TensorCache(features, int(options.cache_gb * 2**30), run.world_size)
        for name in options.report_to or ():
            tracker = _tracker(name, options.logging_dir)
            if run.is_main:
                tracker.start()
                stack.callback(tracker.finish)
                run.trackers.append(tracker)
        yield run
        run.wait_for_everyone()


def _precision(asked: str, device: torch.device) -> str:
    if asked == "auto":
        has_bf16 = device.type == "cuda" and torch.cuda.is_bf16_supported(False)
        asked = os.environ.get("ACCELERATE_MIXED_PRECISION", "bf16" if has_bf16 else "no")
    return "no" if (asked, device.type) == ("fp16", "cpu") else asked


def _tracker(name: str, logging_dir: str) -> Any:
    available = [str(tracker) for tracker in get_available_trackers()]
    if name not in available:
        raise OptionError(
            f"The tracker '{name}' is not installed. Installed: {', '.join(available) or 'none'}."
        )
    kind = LOGGER_TYPE_TO_CLASS[name]
    return kind("hf-iod", logging_dir) if kind.requires_logging_directory else kind("hf-iod")


def _clear_abandoned_features(home: Path) -> None:
    """Those of runs that were killed."""
    for features in home.glob("*/features"):
        with suppress(Timeout), FileLock(features.parent.with_suffix(".lock"), timeout=0):
            _clear_features(features.parent)


def _clear_features(scratch: Path) -> None:
    shutil.rmtree(scratch / "features", ignore_errors=True)
    with suppress(OSError):  # it stays if it has checkpoints
        scratch.rmdir()
