"""One run of learning: its processes, its progress, and its scratch space on disk."""

import hashlib
import os
import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import torch
from accelerate import Accelerator, DistributedDataParallelKwargs
from accelerate.state import AcceleratorState
from accelerate.tracking import get_available_trackers
from accelerate.utils import gather_object
from filelock import FileLock, Timeout
from huggingface_hub import constants
from torch import Tensor

from hf_iod.errors import ModelError, OptionError
from hf_iod.options import RunOptions
from hf_iod.training.cache import TensorCache
from hf_iod.training.memory import reusing_memory

T = TypeVar("T")
R = TypeVar("R")


@dataclass
class Run:
    accelerator: Accelerator
    options: RunOptions
    cache: TensorCache | None = None
    scratch: Path | None = None
    logged_steps: int = 0

    @property
    def device(self) -> torch.device:
        return self.accelerator.device

    @property
    def is_main(self) -> bool:
        return self.accelerator.is_main_process

    def log(self, values: dict[str, float]) -> None:
        self.logged_steps += 1
        if self.options.report_to:
            self.accelerator.log(values, step=self.logged_steps)

    def share(self, items: Sequence[T]) -> Sequence[T]:
        """This process's part. Parts may differ in length: nothing is repeated to even them out."""
        return items[self.accelerator.process_index :: self.accelerator.num_processes]

    def gather(self, mine: list[R]) -> list[R]:
        """Every process's results for its `share`, back in the order of the items."""
        count = self.accelerator.num_processes
        parts = gather_object([mine]) if count > 1 else [mine]
        return [parts[i % count][i // count] for i in range(sum(map(len, parts)))]

    def total(self, tensor: Tensor) -> Tensor:
        """The sum over processes."""
        if self.accelerator.num_processes == 1:
            return tensor.detach()
        return self.accelerator.reduce(tensor.detach().to(self.device), "sum").to(tensor.device)

    def on_main(self, action: Callable[[], object]) -> None:
        if self.is_main:
            action()
        self.accelerator.wait_for_everyone()


def plain_run() -> Run:
    """For work that learns nothing and keeps nothing."""
    return Run(Accelerator(), RunOptions())


@contextmanager
def learning_run(model_folder: Path, options: RunOptions) -> Iterator[Run]:
    """Holds the model folder for this run alone. Cached features go however it ends."""
    accelerator = _accelerator(options)
    key = hashlib.sha256(os.fsencode(model_folder.resolve())).hexdigest()[:20]
    scratch = Path(constants.HF_ASSETS_CACHE) / "hf-iod" / key
    with ExitStack() as stack:
        if accelerator.is_main_process:
            _claim(scratch, model_folder, stack)
        accelerator.wait_for_everyone()
        features = Path(options.cache_dir or scratch / "features")
        cache = TensorCache(features, int(options.cache_gb * 2**30), accelerator.num_processes)
        if options.report_to:
            accelerator.init_trackers("hf-iod")
            for tracker in accelerator.trackers if accelerator.is_main_process else ():
                stack.callback(tracker.finish)
        stack.enter_context(reusing_memory())
        yield Run(accelerator, options, cache, scratch)
        accelerator.wait_for_everyone()


def _accelerator(options: RunOptions) -> Accelerator:
    available = [str(tracker) for tracker in get_available_trackers()]
    if missing := [name for name in options.report_to or () if name not in available]:
        raise OptionError(
            f"The tracker '{missing[0]}' is not installed. "
            f"Installed: {', '.join(available) or 'none'}."
        )
    precision: str = options.mixed_precision
    if precision == "auto":
        has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(False)
        precision = os.environ.get("ACCELERATE_MIXED_PRECISION", "bf16" if has_bf16 else "no")
    AcceleratorState._reset_state()  # or a process could never change its precision
    # Alternating phases, and the layers that a family skips, leave some parameters unused.
    ddp = DistributedDataParallelKwargs(find_unused_parameters=True, broadcast_buffers=False)
    return Accelerator(
        mixed_precision=precision,
        gradient_accumulation_steps=1,  # the loop divides batches itself
        log_with=options.report_to,
        project_dir=options.logging_dir if options.report_to else None,
        kwargs_handlers=[ddp],
    )


def _claim(scratch: Path, model_folder: Path, stack: ExitStack) -> None:
    scratch.mkdir(parents=True, exist_ok=True)
    try:  # the short wait outlasts another run's look for abandoned features
        stack.enter_context(FileLock(scratch.with_suffix(".lock"), timeout=2))
    except Timeout:
        raise ModelError(f"Another run is learning into '{model_folder}'; wait for it.") from None
    stack.callback(_clear_features, scratch)
    for features in scratch.parent.glob("*/features"):  # left by runs that were killed
        with suppress(Timeout), FileLock(features.parent.with_suffix(".lock"), timeout=0):
            _clear_features(features.parent)


def _clear_features(scratch: Path) -> None:
    shutil.rmtree(scratch / "features", ignore_errors=True)
    with suppress(OSError):  # it stays if it has checkpoints
        scratch.rmdir()
