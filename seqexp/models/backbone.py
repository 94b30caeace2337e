"""What every backbone is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import ClassVar

from torch import Tensor, nn

from seqexp.models.state import State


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


BackboneFactory = Callable[[int], Backbone]
"""Builds a backbone of the configured kind for an input size."""
