"""A model's saved form: a manifest, and for each task the tensors that it added or changed."""

import hashlib
import json
from dataclasses import dataclass, field, replace
from typing import Any, Self

import safetensors.torch
import torch
from pydantic import BaseModel
from torch import Tensor

from hf_iod.data.transforms import InputFormat
from hf_iod.detectors.pinning import Pin
from hf_iod.errors import ModelError, first_line, suggestion

FORMAT_VERSION = 1
CONFIG = "config.json"
PROCESSOR = "preprocessor_config.json"
CARD = "README.md"
MODEL_TYPE_PREFIX = "hf_iod_"


class Task(BaseModel):
    classes: list[str]
    structure: dict[str, Any] = {}  # what the method needs to build the task's modules again
    helper: Pin | None = None  # a further pretrained model that the task depends on
    options: dict[str, Any] = {}
    dataset: str = ""  # a fingerprint, not a path
    train_splits: list[str] = []
    train_images: int = 0
    trained_parameters: int = 0
    notes: list[str] = []
    held_out: str = ""
    metrics: dict[str, Any] | None = None
    sha256: str = ""


class Manifest(BaseModel):
    format_version: int = FORMAT_VERSION
    method: str
    base: Pin
    input_format: InputFormat
    settings: dict[str, Any] = {}
    base_classes: list[str] = []
    tasks: list[Task] = []

    @property
    def classes(self) -> list[str]:
        return self.base_classes + [name for task in self.tasks for name in task.classes]

    @property
    def revisions(self) -> list[str]:
        return [f"task-{number}" for number in range(1, len(self.tasks) + 1)]

    def until(self, revision: str | None, source: object = "the model") -> Self:
        """The manifest as it was at a revision."""
        if revision in (None, "main"):
            return self
        if revision not in self.revisions:
            raise no_such_revision(source, str(revision), self.revisions)
        return self.model_copy(update={"tasks": self.tasks[: self.revisions.index(revision) + 1]})

    def to_config(self) -> dict[str, Any]:
        """The content of config.json, with what transformers looks for."""
        return {
            "model_type": model_type_of(self.method),
            **self.model_dump(mode="json"),
            "id2label": {str(index): name for index, name in enumerate(self.classes)},
            "label2id": {name: index for index, name in enumerate(self.classes)},
        }

    @classmethod
    def from_config(cls, content: bytes, source: object) -> Self:
        try:
            config = json.loads(content)
            if not str(config.get("model_type")).startswith(MODEL_TYPE_PREFIX):
                raise ModelError(f"'{source}' is not an hf-iod model.")
            if config["format_version"] > FORMAT_VERSION:
                raise ModelError(
                    f"'{source}' has format version {config['format_version']}, and this release "
                    f"reads up to {FORMAT_VERSION}. Upgrade hf-iod."
                )
            return cls.model_validate(config)
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise ModelError(f"'{source}' has a damaged {CONFIG} ({first_line(error)})") from None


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
        return {
            k: v for content in self.weights for k, v in safetensors.torch.load(content).items()
        }

    def extended(self, task: Task, state: dict[str, Tensor]) -> Self:
        """The next revision. Of `state`, it files only what differs from this one."""
        before = self.tensors()
        now = {name: tensor.cpu().contiguous().clone() for name, tensor in state.items()}
        changed = {k: v for k, v in now.items() if k not in before or not torch.equal(before[k], v)}
        content = safetensors.torch.save(changed)
        task = task.model_copy(update={"sha256": hashlib.sha256(content).hexdigest()})
        manifest = self.manifest.model_copy(update={"tasks": [*self.manifest.tasks, task]})
        return replace(self, manifest=manifest, weights=[*self.weights, content])


def model_type_of(method: str) -> str:
    return MODEL_TYPE_PREFIX + method.replace("-", "_")


def weights_file(revision: str) -> str:
    return f"{revision}/weights.safetensors"


def starts_with(manifest: Manifest, earlier: Manifest) -> bool:
    """Whether `earlier` is a revision of `manifest`, or the same one."""

    def identity(m: Manifest) -> list[Any]:
        tasks = [(task.classes, task.structure, task.sha256) for task in m.tasks]
        return [m.method, m.base.sha256, m.input_format, m.settings, m.base_classes, *tasks]

    return identity(manifest)[: len(identity(earlier))] == identity(earlier)


def no_such_revision(source: object, revision: str, revisions: list[str]) -> ModelError:
    known = ", ".join(revisions) or "none"
    hint = "" if revision.startswith("task-") else suggestion(revision, revisions)
    return ModelError(f"'{source}' has no revision '{revision}'. Its revisions: {known}.{hint}")
