import platform
import sys

import pytest

from tests.support.tools import run

PROGRAM = """
import resource
from hf_iod.training.memory import reusing_memory

def faults_of_a_later_pass():
    for _ in range(2):
        before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
        blocks = [b"x" * 2**20 for _ in range(150)]
        del blocks
    return resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before

with reusing_memory():
    inside = faults_of_a_later_pass()
assert 10 * inside < faults_of_a_later_pass()
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_freed_memory_is_kept_for_the_run_and_no_longer():
    run(sys.executable, "-c", PROGRAM)
