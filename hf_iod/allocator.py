"""Memory settings for the `hf-iod` command. They cannot be undone, so the library sets none."""

import ctypes
import os
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8  # glibc's names
_LARGEST_HEAP_BLOCK = 32 * 2**20  # the most that glibc allows
_KEPT_BYTES = 2**30


def tune_allocator(one_heap: bool = False) -> None:
    """Keep freed activations for the next image, instead of page-faulting them in again.

    A server needs `one_heap`: with one for each thread, every heap grows to its own worst case.
    """
    os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")  # huge pages; PyTorch reads it on import
    os.environ.setdefault("PILLOW_BLOCK_SIZE", "64m")  # so that a huge image is not kept
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_THRESHOLD, _LARGEST_HEAP_BLOCK)
        libc.mallopt(_M_TRIM_THRESHOLD, _KEPT_BYTES)
        if one_heap:
            libc.mallopt(_M_ARENA_MAX, 1)
