"""Tells glibc what to do with freed memory: a server gives it back, and training keeps it."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -1, -3, -8
# Where glibc's own adjustment of the two thresholds ends, in a process that frees large arrays.
_USUAL_THRESHOLDS = {_M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}
_KEPT_BYTES = (2 << 30) - 1


def share_one_heap() -> None:
    """Makes new threads use the main heap, as trimming leaves megabytes in each other one."""
    if _GLIBC and "MALLOC_ARENA_MAX" not in os.environ:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    """Gives the heap's free pages back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)


@contextmanager
def keeping_freed_memory() -> Iterator[None]:
    """Reuses freed memory inside the block, unless the user has tuned the allocator.

    Otherwise each training step gets its activations as fresh pages, which the system has to
    fault in and clear.
    """
    if not _GLIBC or {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"} & os.environ.keys():
        yield
        return
    for setting in _USUAL_THRESHOLDS:
        _GLIBC.mallopt(setting, _KEPT_BYTES)
    try:
        yield
    finally:
        for setting, size in _USUAL_THRESHOLDS.items():
            _GLIBC.mallopt(setting, size)
        return_free_memory()
