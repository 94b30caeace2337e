"""What every backbone is."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import ClassVar

import torch
from torch import Tensor, nn

from seqexp.models.state import State

_own_losses: list[list[Tensor]] = []
"""A list for each open block. `torch.compile` could not trace a context variable."""


class Backbone(nn.Module, ABC):
    """Maps `(x, lengths, state)` to `(y, lengths, state)`, and knows no task.

    The constructor takes `input_size` first, then the model's config keys, and sets
    `output_size`. Padding in `x` may hold anything, and must not reach a real token's output.
    """

    output_size: int

    causal: ClassVar[bool] = True
    """Whether an output depends on no later token."""
    carries_state: ClassVar[bool] = True
    """Whether running a sequence in pieces, handing the state on, equals running it whole."""

    @abstractmethod
    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        """(B, T, D) to (B, T, H). A backbone that subsamples returns shorter `y` and `lengths`.

        A state of `None` and one of zeros both mean that the rows start afresh. The state
        returned for a row that is shorter than T is undefined, since its sequence has ended.
        """

    def add_loss(self, losses: Tensor, lengths: Tensor) -> None:
        """Call it in `forward` to train on (B, T) losses of the backbone's own, such as a penalty.

        Each real token's weighs as much as one of the task's targets. No reported loss has them.
        """
        if _own_losses:
            real = torch.arange(losses.shape[1], device=losses.device) < lengths[:, None]
            _own_losses[-1].append(losses.where(real, 0).sum())


@contextmanager
def own_losses() -> Iterator[list[Tensor]]:
    """Collect the sums of what backbones pass to `add_loss` within the block."""
    _own_losses.append([])
    try:
        yield _own_losses[-1]
    finally:
        _own_losses.pop()


BackboneFactory = Callable[[int], Backbone]
"""Builds a backbone of the configured kind for an input size."""
