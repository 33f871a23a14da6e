"""The entry point of the `hf-iod` command.

`import hf_iod` registers the models with transformers, which takes seconds. It skips that when
this module is loaded, so that `--help` and mistakes in options are answered at once.
"""

import sys


def main() -> None:
    from hf_iod.cli import run_as_process

    sys.exit(run_as_process())
