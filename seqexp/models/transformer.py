"""Transformers with rotary positions: a causal one that carries state, and a two-way one."""

from typing import Any

from torch import Size, Tensor, nn

from seqexp.models.attention import cache_shape, check_heads, filled_after, trim_caches
from seqexp.models.backbone import Backbone, State, real_tokens
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.packed_attention import around_indices, back_indices
from seqexp.models.packing import Packing
from seqexp.models.padding import finite_padding
from seqexp.models.selection import HostIndices
from seqexp.models.sequences import PackedSequences, PaddedSequences, Sequences
from seqexp.settings import Count, Share


class Transformer(Backbone):
    """In each layer a token attends to the last `context` tokens, itself included, or to all.

    That holds under every strategy. The state is each layer's last `context - 1` keys and values,
    and how many of those slots are filled. Without a context it grows with the sequence.
    """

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
        self.output_size = self._size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        y, state = self._run(finite_padding(x, lengths), PaddedSequences(lengths), state)
        return y, lengths, state

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        y, state = self._run(x, PackedSequences(packing, packing.derived(self._indices)), state)
        return y, state if packing.wants_state else None

    def state_shapes(self) -> State:
        return Size(), [cache_shape(self._size, self.context)] * len(self.layers)

    def _indices(self, packing: Packing) -> HostIndices:
        return back_indices(packing, self.context)

    def _run(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        filled, pasts = state or (None, [None] * len(self.layers))
        pasts, missing = trim_caches(pasts, filled, self.context)
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        after = []
        for layer, past in zip(self.layers, pasts, strict=True):
            projected = layer.project(x)
            attended, past = sequences.attend(projected, past, missing, self.heads, self.context)
            x = layer(x, attended)
            after.append(past)
        filled = filled_after(filled, sequences.lengths, self.context)
        return self.dropout(self.norm(x)), (filled, after)


class BiTransformer(Backbone):
    """A token attends to its whole sequence, or to the tokens less than `context` away."""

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

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        x = x.where(real_tokens(x, lengths)[..., None], 0)
        return self._run(x, PaddedSequences(lengths)), lengths, None

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        return self._run(x, PackedSequences(packing, packing.derived(around_indices))), None

    def _run(self, x: Tensor, sequences: Sequences) -> Tensor:
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        for layer in self.layers:
            x = layer(x, sequences.attend_around(layer.project(x), self.heads, self.context))
        return self.dropout(self.norm(x))


class _Layer(nn.Module):
    """`project` gives the queries, keys and values, and `forward` takes what they attended to."""

    def __init__(self, size: int, dropout: float) -> None:
        super().__init__()
        self.project = nn.Sequential(nn.LayerNorm(size), Linear(size, 3 * size))
        self.merge = Linear(size, size)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(size), Linear(size, 4 * size), nn.GELU(), Linear(4 * size, size)
        )
        self.dropout = Dropout(dropout)

    def forward(self, x: Tensor, attended: Tensor) -> Tensor:
        x = x + self.dropout(self.merge(attended))
        return x + self.dropout(self.feed_forward(x))
