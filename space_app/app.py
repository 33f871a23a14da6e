"""The hf-iod demo, as a Space. README.md lists its settings."""

import os
import sys
import tempfile
import zipfile
from pathlib import Path

# A Space installs requirements.txt before it has its other files, so that cannot name the wheel.
# In a checkout there is no wheel, and the installed package is used.
package = tempfile.TemporaryDirectory(prefix="hf-iod-")
for path in sorted(Path(__file__).parent.glob("hf_iod-*.whl"))[-1:]:
    with zipfile.ZipFile(path) as wheel:
        wheel.extractall(package.name)
    sys.path.insert(0, package.name)

from hf_iod.webapp.app import build_app, launch  # noqa: E402
from hf_iod.webapp.served import Served  # noqa: E402

demo = build_app(Served(os.environ.get("HF_IOD_MODEL")), os.environ.get("HF_IOD_TEACH") == "1")

if __name__ == "__main__":
    launch(demo)
