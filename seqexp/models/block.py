"""The pre-norm residual block of the backbones that differ only in their mixer."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from typing import Any

from torch import Tensor, nn

from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone, State, real_tokens
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices
from seqexp.models.sequences import PackedSequences, PaddedSequences, Sequences


class Mixer(nn.Module, ABC):
    """The part of a block in which a token sees earlier ones. It keeps the width."""

    state_shapes: State = None
    """As `Backbone.state_shapes` gives them."""

    @abstractmethod
    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        """Mix padded (B, T, H) or packed (N, H) tokens, by the operations of `sequences`.

        Returns the same shape, and the state with B rows. A state of None starts afresh.
        """

    @abstractmethod
    def indices(self, packing: Packing) -> HostIndices:
        """The indices that its operations need on packed sequences."""


class Block(nn.Module):
    """A mixer, and then the transformer's feed-forward layer, of `feed_forward` times the width."""

    def __init__(self, mixer: Mixer, size: int, feed_forward: int, dropout: float) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(size)
        self.mixer = mixer
        self.dropout = Dropout(dropout)
        self.feed_forward = None
        if feed_forward:
            inner = feed_forward * size
            self.feed_forward = nn.Sequential(
                nn.LayerNorm(size), Linear(size, inner), nn.GELU(), Linear(inner, size)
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
        self.embed = Linear(input_size, size)
        self.blocks: Any = nn.ModuleList(Block(m(), size, feed_forward, dropout) for m in mixers)
        self.norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout)
        self.output_size = size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        # A masked product would still pass on a NaN from the padding.
        x = x.where(real_tokens(x, lengths)[..., None], 0)
        y, state = self._run(x, PaddedSequences(lengths), state)
        return y, lengths, state

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        y, state = self._run(x, PackedSequences(packing, packing.derived(self._indices)), state)
        return y, state if packing.wants_state else None

    def state_shapes(self) -> State:
        return [block.mixer.state_shapes for block in self.blocks]

    def _indices(self, packing: Packing) -> HostIndices:
        # Mixers of one class and one shape of state need the same indices.
        mixers = {(type(b.mixer), str(b.mixer.state_shapes)): b.mixer for b in self.blocks}
        return {k: v for mixer in mixers.values() for k, v in mixer.indices(packing).items()}

    def _run(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        states = []
        for block, before in zip(self.blocks, state or [None] * len(self.blocks), strict=True):
            x, after = block(x, sequences, before)
            states.append(after)
        return self.dropout(self.norm(x)), states


def check_divides(size: int, heads: int) -> None:
    if size % heads:
        raise SeqexpError(f"model.hidden_size={size} must be a multiple of model.heads={heads}.")
