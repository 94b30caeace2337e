"""The losses that `Backbone.add_loss` adds to a step, also from within activation checkpoints.

A checkpoint runs its function again during the backward pass. An ordinary one only wants the same
operations. A reentrant one had no gradients the first time, so its losses are backpropagated then.
"""

from dataclasses import dataclass, field
from typing import Self

import torch
from torch import Tensor

from seqexp.errors import SeqexpError

open_blocks: list["AuxLosses"] = []
"""The innermost is last. `torch.compile` could not trace a context variable."""


@dataclass
class AuxLosses:
    """A `with` block around a forward pass, which collects its auxiliary losses."""

    sums: list[Tensor] = field(default_factory=list)
    """(B,) for each call that had gradients."""
    deferred: int = 0
    """The calls that had none, and have not run again."""
    _weight: Tensor | float | None = None
    _passed_over: bool = False

    def __enter__(self) -> Self:
        open_blocks.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        open_blocks.pop()

    def add(self, sums: Tensor) -> None:
        if self._weight is None:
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
