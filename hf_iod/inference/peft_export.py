"""A model's LoRA sets as PEFT's own files, for the stock base, with its heads beside them."""

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import safetensors.torch
from peft import LoraConfig
from peft.tuners.lora import LoraLayer
from peft.utils import SAFETENSORS_WEIGHTS_NAME
from torch import Tensor

from hf_iod.detectors import pvt
from hf_iod.detectors.adapters import by_layer, learned_state
from hf_iod.detectors.pinning import fetch
from hf_iod.errors import OptionError
from hf_iod.modeling.base import IncrementalDetector

HEADS, CLASSES, TRAINED_BASE = "heads.safetensors", "classes.json", "base"
_BACKBONE = "detector.backbone"


def export_peft(model: IncrementalDetector, folder: Path) -> list[Path]:
    """Write a folder `task-N/NAME` for each LoRA set in use. Returns every file written."""
    sets, manifest = _lora_sets(model), model.history.manifest
    if not sets:
        raise OptionError(
            f"This {manifest.method} model has no LoRA adapters, so there is nothing for PEFT to "
            "load. Export it with --format onnx."
        )
    state = {name: t.cpu().contiguous().clone() for name, t in learned_state(model).items()}
    base, commit = manifest.base.id, manifest.base.commit
    if model.detector.backbone_only:
        base, commit = str(folder / TRAINED_BASE), None
        _save_trained_base(model, state, folder / TRAINED_BASE)
    for (_, adapter), layers in sets.items():
        tensors = _peft_tensors(layers, adapter, model.adapter_gates().get(adapter))
        path, layer = next(iter(layers.items()))
        out = folder / f"task-{_last_trained(model, path, adapter)}" / adapter
        LoraConfig(
            r=layer.r[adapter],
            lora_alpha=layer.r[adapter],
            target_modules="|".join(re.escape(_stock_path(path)) for path in layers),
            base_model_name_or_path=base,
            revision=commit,
            inference_mode=True,
        ).save_pretrained(str(out))
        safetensors.torch.save_file(tensors, out / SAFETENSORS_WEIGHTS_NAME)
    heads = {name: tensor for name, tensor in state.items() if ".network." not in name}
    safetensors.torch.save_file(heads, folder / HEADS)
    (folder / CLASSES).write_text(json.dumps(_column_names(model), indent=1))
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _lora_sets(model: IncrementalDetector) -> dict[tuple[str, str], dict[str, Any]]:
    """For each (adapted network, adapter): its layers, by their paths in the model."""
    sets: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for path, module in model.named_modules():
        for adapter in module.lora_A if isinstance(module, LoraLayer) else ():
            sets[path.partition(".network.")[0], adapter][path] = module
    return sets


def _stock_path(path: str) -> str:
    holder, _, inside = path.partition(".network.")
    return f"model.backbone.model.{inside}" if holder == _BACKBONE else inside


def _peft_tensors(layers: dict[str, Any], adapter: str, gates: Tensor | None) -> dict[str, Tensor]:
    """PEFT's files have no place for a gate, so it is multiplied into the up-projection."""
    tensors = {}
    for index, paths in enumerate(by_layer(layers)):
        gate = 1 if gates is None else gates[index]
        for path in paths:
            key = f"base_model.model.{_stock_path(path)}"
            tensors[f"{key}.lora_A.weight"] = layers[path].lora_A[adapter].weight
            tensors[f"{key}.lora_B.weight"] = gate * layers[path].lora_B[adapter].weight
    return {key: tensor.cpu().contiguous() for key, tensor in tensors.items()}


def _last_trained(model: IncrementalDetector, path: str, adapter: str) -> int:
    """The latest task whose file holds this layer's adapter."""
    name, files = f"{path}.lora_B.{adapter}.weight", model.history.weights
    return max(
        number
        for number in model.state.tasks
        # A method may hold a saved tensor under a longer name.
        if any(map(name.endswith, safetensors.torch.load(files[number - 1])))
    )


def _column_names(model: IncrementalDetector) -> list[str | None]:
    """For the rows of all tasks' class heads, in order. A dropped or replaced class has None."""
    tasks, columns = model.history.manifest.tasks, model.state.columns
    names: dict[tuple[int, str], str] = {sources[-1]: name for name, sources in columns.items()}
    return [names.get((n, name)) for n in model.state.tasks for name in tasks[n - 1].classes]


def _save_trained_base(model: IncrementalDetector, state: dict[str, Tensor], folder: Path) -> None:
    """On a backbone alone, task 1 trained the transformer, so no published detector has it."""
    network = pvt.deformable_on(fetch(model.history.manifest.base, **model.hub_options))
    trained = {
        _stock_path(name).replace(".base_layer", ""): tensor
        for name, tensor in state.items()
        if ".network." in name and ".lora_" not in name
    }
    network.load_state_dict(network.state_dict() | trained)
    network.save_pretrained(folder)
