import sys

from hf_iod.cli import run_as_process

sys.exit(run_as_process())
