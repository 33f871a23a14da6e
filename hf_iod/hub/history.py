"""A model's saved form: a manifest, and for each task the tensors that it added or changed."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import safetensors.numpy

from hf_iod.errors import ModelError
from hf_iod.hub.adapter_files import WEIGHTS, as_our_names, as_peft_names, part_of
from hf_iod.hub.manifest import AdapterRecord, Manifest, Task

if TYPE_CHECKING:  # PyTorch takes seconds to import, which `info`, `edit` and `push` do without
    from torch import Tensor

PROCESSOR = "preprocessor_config.json"
CARD = "README.md"
_IMAGE_DIGESTS = "training_image_digests"  # in a task's file, but no part of the network


@dataclass(frozen=True)
class History:
    """A revision with all those before it. `weights` has their safetensors files, by path."""

    manifest: Manifest
    weights: dict[str, bytes] = field(default_factory=dict, repr=False)

    def verified(self, source: object) -> Self:
        for name, checksum in weights_files(self.manifest).items():
            if hashlib.sha256(self.weights[name]).hexdigest() != checksum:
                raise ModelError(
                    f"'{source}': {name} is truncated or altered: its checksum is not the one "
                    "recorded when it was saved."
                )
        return self

    def until(self, revision: str | None) -> Self:
        manifest = self.manifest.until(revision)
        weights = {name: self.weights[name] for name in weights_files(manifest)}
        return replace(self, manifest=manifest, weights=weights)

    def tensors(self) -> dict[str, Tensor]:
        """The files of the tasks in effect, laid over each other in order."""
        return {k: v for file in self._files() for k, v in file.items() if k != _IMAGE_DIGESTS}

    def image_digests(self) -> set[int]:
        """Those of the images that the tasks in effect trained on. Format version 1 has none."""
        files = (file for file in self._files() if _IMAGE_DIGESTS in file)
        return {digest for file in files for digest in file[_IMAGE_DIGESTS].tolist()}

    def _files(self) -> list[dict[str, Tensor]]:
        return list(map(self.tensors_of, self.manifest.state().tasks))

    def tensors_of(self, number: int) -> dict[str, Tensor]:
        """What one task's files hold."""
        from safetensors.torch import load

        tensors = load(self.weights[weights_file(number)])
        for record in self.manifest.tasks[number - 1].adapters:
            tensors |= as_our_names(record, load(self.weights[weights_file(number, record)]))
        return tensors

    def extended(
        self, task: Task, tensors: dict[str, Tensor], image_digests: Collection[int] = ()
    ) -> Self:
        """The next revision, whose files hold the `tensors` that it added or changed.

        They must have all of each set in `task.adapters`, since PEFT reads a set from one file.
        """
        task, number = task.model_copy(deep=True), len(self.manifest.tasks) + 1
        rest, files = dict(tensors), dict[str, bytes]()
        for record in task.adapters:
            own = {name: rest.pop(name) for name in part_of(record, tensors)}
            files[weights_file(number, record)] = content = self._file_of(
                as_peft_names(record, own), ()
            )
            record.sha256 = hashlib.sha256(content).hexdigest()
        content = safetensors.numpy.save({})
        if rest or image_digests:
            content = self._file_of(rest, image_digests)
        files[weights_file(number)], task.sha256 = content, hashlib.sha256(content).hexdigest()
        manifest = self.manifest.model_copy(update={"tasks": [*self.manifest.tasks, task]})
        return replace(self, manifest=manifest, weights=self.weights | files)

    def _file_of(self, tensors: dict[str, Tensor], image_digests: Collection[int]) -> bytes:
        import safetensors.torch
        import torch

        file = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
        if image_digests and (new := set(image_digests) - self.image_digests()):
            file[_IMAGE_DIGESTS] = torch.tensor(sorted(new), dtype=torch.int64)
        return safetensors.torch.save(file)


def weights_file(number: int, adapter: AdapterRecord | None = None) -> str:
    return f"task-{number}/" + (f"{adapter.name}/{WEIGHTS}" if adapter else "weights.safetensors")


def weights_files(manifest: Manifest) -> dict[str, str]:
    """Every task's, with their checksums."""
    return {
        weights_file(number, adapter): (adapter or task).sha256
        for number, task in enumerate(manifest.tasks, 1)
        for adapter in (None, *task.adapters)
    }
