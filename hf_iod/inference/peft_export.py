"""A model's LoRA sets as PEFT's own files, for the stock base, with its heads beside them."""

import json
from pathlib import Path

import safetensors.torch
from torch import Tensor

from hf_iod.detectors import pvt
from hf_iod.detectors.adapters import learned_state
from hf_iod.detectors.pinning import Pin, fetch
from hf_iod.errors import OptionError, first_line
from hf_iod.hub.adapter_files import SETTINGS, WEIGHTS, as_peft_names, part_of, settings_file
from hf_iod.media.output_files import make_folder
from hf_iod.modeling.adapter_sets import adapter_records
from hf_iod.modeling.base import IncrementalDetector

HEADS, CLASSES, TRAINED_BASE = "heads.safetensors", "classes.json", "base"


def export_peft(model: IncrementalDetector, folder: Path, final: Path | None = None) -> list[Path]:
    """Write `task-N/NAME` for each LoRA set. `final` is where the folder will be moved to."""
    records, history = adapter_records(model), model.history
    if not records:
        raise OptionError(
            f"This {history.manifest.method} model has no LoRA adapters, so there is nothing for "
            "PEFT to load. Export it with --format onnx."
        )
    state = {name: t.cpu().contiguous().clone() for name, t in learned_state(model).items()}
    base = history.manifest.base
    if model.detector.backbone_only:
        base = Pin(str((final or folder) / TRAINED_BASE), None, "")
        _save_trained_base(model, state, folder / TRAINED_BASE)
    for record in records:
        own = part_of(record, state)
        # A method may hold a saved tensor under a longer name.
        endings = tuple(name.partition(".network.")[2] for name in own)
        numbers = (
            n for n in model.state.tasks if any(k.endswith(endings) for k in history.tensors_of(n))
        )
        out = make_folder(folder / f"task-{max(numbers)}" / record.name)
        (out / SETTINGS).write_bytes(settings_file(record, base))
        (out / WEIGHTS).write_bytes(safetensors.torch.save(as_peft_names(record, own)))
    heads = {name: tensor for name, tensor in state.items() if ".network." not in name}
    (folder / HEADS).write_bytes(safetensors.torch.save(heads))
    (folder / CLASSES).write_text(json.dumps(_column_names(model), indent=1))
    return sorted(path for path in folder.rglob("*") if path.is_file())


def _column_names(model: IncrementalDetector) -> list[str | None]:
    """For the rows of all tasks' class heads, in order. A dropped or replaced class has None."""
    tasks, columns = model.history.manifest.tasks, model.state.columns
    names: dict[tuple[int, str], str] = {sources[-1]: name for name, sources in columns.items()}
    return [names.get((n, name)) for n in model.state.tasks for name in tasks[n - 1].classes]


def _save_trained_base(model: IncrementalDetector, state: dict[str, Tensor], folder: Path) -> None:
    """On a backbone alone, task 1 trained the transformer, so no published detector has it."""
    network = pvt.deformable_on(fetch(model.history.manifest.base, **model.hub_options))
    trained = {
        name.partition(".network.")[2].replace(".base_layer", ""): tensor
        for name, tensor in state.items()
        if ".network." in name and ".lora_" not in name
    }
    network.load_state_dict(network.state_dict() | trained)
    try:
        network.save_pretrained(folder)
    except safetensors.SafetensorError as error:  # which is what a full disk gives here
        raise OSError(f"Could not write the trained base: {first_line(error)}") from None
