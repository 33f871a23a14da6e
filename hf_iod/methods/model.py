"""What the models of all methods share: a frozen base, tasks added to it, saving and loading."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel
from transformers.utils import ModelOutput

from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import fetch
from hf_iod.detectors.transformer import Queries
from hf_iod.errors import ModelError
from hf_iod.hub.folder import save_history
from hf_iod.hub.history import History, Task, model_type_of
from hf_iod.hub.publish import push_history
from hf_iod.hub.remote import HUB_OPTIONS, open_history
from hf_iod.methods.lesson import Lesson
from hf_iod.training.frames import Frames

ABSENT = -1e4  # the logit of a class on a query that cannot have it


@dataclass
class IncrementalOutput(ModelOutput):
    logits: Tensor | None = None  # [B, Q, classes], before the sigmoid
    pred_boxes: Tensor | None = None  # [B, Q, 4], (cx, cy, w, h) as fractions
    unknown_logits: Tensor | None = None  # [B, Q]
    class_tasks: Tensor | None = None  # [B, classes]; the post-processor gets no config


Scored = tuple[Tensor, Tensor, Tensor]  # logits, boxes and unknown logits


class IncrementalConfig(PreTrainedConfig):
    """Mirrors the manifest, for the Auto classes. The model itself reads `history.manifest`."""


class IncrementalDetector(PreTrainedModel):
    """A method subclasses this, and fills in `build`, `grow`, `learn` and `score`."""

    config_class: Any
    main_input_name = "pixel_values"
    _supports_sdpa = True
    needs_pretrained_transformer: ClassVar[bool] = True
    newer_classes_win: ClassVar[bool] = False  # for methods that teach them to reject older ones
    adapts_backbone = False

    def __init__(self, history: History, detector: Detector, **hub_options: Any) -> None:
        super().__init__(self._config_of(history))
        self.history, self.detector, self.hub_options = history, detector, hub_options
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            self.build(**history.manifest.settings)
            for task in history.manifest.tasks:
                self.grow(task)
        if history.weights:
            self._load_learned(history.tensors())
        self.requires_grad_(False).eval()

    def build(self, **settings: Any) -> None:
        """Make the modules that exist before any task."""
        raise NotImplementedError

    def grow(self, task: Task) -> None:
        """Add a saved task's modules; their values are loaded afterwards."""
        raise NotImplementedError

    def learn(self, lesson: Lesson[Any]) -> Task:
        """Grow by one task, and train it."""
        raise NotImplementedError

    def score(self, frames: Frames, unknown: bool) -> Scored:
        raise NotImplementedError

    def base_queries(self, frames: Frames) -> Queries:
        return frames.decode(self.detector.transformer)

    def adapted_paths(self) -> list[nn.Module]:
        """The adapted transformers in use, for `analyze`. Each turns maps into queries."""
        raise NotImplementedError

    def adapter_gates(self) -> dict[str, Tensor]:
        """A factor for each layer, for those PEFT adapters that have one."""
        return {}

    def forward(
        self, pixel_values: Tensor, pixel_mask: Tensor | None = None, unknown: bool = False
    ) -> IncrementalOutput:
        """`unknown=True` lets a method spend more time on `unknown_logits`."""
        pixel_values = pixel_values.to(self.dtype)
        if pixel_mask is None or pixel_mask.all():
            return self.output(Frames(pixel_values, self.detector.backbone), unknown)
        sizes = torch.stack([pixel_mask.any(2).sum(1), pixel_mask.any(1).sum(1)], 1).tolist()
        alone = [
            self.forward(image[None, :, :height, :width], unknown=unknown)
            for image, (height, width) in zip(pixel_values, sizes, strict=True)
        ]
        return IncrementalOutput(
            **{key: torch.cat([out[key] for out in alone]) for key in alone[0]}
        )

    def output(self, frames: Frames, unknown: bool = False) -> IncrementalOutput:
        logits, boxes, unknown_logits = self.score(frames, unknown)
        manifest = self.history.manifest
        tasks = [0] * len(manifest.base_classes)
        for number, task in enumerate(manifest.tasks, 1):
            tasks += [number if self.newer_classes_win else 1] * len(task.classes)
        class_tasks = torch.tensor(tasks).expand(len(logits), -1)
        return IncrementalOutput(logits, boxes, unknown_logits, class_tasks)

    def adopt(self, history: History) -> None:
        """Take on the revision that describes this model's present state."""
        self.history, self.config = history, self._config_of(history)

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any
    ) -> Self:
        """Open a revision of a folder or a Hub repo, on the base that it pins."""
        source = pretrained_model_name_or_path
        hub_options = {key: kwargs[key] for key in HUB_OPTIONS if kwargs.get(key) is not None}
        history = open_history(source, kwargs.get("revision"), **hub_options)
        if model_type_of(history.manifest.method) != cls.config_class.model_type:
            raise ModelError(f"'{source}' uses {history.manifest.method}, not {cls.__name__}.")
        model = cls.from_history(history, **hub_options)
        model.name_or_path = model.config.name_or_path = str(source)
        return _placed(model, kwargs.get("dtype"), kwargs.get("device_map"))

    @classmethod
    def from_history(cls, history: History, **hub_options: Any) -> Self:
        base = history.manifest.base
        return cls(history, Detector(fetch(base, **hub_options), base.id), **hub_options)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **_: Any) -> None:  # type: ignore[override]
        """Write this revision and those before it. The base is pinned, not copied."""
        save_history(self._unchanged_history(), Path(save_directory).expanduser())

    def push_to_hub(  # type: ignore[override]
        self,
        repo_id: str,
        private: bool | None = True,
        token: str | bool | None = None,
        commit_message: str | None = None,
    ) -> list[str]:
        """Publish each task that the repo lacks as a commit with a tag. Returns the tags."""
        return push_history(
            self._unchanged_history(), repo_id, private is False, token, commit_message
        )

    def _unchanged_history(self) -> History:
        saved = self.history.tensors()
        for name, tensor in learned_state(self).items():
            if not torch.equal(saved[name].to(tensor), tensor):
                raise ModelError(f"{name} was changed outside `learn`; no revision can hold that.")
        return self.history

    def _config_of(self, history: History) -> IncrementalConfig:
        return self.config_class.from_dict(history.manifest.to_config())

    def _load_learned(self, tensors: dict[str, Tensor]) -> None:
        found = {name: tensor.shape for name, tensor in tensors.items()}
        wanted = {name: tensor.shape for name, tensor in learned_state(self).items()}
        if wrong := sorted({name for name, _ in found.items() ^ wanted.items()}):
            raise ModelError(
                f"The saved weights do not fit the model's config: {len(wrong)} tensors are "
                f"missing, unexpected or misshapen, such as {wrong[0]}."
            )
        self.load_state_dict(tensors, strict=False)  # the rest is the base's


def _placed(model: Any, dtype: Any, device_map: Any) -> Any:
    if dtype not in (None, "auto"):
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    device = device_map.get("") if isinstance(device_map, dict) else device_map
    if device == "auto":
        device = torch.accelerator.current_accelerator(check_available=True)
    return model if device is None else model.to(device)
