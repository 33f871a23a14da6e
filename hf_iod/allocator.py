"""Memory settings for the `hf-iod` command. They cannot be undone, so the library sets none."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # glibc's names for the two settings
_LARGEST_HEAP_BLOCK = 32 * 2**20  # the most that glibc allows
_KEPT_BYTES = 2**30


def tune_allocator() -> None:
    """Keep freed activations for the next image, instead of page-faulting them in again."""
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages; PyTorch reads it on import
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")  # so that a huge image is not kept
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
