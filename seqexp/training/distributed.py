"""The processes that `torchrun` started, or the only one."""

import atexit
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.backbone import copy_buffers, load_buffers

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """Every process must make the same calls in the same order."""

    rank: int = 0
    size: int = 1
    grouped: bool = False
    """Whether messages go through a process group even if this is its only member."""

    @property
    def _alone(self) -> bool:
        return self.size == 1 and not self.grouped

    @property
    def leads(self) -> bool:
        """Whether this is the one process that reads and writes the run directory."""
        return self.rank == 0

    def sum_(self, tensor: Tensor) -> None:
        if not self._alone:
            dist.all_reduce(tensor)

    def any(self, *flags: bool) -> list[bool]:
        """For each flag, whether any process raised it. This stays on the host."""
        if self._alone:
            return list(flags)
        counts = torch.tensor(flags, dtype=torch.int32)
        dist.all_reduce(counts)
        return (counts > 0).tolist()

    def gather(self, value: T) -> list[T]:
        """Each process's value, in order of rank."""
        if self._alone:
            return [value]
        values: list[Any] = [None] * self.size
        dist.all_gather_object(values, value)
        return values

    def on_leader(self, work: Callable[[], T]) -> T:
        """Only the leader does the work. All get its result, or raise its refusal."""
        if self._alone:
            return work()
        box: list[Any] = [None]
        if self.leads:
            try:
                box = [work()]
            except SeqexpError as error:
                box = [error]
        dist.broadcast_object_list(box)
        if isinstance(box[0], SeqexpError):
            raise box[0]
        return box[0]

    @contextmanager
    def leaders_buffers(self, model: nn.Module, keep: bool) -> Iterator[None]:
        """All take the leader's buffers, such as running statistics, for the block or to `keep`."""
        own = {} if self._alone else _host_buffers(model)
        load_buffers(model, self.on_leader(lambda: own))
        yield
        if not keep:
            load_buffers(model, own)

    def differing_buffers(self, model: nn.Module) -> list[dict[str, Tensor]]:
        """Each process's buffers that are not the leader's, which an exact resume needs."""
        shares = self.gather({} if self._alone else _host_buffers(model))
        return [
            {name: b for name, b in share.items() if not b.equal(shares[0].get(name, b))}
            for share in shares
        ]


def _host_buffers(model: nn.Module) -> dict[str, Tensor]:
    return {name: buffer.cpu() for name, buffer in copy_buffers(model).items()}


@cache
def join_world() -> World:
    """Join the other processes, if there are any."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1 or "RANK" not in os.environ:
        return World()
    world = start_group()
    atexit.register(_leave_world)
    return world


def _leave_world() -> None:
    # Gloo's thread needs the GIL to free the last message. If Python is exiting by then, it aborts.
    time.sleep(0.2)
    dist.destroy_process_group()


def start_group(**rendezvous: Any) -> World:
    """Gloo carries host tensors, and NCCL carries CUDA ones."""
    nccl = torch.cuda.is_available() and dist.is_nccl_available()
    dist.init_process_group("cpu:gloo,cuda:nccl" if nccl else "gloo", **rendezvous)
    return World(dist.get_rank(), dist.get_world_size(), grouped=True)
