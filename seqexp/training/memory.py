"""The memory that training takes, whatever ran before it in the process."""

import ctypes
import gc
import platform
import re
import weakref
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# From malloc.h.
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD, _M_MMAP_MAX = -1, -3, -4

_KEEPING = {_M_MMAP_MAX: 0, _M_TRIM_THRESHOLD: 1 << 30}
_RETURNING = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 1 << 20, _M_TRIM_THRESHOLD: 8 << 20}
# glibc cannot go back to adjusting its thresholds. These are the values at which it ends up.
_USUAL = {_M_MMAP_MAX: 65536, _M_MMAP_THRESHOLD: 32 << 20, _M_TRIM_THRESHOLD: 64 << 20}


class PeakMemory:
    """The most memory that the steps have taken since this was made.

    A GPU's allocator counts the tensors of every step. On a CPU, some steps are measured one by
    one, by how far the process grows in them. Its growth over many steps would not do, since that
    depends on the gaps that earlier jobs left in the heap.
    """

    def __init__(self, device: torch.device, held: Callable[[], int]) -> None:
        """`held` gives the bytes that the model and the optimiser hold between steps."""
        self._held = held
        self._gpu = device if device.type == "cuda" else None
        self._most = self._positions = 0
        if self._gpu:
            torch.cuda.reset_peak_memory_stats(self._gpu)

    @property
    def bytes(self) -> int | None:
        """None on a CPU under any system but Linux."""
        peak = torch.cuda.max_memory_allocated(self._gpu) if self._gpu else 0
        return max(self._most, peak) or None

    @contextmanager
    def step(self, number: int, positions: int) -> Iterator[None]:
        """On a CPU, measure steps 1, 2, 4 and so on, and each that is the largest so far."""
        if self._gpu or (positions <= self._positions and number.bit_count() > 1):
            yield
            return
        self._positions = max(self._positions, positions)
        _give_back_freed()
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")
        # Mapped files, such as the corpus and the libraries, do not count.
        others = resident_bytes("VmRSS") - resident_bytes("RssFile") - self._held()
        yield
        if peak := resident_bytes("VmHWM"):
            self._most = max(self._most, peak - resident_bytes("RssFile") - others)

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave out what the block takes on a GPU."""
        self._most = self.bytes or 0
        yield
        if self._gpu:
            torch.cuda.reset_peak_memory_stats(self._gpu)


def peak_tensor_bytes(work: Callable[[], None], device: torch.device) -> int:
    """The most that the work's own tensors held at once. Unlike a process's size, it repeats."""
    collects = gc.isenabled()
    gc.disable()  # Tensors that are collected by chance would change the count.
    try:
        if device.type == "cuda":
            before = torch.cuda.memory_allocated(device)
            torch.cuda.reset_peak_memory_stats(device)
            work()
            return torch.cuda.max_memory_allocated(device) - before
        with _Tensors() as tensors:
            work()
        return tensors.peak
    finally:
        if collects:
            gc.enable()


class _Tensors(TorchDispatchMode):
    """Counts the bytes of the tensors that are made in the block, for as long as they live."""

    live = peak = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        # A NumPy array enters as the input of `lift_fresh`.
        given = () if func is torch.ops.aten.lift_fresh.default else (args, *kwargs.values())
        for storage in set(_storages(result)) - set(_storages(given)):
            self.live += storage.nbytes()
            weakref.finalize(storage, self._free, storage.nbytes())
        self.peak = max(self.peak, self.live)
        return result

    def _free(self, size: int) -> None:
        self.live -= size


def _storages(value: Any) -> list[torch.UntypedStorage]:
    if isinstance(value, torch.Tensor):
        return [value.untyped_storage()] if value.layout == torch.strided else []
    items = value if isinstance(value, (list, tuple)) else ()
    return [storage for item in items for storage in _storages(item)]


def resident_bytes(field: str) -> int:
    """A size from this process's status, such as its peak `VmHWM`, or 0 where that is unknown."""
    status = Path("/proc/self/status")
    found = re.search(rf"{field}:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else 0


def keeping_memory(limit: int | None = None) -> AbstractContextManager[None]:
    """Have glibc keep freed memory for the next step, unless the run has a limit."""
    return nullcontext() if limit else _allocating(_KEEPING)


def returning_memory(limit: int | None) -> AbstractContextManager[None]:
    """Under a limit, have glibc return freed tensors. Gaps in its heap could double the size."""
    return _allocating(_RETURNING) if limit else nullcontext()


@contextmanager
def _allocating(settings: dict[int, int]) -> Iterator[None]:
    _set_malloc(settings)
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
