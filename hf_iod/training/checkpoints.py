"""Checkpoints of a task in progress. They lie outside the model folder, and go once it is saved."""

import io
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hf_iod.console import say
from hf_iod.detectors.adapters import learned_state
from hf_iod.errors import OptionError, TrainingError
from hf_iod.training.run import Run


@dataclass(frozen=True)
class Checkpoint:
    path: Path

    def save(self, steps_done: int, module: nn.Module, stateful: list[Any]) -> None:
        state = {
            "steps_done": steps_done,
            "module": learned_state(module),
            "stateful": [each.state_dict() for each in stateful],  # optimizers and the scaler
        }
        torch.save(state, content := io.BytesIO())  # its own writer hides why a write failed
        partial = self.path.with_suffix(".partial")
        try:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            partial.write_bytes(content.getbuffer())
            os.replace(partial, self.path)
        except OSError as error:
            raise TrainingError(
                f"Could not write the checkpoint {self.path}: {error.strerror}. Make room there, "
                "or set HF_ASSETS_CACHE to another folder, and repeat the command with --resume."
            ) from error

    def restore(self, module: nn.Module, stateful: list[Any]) -> int:
        """Returns how many steps are already done."""
        if not self.path.exists():
            return 0
        state = torch.load(self.path, map_location="cpu", weights_only=True)
        module.load_state_dict(state["module"], strict=False)  # the base's weights are not in it
        for each, saved in zip(stateful, state["stateful"], strict=True):
            each.load_state_dict(saved)
        return state["steps_done"]


class Checkpoints:
    """One task's checkpoints. `key` stands for its model, data and options."""

    def __init__(self, run: Run, key: str) -> None:
        assert run.scratch, "only a learning run has checkpoints"
        self._run, self._root, self._key = run, run.scratch / "checkpoints", key
        if not run.options.resume:
            self.clear()
        elif (self._root / key).exists():
            say("Resuming from the last checkpoint.")
        elif any(self._root.glob("*")):
            raise OptionError(
                "--resume: the interrupted run had other data or options. Give the same ones, "
                "or leave out --resume to start this task again."
            )
        run.wait_for_everyone()

    def of(self, stage_name: str) -> Checkpoint:
        return Checkpoint(self._root / self._key / f"{stage_name}.pt")

    def clear(self) -> None:
        self._run.on_main(lambda: shutil.rmtree(self._root, ignore_errors=True))
