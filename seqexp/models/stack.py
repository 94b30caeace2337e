"""A backbone that is written once, for padded rows and for packed sequences."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from seqexp.models.backbone import Backbone, State
from seqexp.models.packed_indices import PackedIndices, Request
from seqexp.models.packing import Packing
from seqexp.models.padding import finite_padding
from seqexp.models.sequences import PackedSequences, PaddedSequences, Sequences
from seqexp.models.tape import replayable_rng_state

Operation = Callable[[Tensor], tuple[Tensor, State]]
"""One of `Sequences`, with all its arguments but the tokens."""


class Stack(Backbone):
    """Layers in which a token reaches another only by the operations of `Sequences`."""

    def __init__(self) -> None:
        super().__init__()
        self._requests: set[Request] = set()

    @abstractmethod
    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        """From padded (B, T, D) or packed (N, D) tokens to their outputs and the state."""

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        y, state = self.mix(finite_padding(x, lengths), PaddedSequences(lengths), state)
        return y, lengths, state

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        y, state = self.mix(x, PackedSequences(PackedIndices(packing, self._requests)), state)
        return y, state if packing.wants_state else None

    def state_shapes(self) -> State:
        return self._shapes()

    def _shapes(self) -> State:
        """Those of `mix`, which a subclass's own `state_shapes` must not replace."""
        return ()


class ResidualBlock(nn.Module):
    """A layer of a stack, which can be an activation checkpoint."""

    checkpointed = False
    """Whether it keeps only its input, and runs again in the backward pass."""

    def __call__(self, *arguments: Any) -> Any:
        if self.checkpointed and torch.is_grad_enabled():
            if arguments[0].is_cuda and not torch.compiler.is_compiling():
                replayable_rng_state(arguments[0].device)
            return checkpoint(super().__call__, *arguments, use_reentrant=False)
        return super().__call__(*arguments)


def checkpoint_blocks(model: nn.Module) -> int:
    """Make each residual block of the model an activation checkpoint. Returns their number."""
    blocks = [module for module in model.modules() if isinstance(module, ResidualBlock)]
    for block in blocks:
        block.checkpointed = True
    return len(blocks)
