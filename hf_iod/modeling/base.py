"""What the models of all methods share: a frozen base, and the tasks that were added to it."""

import os
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from transformers import PreTrainedConfig, PreTrainedModel

from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.pinning import fetch
from hf_iod.detectors.transformer import Queries
from hf_iod.errors import ModelError, OptionError, suggestion
from hf_iod.hub.history import History
from hf_iod.hub.loading import HUB_OPTIONS, open_history
from hf_iod.hub.manifest import Task, model_type_of, require_own_labels
from hf_iod.modeling.features import Features
from hf_iod.modeling.outputs import IncrementalOutput
from hf_iod.seeding import seeded

_LOADING_OPTIONS = {"revision", "dtype", "torch_dtype", "device_map", *HUB_OPTIONS}
# The Auto classes and `pipeline` pass these to every model; there is nothing to do for them.
_WITHOUT_EFFECT = {"config", "trust_remote_code", "adapter_kwargs", "code_revision"}
_WITHOUT_EFFECT |= {"use_safetensors", "low_cpu_mem_usage", "weights_only"}


class IncrementalDetector(PreTrainedModel):
    """A method subclasses this, and fills in `build`, `grow` and `detect`."""

    config_class: Any
    main_input_name = "pixel_values"
    _supports_sdpa = True
    needs_pretrained_transformer: ClassVar[bool] = True
    adapts_backbone = False

    def __init__(self, history: History, detector: Detector, **hub_options: Any) -> None:
        super().__init__(self._config_of(history))
        self.history, self.detector, self.hub_options = history, detector, hub_options
        self.state = history.manifest.state()
        detector.backbone.allow_runtime(history.manifest.base.sha256)
        with seeded(0):
            self.build(**history.manifest.settings)
            for number in self.state.tasks:
                if (task := history.manifest.tasks[number - 1]).classes:
                    self.grow(number, task)
        self._load_learned()
        self.adopt(history)
        self.requires_grad_(False).eval()

    def build(self, **settings: Any) -> None:
        """Make the modules that exist before any task."""
        raise NotImplementedError

    def grow(self, number: int, task: Task) -> None:
        """Add a task's modules. A saved task's values are loaded afterwards."""
        raise NotImplementedError

    def detect(
        self, features: Features, unknown: bool = False, floor: float = 0.0
    ) -> IncrementalOutput:
        """`forward`, for images of one size. It may omit queries with no score over `floor`."""
        raise NotImplementedError

    def saved_state(self) -> dict[str, Tensor]:
        """What `learned_state` must be, according to the history."""
        return self.history.tensors()

    def adapted_paths(self) -> list[nn.Module]:
        """The adapted transformers in use, for `analyze`. Each turns maps into queries."""
        return []

    def adapter_gates(self) -> dict[str, Tensor]:
        """A factor for each layer, for those PEFT adapters that have one."""
        return {}

    def base_queries(self, features: Features) -> Queries:
        return features.decode(self.detector.transformer)

    def output_of(self, logits: Tensor, boxes: Tensor, unknown_logits: Tensor) -> IncrementalOutput:
        """For `logits` with a column for each class of each task, dropped classes included."""
        tasks = self.history.manifest.tasks
        every = [(n, name) for n in self.state.tasks for name in tasks[n - 1].classes]
        index = {column: position for position, column in enumerate(every)}
        logits = logits[..., [index[columns[-1]] for columns in self.state.columns.values()]]
        is_base = torch.zeros_like(logits[:, 0], dtype=torch.bool)
        return IncrementalOutput(logits, boxes, unknown_logits, torch.ones_like(logits), is_base)

    def forward(
        self,
        pixel_values: Tensor,
        pixel_mask: Tensor | None = None,
        unknown: bool = False,
        return_dict: bool | None = None,
    ) -> Any:
        """`unknown=True` lets a method spend more time on `unknown_logits`."""
        pixel_values = pixel_values.to(self.dtype)
        if pixel_mask is None or pixel_mask.all():
            output = self.detect(Features(pixel_values, self.detector.backbone), unknown)
        else:  # padding would change the results, so each image runs at its own size
            sizes = torch.stack([pixel_mask.any(2).sum(1), pixel_mask.any(1).sum(1)], 1).tolist()
            each = [
                self.forward(image[None, :, :height, :width], unknown=unknown)
                for image, (height, width) in zip(pixel_values, sizes, strict=True)
            ]
            output = IncrementalOutput(**{k: torch.cat([one[k] for one in each]) for k in each[0]})
        return output.to_tuple() if return_dict is False else output

    def adopt(self, history: History) -> None:
        """Take on the revision that describes this model's present state."""
        self.history, self.config = history, self._config_of(history)
        self.state = history.manifest.state()

    def changed_state(self) -> dict[str, Tensor]:
        """The learned tensors that the history lacks, or holds with other values."""
        saved = self.saved_state()
        return {
            name: tensor
            for name, tensor in learned_state(self).items()
            if name not in saved or not torch.equal(saved[name].to(tensor), tensor)
        }

    @classmethod
    def from_pretrained(  # type: ignore[override]
        cls, pretrained_model_name_or_path: str | os.PathLike[str], **kwargs: Any
    ) -> Self:
        """Open a revision of a folder or a Hub repo, on the base that it pins."""
        source = pretrained_model_name_or_path
        given = {k: v for k, v in kwargs.items() if v not in (None, "") and not k.startswith("_")}
        for name in given.keys() - _LOADING_OPTIONS - _WITHOUT_EFFECT:
            hint = suggestion(name, _LOADING_OPTIONS)
            raise OptionError(f"from_pretrained of an hf-iod model does not take '{name}'.{hint}")
        hub_options = {name: given[name] for name in HUB_OPTIONS if name in given}
        history = open_history(source, given.get("revision"), **hub_options)
        if model_type_of(history.manifest.method) != cls.config_class.model_type:
            raise ModelError(f"'{source}' uses {history.manifest.method}, not {cls.__name__}.")
        if isinstance(config := given.get("config"), PreTrainedConfig):
            # On a folder, the Auto classes read the latest revision's config for any revision.
            described = type(history.manifest).model_validate(config.to_dict())
            require_own_labels(config.id2label or {}, described, source)
        model = cls.from_history(history, **hub_options)
        model.name_or_path = model.config.name_or_path = str(source)
        return _placed(model, given.get("dtype", given.get("torch_dtype")), given.get("device_map"))

    @classmethod
    @torch.inference_mode(False)  # weights made in inference mode could never be trained
    def from_history(cls, history: History, **hub_options: Any) -> Self:
        base = history.manifest.base
        return cls(history, Detector(fetch(base, **hub_options), base.id), **hub_options)

    def save_pretrained(self, save_directory: str | os.PathLike[str], **_: Any) -> None:  # type: ignore[override]
        """Write this revision and those before it. The base is pinned, not copied."""
        from hf_iod.hub.folder import save_history

        save_history(self._unchanged_history(), Path(save_directory).expanduser())

    def push_to_hub(  # type: ignore[override]
        self,
        repo_id: str,
        private: bool | None = True,
        token: str | bool | None = None,
        commit_message: str | None = None,
    ) -> list[str]:
        """Publish each task that the repo lacks as a commit with a tag. Returns the tags."""
        from hf_iod.hub.publish import push_history

        history, source = self._unchanged_history(), self.name_or_path
        return push_history(history, repo_id, private is False, token, commit_message, source)

    def _unchanged_history(self) -> History:
        require_own_labels(self.config.id2label or {}, self.history.manifest, "this model")
        for name in self.changed_state():
            raise ModelError(f"{name} was changed outside `learn`; no revision can hold that.")
        return self.history

    def _config_of(self, history: History) -> PreTrainedConfig:
        return self.config_class.from_dict(history.manifest.to_config())

    def _load_learned(self) -> None:
        if not self.history.weights:
            return
        tensors = self.saved_state()
        found = {name: tensor.shape for name, tensor in tensors.items()}
        expected = {name: tensor.shape for name, tensor in learned_state(self).items()}
        if wrong := sorted({name for name, _ in found.items() ^ expected.items()}):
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
