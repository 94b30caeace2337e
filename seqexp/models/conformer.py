"""The Conformer (Gulati et al., 2020), with rotary positions.

Its convolution is followed by a layer norm and not a batch norm, whose statistics would depend on
the batch and its padding.
"""

from collections.abc import Callable, Mapping
from typing import Any

import torch
from pydantic import StrictBool
from torch import Tensor, nn
from torch.nn.functional import glu, pad, silu

from seqexp.errors import SeqexpError
from seqexp.models.attention import cache_shape, check_heads, filled_after
from seqexp.models.backbone import Backbone, State, real_tokens
from seqexp.models.dropout import Dropout
from seqexp.models.history import convolution_indices, convolve, latest_indices
from seqexp.models.linear import Linear
from seqexp.models.packed_attention import around_indices, back_indices
from seqexp.models.packing import Packing
from seqexp.models.padding import finite_padding
from seqexp.models.selection import HostIndices
from seqexp.models.sequences import (
    Convolution,
    PackedSequences,
    PaddedSequences,
    Sequences,
    ShortConvolution,
)
from seqexp.settings import Count, Share
from seqexp.utils.declarations import declares

_CAUSAL_CONTEXT = 64
_FIRST_SCALE = 0.1


class Conformer(Backbone):
    """A two-way Conformer. `conf/model/conformer.yaml` describes the settings."""

    causal = False
    carries_state = False
    keeps_length = True
    batch_first_dropout = True

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[Backbone]:
        # To replace a subclass that defines methods would lose them.
        if settings.get("causal") and declares(cls, "variant"):
            return CausalConformer
        return cls

    def __init__(
        self,
        input_size: int,
        hidden_size: Count = 128,
        num_layers: Count = 2,
        dropout: Share = 0.0,
        heads: Count = 4,
        context: Count | None = None,
        kernel_size: Count = 15,
        expansion: Count = 2,
        causal: StrictBool | None = None,
    ) -> None:
        super().__init__()
        if causal not in (None, self.causal):
            raise SeqexpError(
                f"{type(self).__name__} cannot have model.causal={str(causal).lower()}. Use or "
                f"extend {'CausalConformer' if causal else 'Conformer'} for that."
            )
        check_heads(hidden_size, heads)
        self.embed = Linear(input_size, hidden_size)
        self.dropout = Dropout(dropout)
        self.layers: Any = nn.ModuleList(
            _Block(hidden_size, expansion, kernel_size, dropout) for _ in range(num_layers)
        )
        self.heads, self.context = heads, context
        self.history = kernel_size - 1
        self.output_size = hidden_size

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        real = real_tokens(x, lengths)
        around = self.history // 2, (self.history + 1) // 2

        def convolve_around(convolution: Convolution, gated: Tensor) -> Tensor:
            return convolution(pad(gated * real[..., None], (0, 0, *around)))

        x = x.where(real[..., None], 0)
        return self._run_around(x, PaddedSequences(lengths), convolve_around), lengths, None

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        indices = packing.derived(self._indices)

        def convolve_around(convolution: Convolution, gated: Tensor) -> Tensor:
            gaps = gated.new_zeros(len(packing), self.history, self.output_size)
            return convolve(indices, convolution, gated, gaps)

        return self._run_around(x, PackedSequences(packing, indices), convolve_around), None

    def _indices(self, packing: Packing) -> HostIndices:
        ahead = (self.history + 1) // 2
        return around_indices(packing) | convolution_indices(packing, self.history, ahead)

    def _run_around(
        self, x: Tensor, sequences: Sequences, convolve_around: Callable[..., Tensor]
    ) -> Tensor:
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        for layer in self.layers:
            x, projected = layer.before_attention(x)
            attended = sequences.attend_around(projected, self.heads, self.context)
            x, gated = layer.before_convolution(x, attended)
            x = layer.finish(x, convolve_around(layer.depthwise, gated))
        return self.dropout(x)


class CausalConformer(Conformer):
    """A Conformer that looks only back.

    The state is how many slots of the carried keys are filled, and for each layer its last keys
    and values and its convolution's last inputs.
    """

    causal = True
    carries_state = True
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def forward(
        self, x: Tensor, lengths: Tensor, state: State = None
    ) -> tuple[Tensor, Tensor, State]:
        y, state = self._run_back(finite_padding(x, lengths), PaddedSequences(lengths), state)
        return y, lengths, state

    def forward_packed(
        self, x: Tensor, packing: Packing, state: State = None
    ) -> tuple[Tensor, State]:
        sequences = PackedSequences(packing, packing.derived(self._indices))
        y, state = self._run_back(x, sequences, state)
        return y, state if packing.wants_state else None

    def state_shapes(self) -> State:
        size = self.output_size
        keys = cache_shape(size, self.context or _CAUSAL_CONTEXT)
        return torch.Size(), [(keys, torch.Size([self.history, size]))] * len(self.layers)

    def _indices(self, packing: Packing) -> HostIndices:
        inputs = convolution_indices(packing, self.history) | latest_indices(packing, self.history)
        return back_indices(packing, self.context or _CAUSAL_CONTEXT) | inputs

    def _run_back(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        context = self.context or _CAUSAL_CONTEXT
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        filled, pasts = state or (None, [(None, None)] * len(self.layers))
        missing = None if filled is None else context - 1 - filled
        after = []
        for layer, (keys, inputs) in zip(self.layers, pasts, strict=True):
            x, projected = layer.before_attention(x)
            attended, keys = sequences.attend(projected, keys, missing, self.heads, context)
            x, gated = layer.before_convolution(x, attended)
            convolved, inputs = sequences.convolve(layer.depthwise, gated, inputs)
            x = layer.finish(x, convolved)
            after.append((keys, inputs))
        return self.dropout(x), (filled_after(filled, sequences.lengths, context), after)


class _Block(nn.Module):
    """Half a feed-forward layer, attention, a convolution, and another half.

    It comes in three steps, between which the caller gives each token its neighbours.
    """

    def __init__(self, size: int, expansion: int, kernel_size: int, dropout: float) -> None:
        super().__init__()
        self.first, self.last = (
            nn.Sequential(
                nn.LayerNorm(size),
                Linear(size, expansion * size),
                nn.SiLU(),
                Linear(expansion * size, size),
            )
            for _ in range(2)
        )
        self.project = nn.Sequential(nn.LayerNorm(size), Linear(size, 3 * size))
        self.merge = Linear(size, size)
        self.gate = nn.Sequential(nn.LayerNorm(size), Linear(size, 2 * size))
        self.depthwise = ShortConvolution(size, kernel_size)
        self.inner_norm = nn.LayerNorm(size)
        self.pointwise = Linear(size, size)
        self.norm = nn.LayerNorm(size)
        self.dropout = Dropout(dropout)
        # A block that starts near the identity lets CTC find its first alignments much sooner.
        with torch.no_grad():
            for output in (self.first[-1], self.merge, self.pointwise, self.last[-1]):
                for parameter in output.parameters():
                    parameter.mul_(_FIRST_SCALE)

    def before_attention(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.add(self.dropout(self.first(x)), alpha=0.5)
        return x, self.project(x)

    def before_convolution(self, x: Tensor, attended: Tensor) -> tuple[Tensor, Tensor]:
        x = x + self.dropout(self.merge(attended))
        return x, glu(self.gate(x))

    def finish(self, x: Tensor, convolved: Tensor) -> Tensor:
        x = x + self.dropout(self.pointwise(silu(self.inner_norm(convolved))))
        return self.norm(x.add(self.dropout(self.last(x)), alpha=0.5))
