"""The device, the precision, and PyTorch's global switches."""

import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any

import torch

from seqexp.batching.plan import Rows
from seqexp.errors import SeqexpError
from seqexp.training.distributed import World
from seqexp.training.memory import advice_on_memory
from seqexp.training.options import TrainerOptions

_HALF = {"bf16": torch.bfloat16, "fp16": torch.float16}


@dataclass(frozen=True)
class Machine:
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))
    precision: str = "float32"
    world: World = field(default_factory=World)
    accumulate: int = 1

    def parts(self, rows: Rows) -> list[Rows]:
        """This process's share of a step, in the parts that it runs one after another."""
        return rows.share(self.world.rank, self.world.size).split(self.accumulate)

    def autocast(self) -> AbstractContextManager[Any]:
        half = _HALF.get(self.precision)
        return nullcontext() if half is None else torch.autocast(self.device.type, half)


def find_device(name: str) -> torch.device:
    """`auto` is this process's GPU where CUDA works, and otherwise the CPU."""
    kind, _, index = name.partition(":")
    if name == "cpu" or (name == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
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
def configured(options: TrainerOptions, world: World) -> Iterator[Machine]:
    """Set the global switches, and put them back, since a sweep's jobs share one process."""
    device = find_device(options.device)
    switches: Any = torch.utils.deterministic
    threads, filled = torch.get_num_threads(), switches.fill_uninitialized_memory
    deterministic = torch.get_deterministic_debug_mode()
    if device.type == "cuda":
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.cuda.set_device(device)
    torch.set_num_threads(options.threads or threads)
    # The switch behind use_deterministic_algorithms, which takes seconds to import the compiler.
    torch.set_deterministic_debug_mode("error" if options.deterministic else "default")
    switches.fill_uninitialized_memory = False
    try:
        # cuDNN's default of TF32 keeps 10 bits, too few for a loss that batching must not move.
        cudnn = torch.backends.cudnn.flags(
            enabled=True, deterministic=options.deterministic, allow_tf32=not options.deterministic
        )
        with cudnn, advice_on_memory(options.accumulate):
            yield Machine(device, options.precision, world, options.accumulate)
    finally:
        torch.set_num_threads(threads)
        torch.set_deterministic_debug_mode(deterministic)
        switches.fill_uninitialized_memory = filled
