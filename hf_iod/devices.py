"""The device that a command runs on."""

import torch

from hf_iod.errors import OptionError


def resolve_device(name: str) -> torch.device:
    """`auto` is the machine's accelerator if it has one, and else the CPU."""
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    if name == "auto":
        return accelerator or torch.device("cpu")
    if name != "cpu" and (accelerator is None or accelerator.type != name):
        raise OptionError(f"--device {name}: PyTorch finds no such device on this machine.")
    return torch.device(name)
