"""Transformers with rotary positions: a causal one that carries state, and a two-way one."""

from functools import partial
from typing import Any

from torch import Size, Tensor, nn

from seqexp.models.attention import cache_shape, check_heads
from seqexp.models.backbone import State
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences
from seqexp.models.stack import Operation, ResidualBlock, Stack
from seqexp.settings import Count, Share


class Transformer(Stack):
    """In each layer a token attends to the last `context` tokens, itself included, or to all.

    That holds under every strategy. The state is each layer's last `context - 1` keys and values,
    and how many of those slots are filled. Without a context it grows with the sequence.
    """

    forward_packed = Stack.forward_packed
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        heads: Count = 4,
        context: Count | None = 64,
    ) -> None:
        super().__init__()
        check_heads(hidden_size, heads)
        self.embed = Linear(input_size, hidden_size)
        self.layers: Any = nn.ModuleList(_Layer(hidden_size, dropout) for _ in range(num_layers))
        self.norm = nn.LayerNorm(hidden_size)
        self.dropout = Dropout(dropout)
        self.heads, self.context = heads, context
        self.output_size = hidden_size

    def _shapes(self) -> State:
        return Size(), [cache_shape(self.embed.out_features, self.context)] * len(self.layers)

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        filled, pasts = state or (None, [None] * len(self.layers))
        pasts, missing = sequences.trim_caches(pasts, filled, self.context)
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        after = []
        for layer, past in zip(self.layers, pasts, strict=True):
            settings: Any = {"missing": missing, "heads": self.heads, "context": self.context}
            x, past = layer(x, partial(sequences.attend, past=past, **settings))
            after.append(past)
        filled = sequences.filled_after(filled, self.context)
        return self.dropout(self.norm(x)), (filled, after)


class BiTransformer(Stack):
    """A token attends to its whole sequence, or to the tokens less than `context` away."""

    forward_packed = Stack.forward_packed
    causal = False
    carries_state = False
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        heads: Count = 4,
        context: Count | None = None,
    ) -> None:
        super().__init__()
        check_heads(hidden_size, heads)
        self.embed = Linear(input_size, hidden_size)
        self.layers: Any = nn.ModuleList(_Layer(hidden_size, dropout) for _ in range(num_layers))
        self.norm = nn.LayerNorm(hidden_size)
        self.dropout = Dropout(dropout)
        self.heads, self.context = heads, context
        self.output_size = hidden_size

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        def attend(projected: Tensor) -> tuple[Tensor, None]:
            return sequences.attend_around(projected, self.heads, self.context), None

        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        for layer in self.layers:
            x, _ = layer(x, attend)
        return self.dropout(self.norm(x)), None


class _Layer(ResidualBlock):
    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(size), Linear(size, 3 * size))
        self.merge = Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size), Linear(size, 4 * size), nn.GELU(), Linear(4 * size, size)
        )
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, attend: Operation) -> tuple[Tensor, State]:
        """`attend` takes the queries, keys and values, side by side."""
        attended, past = attend(self.project(x))
        x = x + self.dropout(self.merge(attended))
        return x + self.dropout(self.feed_forward(x)), past
