"""Keeping freed memory for the next image, instead of asking the system for it again."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's names for the two settings
_LARGEST_HEAP_BLOCK = 32 * 2**20  # the most that glibc allows, and settles at by itself
_KEPT = 2**30


@contextmanager
def reusing_memory() -> Iterator[None]:
    """glibc hands a pass's activations back when it ends, so each pass faults them all in again."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
    libc.mallopt(_M_TRIM_THRESHOLD, _KEPT)
    try:
        yield
    finally:
        libc.mallopt(_M_TRIM_THRESHOLD, 2 * _LARGEST_HEAP_BLOCK)
        libc.malloc_trim(0)
