"""The hf-iod demo, as a Space. README.md lists its settings."""

import os
import signal
from pathlib import Path

if on_zero_gpu := bool(os.environ.get("SPACES_ZERO_GPU")):
    import spaces  # before PyTorch, which it patches

from huggingface_hub import metadata_load

from hf_iod.webapp.app import build_app, launch
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import Visitors

listed = (metadata_load(Path(__file__).with_name("README.md")) or {}).get("models") or [None]
served = Served(
    os.environ.get("HF_IOD_MODEL") or listed[0], device="cpu" if on_zero_gpu else "auto"
)
if on_zero_gpu:
    served.with_gpu = spaces.GPU
visitors = Visitors() if os.environ.get("HF_IOD_TEACH") == "1" else None
demo = build_app(served, visitors)

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # visitors' files go on exit
    launch(demo)
