"""Repeatable initialisation that leaves the caller's random generators as they were."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def seeded(seed: int, device: torch.device | None = None) -> Iterator[None]:
    """For draws on the CPU and on `device`. `torch.manual_seed` would reseed every GPU."""
    accelerators = [device] if device and device.type != "cpu" else []
    with torch.random.fork_rng(accelerators, device_type=device.type if device else "cpu"):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            torch.get_device_module(accelerator).manual_seed(seed)
        yield
