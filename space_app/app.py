"""The hf-iod demo, as a Space. README.md lists its settings."""

import os
from pathlib import Path

from huggingface_hub import metadata_load

from hf_iod.webapp.app import build_app, launch
from hf_iod.webapp.served import Served
from hf_iod.webapp.visitors import Visitors

listed = (metadata_load(Path(__file__).with_name("README.md")) or {}).get("models") or [None]
served = Served(os.environ.get("HF_IOD_MODEL") or listed[0])
demo = build_app(served, Visitors() if os.environ.get("HF_IOD_TEACH") == "1" else None)

if __name__ == "__main__":
    launch(demo)
