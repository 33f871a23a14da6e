"""`hf-iod benchmark`, as a script for Accelerate's launcher.

accelerate launch examples/train_incremental.py
accelerate launch examples/train_incremental.py --config examples/configs/voc-10-10-dual-path.yaml
"""

import sys
from itertools import count
from pathlib import Path

from accelerate.utils import broadcast_object_list

from hf_iod.cli import main
from hf_iod.console import say
from hf_iod.data.shapes import write_shapes
from hf_iod.training.run import plain_run


def small_protocol() -> list[str]:
    """Dual-Path on four generated shapes, in two tasks."""
    out = next(path for n in count(1) if not (path := Path(f"runs/shapes-{n}")).exists())
    run = plain_run()
    [out] = broadcast_object_list([out])
    run.on_main(lambda: write_shapes(out / "data", {"train": 48, "test": 16}))
    say(
        "With no arguments, this runs Dual-Path on generated shapes. For a paper's protocol, pass "
        "--config with a file of examples/configs/; docs/benchmarks.md says where to get its data."
    )
    options = "--tasks 2-2 --method dual-path --image-size 256 --max-steps 20"
    return [str(out / "data"), *options.split(), "--out", str(out / "results")]


if __name__ == "__main__":
    sys.exit(main(["benchmark", *(sys.argv[1:] or small_protocol())]))
