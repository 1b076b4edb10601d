"""Keeps the memory that one training step frees for the next."""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's names for them start with M_
_MMAP_CEILING = 32 << 20  # glibc raises its thresholds by itself, as far as this and twice this
_KEPT = (2 << 30) - 1


@contextmanager
def memory_kept() -> Iterator[None]:
    """Stop glibc from handing freed memory back to the system for a while.

    Otherwise every step faults all its activations in again, which is a quarter to a half of its time.
    """
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(_MMAP_THRESHOLD, _MMAP_CEILING)  # stands where an older glibc refuses more
    libc.mallopt(_MMAP_THRESHOLD, _KEPT)
    libc.mallopt(_TRIM_THRESHOLD, _KEPT)
    try:
        yield
    finally:
        libc.mallopt(_MMAP_THRESHOLD, _MMAP_CEILING)
        libc.mallopt(_TRIM_THRESHOLD, 2 * _MMAP_CEILING)
        libc.malloc_trim(0)
