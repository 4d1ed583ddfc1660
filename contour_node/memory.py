"""Tuning glibc's allocator for the large buffers that networks use."""

import ctypes
import sys

_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8


def keep_freed_memory() -> None:
    """Have glibc reuse large buffers: mapping them anew costs as much as the network.

    This changes the whole process for good, so only a program's entry may call it.
    """
    if sys.platform != "linux":
        return
    libc = ctypes.CDLL(None)
    # The arenas of further threads cannot hold large buffers.
    libc.mallopt(_M_ARENA_MAX, 1)
    libc.mallopt(_M_MMAP_MAX, 0)
    libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def return_freed_memory() -> None:
    """Give the memory that is not in use back to the system."""
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
