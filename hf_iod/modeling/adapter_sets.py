"""A model's LoRA sets, as PEFT describes them for the stock base."""

import json
import re
from collections import defaultdict
from typing import Any

from peft import LoraConfig
from peft.tuners.lora import LoraLayer

from hf_iod.detectors.adapters import by_layer
from hf_iod.hub.manifest import AdapterRecord
from hf_iod.modeling.base import IncrementalDetector

_BACKBONE = "detector.backbone"


def adapter_records(model: IncrementalDetector) -> list[AdapterRecord]:
    """A gate becomes its layers' `alpha`, so the tensors are the very ones that we hold."""
    sets: dict[tuple[str, str], dict[str, Any]] = defaultdict(dict)
    for path, module in model.named_modules():
        for adapter in module.lora_A if isinstance(module, LoraLayer) else ():
            sets[path.partition(".network.")[0], adapter][path] = module
    records = []
    for (holder, name), layers in sets.items():
        ours, theirs = f"{holder}.network.", ""
        if holder == _BACKBONE:
            inside, theirs = model.detector.transformer.backbone_paths
            ours += inside
        rank, gates = next(iter(layers.values())).r[name], model.adapter_gates().get(name)
        targets = {path: re.escape(theirs + path.removeprefix(ours)) for path in layers}
        pairs = zip([] if gates is None else gates.tolist(), by_layer(layers), strict=False)
        config = LoraConfig(
            r=rank,
            lora_alpha=rank,
            alpha_pattern={targets[path]: rank * gate for gate, paths in pairs for path in paths},
            target_modules="|".join(targets.values()),
            inference_mode=True,
        )
        settings = json.loads(json.dumps(config.to_dict()))
        records.append(AdapterRecord(name=name, prefixes=(ours, theirs), config=settings))
    return records
