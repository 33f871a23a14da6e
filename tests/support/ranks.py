"""Run by the launcher: every method's benchmark, with each rank's final weights written out.
Then a run whose first process is slow."""

import json
import sys
import time
from datetime import timedelta
from pathlib import Path

import torch
from accelerate import PartialState

import hf_iod
from hf_iod.detectors.adapters import learned_state
from hf_iod.learning.start import Start
from hf_iod.options import RunOptions
from hf_iod.training import feature_store
from hf_iod.training.run import learning_run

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
predicted = hf_iod.predict(out / "linear" / "model", Path(data, "test"), threshold=0.1)
(out / f"predicted-{state.process_index}.json").write_text(json.dumps(predicted))


def lag():
    time.sleep(0.3 * state.is_main_process)


# As NCCL's would after ten minutes, the launcher's group now gives up on a process that lags.
c10d = torch.distributed.distributed_c10d  # in PyTorch 2.11, the function is still private
(getattr(torch.distributed, "set_timeout", None) or c10d._set_pg_timeout)(
    timedelta(milliseconds=50)
)
lag()
with learning_run(out / "slow", RunOptions()) as run:
    run.on_main(lag)
    lag()
    ranks = run.gather([state.process_index])
    lag()
    total = run.all_reduce(torch.ones(())).item()
(out / f"slow-{state.process_index}.json").write_text(json.dumps([ranks, total]))
