"""Blocks with different mixers, among which may be softmax attention."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

from torch import Size, Tensor

from seqexp.errors import SeqexpError
from seqexp.models.attention import cache_shape, check_heads, filled_after, trim_caches
from seqexp.models.backbone import State
from seqexp.models.block import Blocks, Mixer
from seqexp.models.deltanet import DeltaNetMixer
from seqexp.models.linear import Linear
from seqexp.models.mamba2 import Mamba2Mixer
from seqexp.models.mingru import MinGRUMixer
from seqexp.models.packed_attention import back_indices
from seqexp.models.packing import Packing
from seqexp.models.selection import HostIndices
from seqexp.models.sequences import Sequences
from seqexp.settings import Count, Natural, Share

MixerName = Literal["mingru", "mamba2", "deltanet", "attention"]


class AttentionMixer(Mixer):
    """The transformer's attention. Its state is how many carried keys there are, and those keys."""

    def __init__(self, size: int, heads: int, context: int | None) -> None:
        super().__init__()
        check_heads(size, heads)
        self.project = Linear(size, 3 * size)
        self.merge = Linear(size, size)
        self.heads, self.context = heads, context
        self.state_shapes = Size(), cache_shape(size, context)

    def forward(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        filled, past = state or (None, None)
        (past,), missing = trim_caches([past], filled, self.context)
        y, past = sequences.attend(self.project(x), past, missing, self.heads, self.context)
        return self.merge(y), (filled_after(filled, sequences.lengths, self.context), past)

    def indices(self, packing: Packing) -> HostIndices:
        return back_indices(packing, self.context)


class Hybrid(Blocks):
    """The list of `mixers` is repeated up to `num_layers`. Each takes the keys that concern it."""

    forward_packed = Blocks.forward_packed
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count | None = None,
        dropout: Share = 0.0,
        mixers: Sequence[MixerName] = ("deltanet", "attention"),
        heads: Count = 4,
        context: Count | None = 256,
        state_size: Count = 64,
        expand: Count = 2,
        kernel_size: Count = 4,
        negative_eigenvalues: bool = False,
        gated: bool = True,
        feed_forward: Natural = 4,
    ) -> None:
        size = hidden_size
        count = num_layers or len(mixers)
        if not 0 < len(mixers) <= count:
            raise SeqexpError(
                f"model.mixers names {len(mixers)} mixers and model.num_layers is {num_layers}. "
                "There must be at least one mixer, and a layer for each."
            )
        makers: dict[str, Callable[[], Mixer]] = {
            "mingru": partial(MinGRUMixer, size, expand, kernel_size),
            "mamba2": partial(Mamba2Mixer, size, heads, state_size, expand, kernel_size),
            "deltanet": partial(
                DeltaNetMixer, size, heads, kernel_size, negative_eigenvalues, gated
            ),
            "attention": partial(AttentionMixer, size, heads, context),
        }
        layers = [makers[mixers[layer % len(mixers)]] for layer in range(count)]
        super().__init__(input_size, size, layers, feed_forward, dropout)
