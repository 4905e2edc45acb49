"""Has glibc give back freed memory, which it would keep after a burst of uploads."""

import ctypes
import os
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_M_ARENA_MAX = -8


def share_one_heap() -> None:
    """Makes new threads use the main heap, as trimming leaves megabytes in each other one."""
    if _GLIBC and "MALLOC_ARENA_MAX" not in os.environ:
        _GLIBC.mallopt(_M_ARENA_MAX, 1)


def return_free_memory() -> None:
    """Gives the heap's free pages back to the system."""
    if _GLIBC:
        _GLIBC.malloc_trim(0)
