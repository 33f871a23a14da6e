"""A model's saved form: a manifest, and for each task the tensors that it added or changed."""

from __future__ import annotations

import hashlib
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

import safetensors.numpy

from hf_iod.errors import ModelError
from hf_iod.hub.manifest import Manifest, Task

if TYPE_CHECKING:  # PyTorch takes seconds to import, which `info`, `edit` and `push` do without
    from torch import Tensor

PROCESSOR = "preprocessor_config.json"
CARD = "README.md"
_IMAGE_DIGESTS = "training_image_digests"  # in a task's file, but no part of the network


@dataclass(frozen=True)
class History:
    """A revision with all those before it. `weights` holds each task's safetensors file."""

    manifest: Manifest
    weights: list[bytes] = field(default_factory=list, repr=False)

    def verified(self, source: object) -> Self:
        for name, task, content in zip(
            self.manifest.revisions, self.manifest.tasks, self.weights, strict=True
        ):
            if hashlib.sha256(content).hexdigest() != task.sha256:
                raise ModelError(
                    f"'{source}': {weights_file(name)} is truncated or altered: its checksum is "
                    "not the one recorded when it was saved."
                )
        return self

    def until(self, revision: str | None) -> Self:
        manifest = self.manifest.until(revision)
        return replace(self, manifest=manifest, weights=self.weights[: len(manifest.tasks)])

    def tensors(self) -> dict[str, Tensor]:
        """The files of the tasks in effect, laid over each other in order."""
        return {k: v for file in self._files() for k, v in file.items() if k != _IMAGE_DIGESTS}

    def image_digests(self) -> set[int]:
        """Those of the images that the tasks in effect trained on. Format version 1 has none."""
        files = (file for file in self._files() if _IMAGE_DIGESTS in file)
        return {digest for file in files for digest in file[_IMAGE_DIGESTS].tolist()}

    def _files(self) -> list[dict[str, Tensor]]:
        import safetensors.torch

        return [safetensors.torch.load(self.weights[n - 1]) for n in self.manifest.state().tasks]

    def extended(
        self, task: Task, tensors: dict[str, Tensor], image_digests: Collection[int] = ()
    ) -> Self:
        """The next revision, whose file holds the `tensors` that it added or changed."""
        content = safetensors.numpy.save({})
        if tensors or image_digests:
            content = self._file_of(tensors, image_digests)
        task = task.model_copy(update={"sha256": hashlib.sha256(content).hexdigest()})
        manifest = self.manifest.model_copy(update={"tasks": [*self.manifest.tasks, task]})
        return replace(self, manifest=manifest, weights=[*self.weights, content])

    def _file_of(self, tensors: dict[str, Tensor], image_digests: Collection[int]) -> bytes:
        import safetensors.torch
        import torch

        file = {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}
        if image_digests and (new := set(image_digests) - self.image_digests()):
            file[_IMAGE_DIGESTS] = torch.tensor(sorted(new), dtype=torch.int64)
        return safetensors.torch.save(file)


def weights_file(revision: str) -> str:
    return f"{revision}/weights.safetensors"
