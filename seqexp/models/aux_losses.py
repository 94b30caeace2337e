"""The losses and logged values that parts add to a step, also within activation checkpoints.

A checkpoint runs its function again during the backward pass. An ordinary one only wants the same
operations. A reentrant one had no gradients the first time, so its losses are backpropagated then.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from seqexp.errors import SeqexpError

open_blocks: list["AuxLosses"] = []
"""The innermost is last. `torch.compile` could not trace a context variable."""

AUX_LOSS = "aux_loss"


class Logged(NamedTuple):
    """Its figure is the total of `sums` over that of `counts`. Either may be (B,), by row."""

    name: str
    sums: Tensor | float
    counts: Tensor | float


_collected: list[list[Logged]] = []


def log_value(name: str, values: Tensor | float, lengths: Tensor | None = None) -> None:
    """From a part or a callback: put the mean of these values into the next line of metrics.

    It does not wait for the device. Only a training step's own pass counts, or a callback's hook.

    Args:
        values: A number, or a tensor. With `lengths` it is (B, T). A compiled part's first
            dimension is taken for its rows or tokens if it is a multiple of the graph's rows.
        lengths: (B,) the real tokens in each row, so that padding is left out.
    """
    if not open_blocks or open_blocks[-1].is_in_backward:
        return
    if not isinstance(values, Tensor):
        entry = Logged(name, float(values), 1)
    elif lengths is None:
        # Rows stay apart, since a compiled pass has some that only fill its shape.
        rows = values.detach().float().unsqueeze(-1).flatten(min(1, values.ndim))
        sums = rows.sum(dim=-1)
        entry = Logged(name, sums, torch.full_like(sums, rows.shape[-1]))
    elif values.ndim == 2 and values.shape[0] == lengths.shape[0]:
        real = torch.arange(values.shape[1], device=values.device) < lengths[:, None]
        entry = Logged(name, values.detach().float().where(real, 0).sum(dim=1), real.sum(dim=1))
    else:
        raise SeqexpError(f"With lengths, log_value takes (rows, tokens) values for {name}.")
    open_blocks[-1].logged.append(entry)


@contextmanager
def collecting() -> Iterator[list[Logged]]:
    """Gather what the `AuxLosses` blocks within this one log. Any other pass logs nothing."""
    _collected.append([])
    try:
        yield _collected[-1]
    finally:
        _collected.pop()


@dataclass
class AuxLosses:
    """A `with` block around a forward pass, which collects its auxiliary losses and values."""

    sums: list[Tensor] = field(default_factory=list)
    """(B,) for each call that had gradients."""
    deferred: int = 0
    """The calls that had none, and have not run again."""
    logged: list[Logged] = field(default_factory=list)
    _weight: Tensor | float | None = None
    _passed_over: bool = False

    def __enter__(self) -> Self:
        open_blocks.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        open_blocks.pop()
        if _collected and not open_blocks and not self.is_in_backward:
            _collected[-1] += self.logged

    @property
    def is_in_backward(self) -> bool:
        return self._weight is not None

    def hand_on(self, kept: Callable[[Tensor], Tensor], count: int) -> None:
        """Pass the `kept` of a compiled pass's `count` rows on to the block around this one."""

        def copied(each: Any) -> Any:
            if not isinstance(each, Tensor):
                return each
            return kept(each) if each.ndim and len(each) % count == 0 else each.clone()

        if open_blocks:
            open_blocks[-1].sums += map(kept, self.sums)
            open_blocks[-1].logged += (Logged(*map(copied, entry)) for entry in self.logged)

    def add(self, sums: Tensor) -> None:
        if self._weight is None:
            self.logged.append(Logged(AUX_LOSS, sums.detach(), 0))
            if torch.is_grad_enabled():
                self.sums.append(sums)
            else:
                self.deferred += 1
        elif self.deferred and torch.is_grad_enabled():
            if torch.compiler.is_compiling() or _in_ordinary_checkpoint():
                self._passed_over = True
                return
            self.deferred -= 1
            if sums.requires_grad:
                # The checkpoint hands on whatever gradient has gathered in its inputs.
                (sums.sum() * self._weight).backward(retain_graph=True)

    def backward(
        self, losses: Tensor, weight: Tensor | float = 1.0, weighted: Tensor | float | None = None
    ) -> None:
        """Backpropagate `weight` times the sum of these losses and the auxiliary ones.

        Args:
            weighted: A further loss, which has its weight already.
        """
        total = losses.sum()
        for sums in self.sums:
            total = total + sums.sum()
        total = total * weight if weighted is None else total * weight + weighted
        self._weight = weight
        with self:
            total.backward()
        if self.deferred and self._passed_over:
            raise SeqexpError(
                "add_loss gets no gradient in a reentrant checkpoint that holds another checkpoint "
                "or a compiled module. Pass use_reentrant=False."
            )


def _in_ordinary_checkpoint() -> bool:
    """Such a checkpoint works by hooks on saved tensors, which cannot be disabled while in use."""
    try:
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return False
    except RuntimeError:
        return True
