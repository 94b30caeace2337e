"""The pre-norm residual block of minGRU, Mamba-2 and DeltaNet, which differ in their mixer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.packing import Packing
from seqexp.models.selection import HostPlaces
from seqexp.models.sequences import PackedSequences, PaddedSequences, Sequences


class Mixer(nn.Module, ABC):
    """The part of a block in which a token sees earlier ones. It keeps the width."""

    @abstractmethod
    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]: ...

    @abstractmethod
    def places(self, packing: Packing) -> HostPlaces:
        """What the operations that it uses read, when sequences are packed."""


class Block(nn.Module):
    """A mixer, and then the transformer's feed-forward layer, of `feed_forward` times the width."""

    def __init__(self, mixer: Mixer, size: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.norm, self.mixer, self.dropout = nn.LayerNorm(size), mixer, Dropout(dropout)
        self.feed_forward = None
        if inner := feed_forward * size:
            self.feed_forward = nn.Sequential(
                nn.LayerNorm(size), nn.Linear(size, inner), nn.GELU(), nn.Linear(inner, size)
            )

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        mixed, state = self.mixer(self.norm(x), sequences, state)
        x = x + self.dropout(mixed)
        if self.feed_forward is not None:
            x = x + self.dropout(self.feed_forward(x))
        return x, state


class Blocks(Backbone):
    """A linear layer, a block for each mixer, and a norm. The state is a list of the mixers'."""

    def __init__(
        self, input_size: int, size: int, mixers: Iterable[Callable[[], Mixer]],
        feed_forward: int, dropout: float,
    ) -> None:  # fmt: skip
        super().__init__()
        self.embed = nn.Linear(input_size, size)
        self.blocks: Any = nn.ModuleList(Block(m(), size, feed_forward, dropout) for m in mixers)
        self.norm, self.dropout, self.output_size = nn.LayerNorm(size), Dropout(dropout), size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        # A masked product would still pass on a NaN from the padding.
        real = torch.arange(x.shape[1], device=x.device) < lengths[:, None]
        y, state = self._run(x.where(real[..., None], 0), PaddedSequences(lengths), state)
        return y, lengths, state

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        y, state = self._run(x, PackedSequences(packing, packing.derived(self._places)), state)
        return y, state if packing.wants_state else None

    def _places(self, packing: Packing) -> HostPlaces:
        kinds = {type(block.mixer): block.mixer for block in self.blocks}
        return {k: v for mixer in kinds.values() for k, v in mixer.places(packing).items()}

    def _run(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        x, after = self.embed(x), []
        for block, own in zip(self.blocks, state or [None] * len(self.blocks), strict=True):
            x, own = block(x, sequences, own)
            after.append(own)
        return self.dropout(self.norm(x)), after


def check_divides(size: int, heads: int) -> None:
    if size % heads:
        raise SeqexpError(f"model.hidden_size={size} must be a multiple of model.heads={heads}.")
