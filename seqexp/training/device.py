"""The device: which one it is, and its precision."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from seqexp.errors import SeqexpError
from seqexp.training.distributed import World
from seqexp.training.memory import returning_memory
from seqexp.training.options import TrainerOptions
from seqexp.training.switches import switches

HALF_TYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}

# On a CPU, PyTorch raises a plain RuntimeError, from its allocator or from C++'s.
_CPU_EXHAUSTED = re.compile("DefaultCPUAllocator|std::bad_alloc")


@dataclass(frozen=True)
class Machine:
    """Where a run computes, and in how many processes and parts a step is taken."""

    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "float32"
    world: World = field(default_factory=World)
    accumulate: int = 1
    recompute_window: int | None = None
    memory: int | None = None
    may_recompute: bool = True
    """Whether a lack of memory may divide steps along time."""

    def autocast(self) -> AbstractContextManager[Any]:
        half = HALF_TYPES.get(self.precision)
        return nullcontext() if half is None else torch.autocast(self.device.type, half)

    def keeping_generators(self) -> AbstractContextManager[Any]:
        """Undo what the block does to PyTorch's generators for the host and for this device."""
        return torch.random.fork_rng([self.device] if self.device.type == "cuda" else [])

    def reseed(self, seed: int) -> None:
        """Seed those two generators. `torch.manual_seed` would seed every other GPU's too."""
        torch.default_generator.manual_seed(seed)
        if self.device.type == "cuda":
            with torch.cuda.device(self.device):
                torch.cuda.manual_seed(seed)


def find_device(name: str) -> torch.device:
    """`auto` is this process's GPU where CUDA works, and otherwise the CPU."""
    kind, _, index = name.partition(":")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if kind == "mps":
        raise SeqexpError(
            f"trainer.device={name} asks for Apple's GPU, which seqexp does not support. Use "
            "trainer.device=cpu."
        )
    if name not in ("auto", "cuda") and not (kind == "cuda" and index.isdecimal()):
        raise SeqexpError(f"trainer.device={name} is not auto, cpu, cuda or cuda:N.")
    number = int(index or os.environ.get("LOCAL_RANK", "0"))
    if number >= torch.cuda.device_count():
        raise SeqexpError(
            f"trainer.device={name} needs GPU {number}, but PyTorch sees "
            f"{torch.cuda.device_count()} CUDA device(s). Use trainer.device=cpu."
        )
    return torch.device("cuda", number)


@contextmanager
def configured(
    options: TrainerOptions, world: World, device: torch.device | None = None
) -> Iterator[Machine]:
    """Set PyTorch's current device and global switches for the length of the block.

    Args:
        device: Takes the place of the one that the options name.
    """
    device = device or find_device(options.device)
    current = torch.cuda.device(device) if device.type == "cuda" else nullcontext()
    memory = options.memory and int(options.memory)  # A checkpoint holds only plain numbers.
    with current, advice_on_memory(), switches(options, device), returning_memory(memory):
        division = options.accumulate, options.recompute_window, memory
        yield Machine(device, options.precision, world, *division)


@contextmanager
def advice_on_memory() -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        on_cpu = isinstance(error, MemoryError) or bool(_CPU_EXHAUSTED.search(str(error)))
        if not on_cpu and not isinstance(error, torch.OutOfMemoryError):
            raise
        raise SeqexpError(
            f"The {'CPU' if on_cpu else 'GPU'} ran out of memory. Set trainer.memory to less than "
            "is free, as in trainer.memory=8GB. That divides each step, and changes no result."
        ) from error
