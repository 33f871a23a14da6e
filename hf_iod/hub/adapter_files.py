"""LoRA sets in PEFT's own files, and their tensors' names there and here."""

import json
from typing import TypeVar

from hf_iod.detectors.pinning import Pin
from hf_iod.hub.manifest import AdapterRecord

T = TypeVar("T")
WEIGHTS, SETTINGS = "adapter_model.safetensors", "adapter_config.json"


def part_of(record: AdapterRecord, tensors: dict[str, T]) -> dict[str, T]:
    """Those of a model's tensors that are this set's."""
    endings = tuple(f".lora_{side}.{record.name}.weight" for side in "AB")
    return {
        k: v for k, v in tensors.items() if k.startswith(record.prefixes[0]) and k.endswith(endings)
    }


def as_peft_names(record: AdapterRecord, tensors: dict[str, T]) -> dict[str, T]:
    return _renamed(tensors, *_affixes(record))


def as_our_names(record: AdapterRecord, tensors: dict[str, T]) -> dict[str, T]:
    return _renamed(tensors, *reversed(_affixes(record)))


def _affixes(record: AdapterRecord) -> list[tuple[str, str]]:
    """What stands before and after a layer's path, here and in PEFT's file."""
    ours, theirs = record.prefixes
    return [(ours, f".{record.name}.weight"), (f"base_model.model.{theirs}", ".weight")]


def _renamed(tensors: dict[str, T], old: tuple[str, str], new: tuple[str, str]) -> dict[str, T]:
    return {name[len(old[0]) : -len(old[1])].join(new): value for name, value in tensors.items()}


def settings_file(record: AdapterRecord, base: Pin) -> bytes:
    where = {"base_model_name_or_path": base.id, "revision": base.commit}
    return (json.dumps(record.config | where, indent=1) + "\n").encode()
