"""A run's memory: the GPU's where it has one, and otherwise the process's resident set."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import torch

from seqexp.errors import SeqexpError

# On a CPU, PyTorch raises a plain RuntimeError, from its allocator or from C++'s.
_CPU_EXHAUSTED = re.compile("DefaultCPUAllocator|std::bad_alloc")


def reset_peak(device: torch.device) -> None:
    """Forget the peak of earlier jobs in this process."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    else:
        with suppress(OSError):
            Path("/proc/self/clear_refs").write_text("5")


def peak_bytes(device: torch.device) -> int | None:
    """None on the CPU of a system other than Linux."""
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    status = Path("/proc/self/status")
    found = re.search(r"VmHWM:\s*(\d+) kB", status.read_text()) if status.exists() else None
    return int(found[1]) * 1024 if found else None


@contextmanager
def advice_on_memory(accumulate: int) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_cpu = isinstance(error, MemoryError) or bool(_CPU_EXHAUSTED.search(str(error)))
        if not on_cpu and not isinstance(error, torch.OutOfMemoryError):
            raise
        raise SeqexpError(
            f"The {'CPU' if on_cpu else 'GPU'} ran out of memory. trainer.accumulate="
            f"{2 * accumulate} halves a step's memory and changes no result. Or size steps with "
            "batching.max_tokens, cut long sequences with batching=stateful, or "
            + ("lower model.hidden_size." if on_cpu else "set trainer.precision=bf16.")
        ) from error
