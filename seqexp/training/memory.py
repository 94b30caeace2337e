"""The memory that training takes, whatever ran before it in the process."""

import ctypes
import gc
import platform
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4

_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 1 << 30}
# glibc cannot go back to adjusting its thresholds. These are the values at which it ends up.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


class PeakMemory:
    """The most memory that the steps have taken since this was made.

    A GPU's allocator counts tensors. On a CPU it is the growth of the process, which only Linux
    tells, plus the `held` bytes that the model has already.
    """

    def __init__(self, device: torch.device, held: int) -> None:
        self._gpu = device if device.type == "cuda" else None
        self._most = 0
        if self._gpu:
            gc.collect()  # An earlier job's tensors may be in a cycle of references.
        _give_back_freed()
        self._others = 0 if self._gpu else resident_bytes("VmRSS") - held
        self._reset()

    @property
    def bytes(self) -> int | None:
        peak = torch.cuda.max_memory_allocated(self._gpu) if self._gpu else resident_bytes("VmHWM")
        return max(self._most, peak - self._others) if peak else None

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out what the block takes, and what it keeps, such as the libraries it loads."""
        self._most, before = self.bytes or 0, resident_bytes("VmRSS")
        yield
        if not self._gpu:
            self._others += max(0, resident_bytes("VmRSS") - before)
        self._reset()

    def _reset(self) -> None:
        if self._gpu:
            torch.cuda.reset_peak_memory_stats(self._gpu)
        else:
            with suppress(OSError):
                Path("/proc/self/clear_refs").write_text("5")


def resident_bytes(field: str) -> int:
    """This process's memory now (`VmRSS`) or at its peak (`VmHWM`), or 0 where that is unknown."""
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else 0


@contextmanager
def keeping_memory() -> Iterator[None]:
    """Have glibc keep freed memory for the next step, and give it back when the block ends."""
    _set_malloc(_KEEPING)
    try:
        yield
    finally:
        _set_malloc(_USUAL)
        _give_back_freed()


def _set_malloc(settings: dict[int, int]) -> None:
    if platform.libc_ver()[0] == "glibc":
        for setting, value in settings.items():
            ctypes.CDLL(None).mallopt(setting, value)


def _give_back_freed() -> None:
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)
