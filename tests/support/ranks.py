"""Run by the launcher: every method's benchmark, with each rank's final weights written out."""

import json
import sys
from pathlib import Path

import torch
from accelerate import PartialState

import hf_iod
from hf_iod.detectors.adapters import learned_state
from hf_iod.experiments.start import Start
from hf_iod.training import feature_store

data, out, runs = sys.argv[1], Path(sys.argv[2]), json.loads(sys.argv[3])
models, make, pack, packed = [], Start.model, feature_store.pack_maps, []
Start.model = lambda start: models.append(make(start)) or models[-1]
feature_store.pack_maps = lambda maps: packed.append(1) or pack(maps)
for name, options in runs.items():
    packed.clear()
    hf_iod.benchmark(data, out=out / name, **options)
    state = PartialState()
    report = {
        "processes": state.num_processes,
        "state": learned_state(models[-1]),
        "passes": len(packed),
    }
    torch.save(report, out / f"{name}-{state.process_index}.pt")
