"""`hf-iod benchmark`, as a script for Accelerate's launcher.

accelerate launch examples/train_incremental.py --config examples/configs/voc-10-10-dual-path.yaml
"""

import sys

from hf_iod.cli import main

if __name__ == "__main__":
    sys.exit(main(["benchmark", *sys.argv[1:]]))
