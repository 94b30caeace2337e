"""Keeping freed memory for the next step.

glibc hands every large block back to the system when it is freed, so each step on a CPU pays for
its activations' pages again. That can be a quarter of the step.
"""

import ctypes
import platform
from collections.abc import Iterator
from contextlib import contextmanager

# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4

_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 1 << 30}
# glibc cannot go back to adjusting its thresholds. These are the values at which it ends up.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


@contextmanager
def keeping_memory() -> Iterator[None]:
    """All that is free goes back to the system at the end. Other C libraries are left alone."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    for setting, value in _KEEPING.items():
        libc.mallopt(setting, value)
    try:
        yield
    finally:
        for setting, value in _USUAL.items():
            libc.mallopt(setting, value)
        libc.malloc_trim(0)
