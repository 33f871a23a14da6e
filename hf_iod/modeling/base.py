"""What the models of all methods share: a frozen base, and the tasks that were added to it."""

import os
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate, normalize
from transformers import PreTrainedConfig, PreTrainedModel

from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.detector import Detector
from hf_iod.detectors.input_format import SHORTEST_SIDE
from hf_iod.detectors.pinning import fetch
from hf_iod.detectors.runtime import Runtime
from hf_iod.detectors.transformer import Queries
from hf_iod.errors import ModelError, OptionError, suggestion
from hf_iod.hub.history import History
from hf_iod.hub.loading import HUB_OPTIONS, open_history
from hf_iod.hub.manifest import Framing, SceneRecord, Task, model_type_of, require_own_labels
from hf_iod.hub.migration import migrate
from hf_iod.modeling.features import Features
from hf_iod.modeling.outputs import IncrementalOutput
from hf_iod.modeling.pictures import Pictures
from hf_iod.modeling.scenes import Scene
from hf_iod.seeding import seeded

_LOADING_OPTIONS = {"revision", "dtype", "torch_dtype", "device_map", *HUB_OPTIONS}
# The Auto classes and `pipeline` pass these to every model; there is nothing to do for them.
_WITHOUT_EFFECT = {"config", "trust_remote_code", "adapter_kwargs", "code_revision"}
_WITHOUT_EFFECT |= {"use_safetensors", "low_cpu_mem_usage", "weights_only"}


class IncrementalDetector(PreTrainedModel):
    """A method subclasses this, and fills in `build`, `grow`, and `read` or `detect`."""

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
        self.scenes: Any = nn.ModuleDict()
        with seeded(0):
            self.build(**history.manifest.settings)
            for number in self.state.tasks:
                if (task := history.manifest.tasks[number - 1]).classes:
                    self.grow(number, task)
                for record in task.scenes:
                    self.add_scene(record)
        self._load_learned()
        self.adopt(history)
        self.requires_grad_(False).eval()

    def build(self, **settings: Any) -> None:
        """Make the modules that exist before any task."""
        raise NotImplementedError

    def grow(self, number: int, task: Task) -> None:
        """Add a task's modules. A saved task's values are loaded afterwards."""
        raise NotImplementedError

    def read(self, features: Features) -> IncrementalOutput:
        """The output of a method whose tasks share their weights, and so one pass."""
        raise NotImplementedError

    def detect(
        self, pictures: Pictures, unknown: bool = False, only: Collection[Framing] | None = None
    ) -> IncrementalOutput:
        """`forward`, for pictures of one shape. With `only`, for the classes that are framed so."""
        manifest = self.history.manifest
        first = manifest.tasks[0].framings.values()
        output = self.read(pictures.features(next(iter(first))))
        for index, columns in enumerate(self.state.columns.values()):
            if only is not None and manifest.framing_of(columns[-1]) not in only:
                output["score_weights"][..., index] = 0
        return output

    def add_scene(self, record: SceneRecord) -> Scene:
        self.scenes[record.id] = Scene(record.width).to(self.device)
        return self.scenes[record.id]

    def scene_record(self, task: Task) -> SceneRecord:
        """How to describe a task's pictures, from features that its classes need anyway."""
        return SceneRecord(classes=task.classes, framing=task.framings[task.classes[0]])

    def describe_pictures(self, features: Features, record: SceneRecord) -> Tensor:
        """[B, width]. Roots keep the strongest channels from ruling it."""
        means = features.maps[-1].float().mean((2, 3))
        roots = means.abs().sqrt() * means.sign()
        return torch.cat([normalize(roots), roots.norm(dim=1, keepdim=True).log1p()], 1)

    def novelty(self, pictures: Pictures, only: Collection[Framing] | None) -> Tensor | None:
        """[B]: the distance to the nearest scene, which is over 1 for an unfamiliar picture."""
        every = [record for records in self.state.scenes.values() for record in records]
        sizes = {framing.image_size for framing in only or ()}
        records = {r.id: r for r in every if r and (not only or r.framing.image_size in sizes)}
        if not (records and all(every)):
            return None
        described = (
            self.describe_pictures(pictures.features(r.framing), r) for r in records.values()
        )
        distances = [self.scenes[id_](each) for id_, each in zip(records, described, strict=True)]
        return torch.stack(distances).amin(0)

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
        labels: Any = None,
        **other_sizes: Tensor,
    ) -> Any:
        """`unknown=True` lets a method spend more time on `unknown_logits`.

        For classes of another image size N, the processor adds `pixel_values_N` and `pixel_mask_N`.
        Without those, `pixel_values` are resized.
        """
        if labels is not None:
            raise OptionError(
                "An hf-iod model returns no loss: it learns task by task, and a gradient step "
                "would undo what it keeps. Train it with hf_iod.learn(DATA, MODEL)."
            )
        given = {self.history.manifest.input_format.longest_side: (pixel_values, pixel_mask)}
        for name, values in other_sizes.items():
            kind, _, size = name.rpartition("_")
            if kind not in ("pixel_values", "pixel_mask"):
                raise TypeError(f"forward() got an unexpected keyword argument '{name}'")
            if kind == "pixel_values":
                given[int(size)] = values, other_sizes.get(f"pixel_mask_{size}")
        if all(mask is None or mask.all() for _, mask in given.values()):
            batches = [{size: values for size, (values, _) in given.items()}]
        else:  # padding would change the results, so each image runs at its own size
            batches = [
                {size: _unpadded(*pair, image) for size, pair in given.items()}
                for image in range(len(pixel_values))
            ]
        each = [self.detect(self.pictures_of(batch), unknown) for batch in batches]
        output = IncrementalOutput(**{k: torch.cat([one[k] for one in each]) for k in each[0]})
        return output.to_tuple() if return_dict is False else output

    def pictures_of(self, pixel_values: dict[int, Tensor]) -> Pictures:
        """For plain PyTorch. A size that is not given is made from the first that is."""
        given = {size: values.to(self.dtype) for size, values in pixel_values.items()}
        return Pictures(partial(_at_size, given), self.detector.backbone, Runtime())

    def adopt(self, history: History) -> None:
        """Take on the revision that describes this model's present state."""
        self.history, self.config = history, self._config_of(history)
        self.state = history.manifest.state()

    def changed_state(self) -> dict[str, Tensor]:
        """The learned tensors that the history lacks, or holds with other values."""
        saved = self.history.tensors()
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
            described = migrate(config.to_dict())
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
        tensors = self.history.tensors()
        found = {name: tensor.shape for name, tensor in tensors.items()}
        expected = {name: tensor.shape for name, tensor in learned_state(self).items()}
        if wrong := sorted({name for name, _ in found.items() ^ expected.items()}):
            raise ModelError(
                f"The saved weights do not fit the model's config: {len(wrong)} tensors are "
                f"missing, unexpected or misshapen, such as {wrong[0]}."
            )
        self.load_state_dict(tensors, strict=False)  # the rest is the base's


def _unpadded(pixel_values: Tensor, mask: Tensor | None, image: int) -> Tensor:
    if mask is None:
        return pixel_values[image, None]
    return pixel_values[image, None, :, : mask[image].any(1).sum(), : mask[image].any(0).sum()]


def _at_size(given: dict[int, Tensor], size: int) -> Tensor:
    if size in given:
        return given[size]
    first, values = next(iter(given.items()))
    sides = [max(round(side * size / first), SHORTEST_SIDE) for side in values.shape[2:]]
    return interpolate(values.float(), sides, mode="bilinear", antialias=True).to(values.dtype)


def _placed(model: Any, dtype: Any, device_map: Any) -> Any:
    if dtype not in (None, "auto"):
        model.to(getattr(torch, dtype) if isinstance(dtype, str) else dtype)
    device = device_map.get("") if isinstance(device_map, dict) else device_map
    if device == "auto":
        device = torch.accelerator.current_accelerator(check_available=True)
    return model if device is None else model.to(device)
