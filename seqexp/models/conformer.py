"""The Conformer (Gulati et al., 2020), with rotary positions.

Its convolution is followed by a layer norm and not a batch norm, whose statistics would depend on
the batch and its padding.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
from pydantic import StrictBool
from torch import Tensor, nn
from torch.nn.functional import glu, silu

from seqexp.errors import SeqexpError
from seqexp.models.attention import cache_shape, check_heads
from seqexp.models.backbone import Backbone, State
from seqexp.models.dropout import Dropout
from seqexp.models.linear import Linear
from seqexp.models.sequences import Sequences, ShortConvolution
from seqexp.models.stack import Operation, ResidualBlock, Stack
from seqexp.settings import Count, Share
from seqexp.utils.declarations import declares

_CAUSAL_CONTEXT = 64
_FIRST_SCALE = 0.1


class Conformer(Stack):
    """A two-way Conformer. `conf/model/conformer.yaml` describes the settings."""

    forward_packed = Stack.forward_packed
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
        self.output_size = hidden_size

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        def attend(projected: Tensor) -> tuple[Tensor, None]:
            return sequences.attend_around(projected, self.heads, self.context), None

        def convolve(convolution: ShortConvolution, gated: Tensor) -> tuple[Tensor, None]:
            return sequences.convolve_around(convolution, gated), None

        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        for layer in self.layers:
            x, _ = layer(x, attend, partial(convolve, layer.depthwise))
        return self.dropout(x), None


class CausalConformer(Conformer):
    """A Conformer that looks only back.

    The state is how many slots of the carried keys are filled, and for each layer its last keys
    and values and its convolution's last inputs.
    """

    forward_packed = Stack.forward_packed
    causal = True
    carries_state = True
    merges_windows = True
    keeps_length = True
    batch_first_dropout = True

    def _shapes(self) -> State:
        keys = cache_shape(self.embed.out_features, self.context or _CAUSAL_CONTEXT)
        return torch.Size(), [(keys, layer.depthwise.past_shape) for layer in self.layers]

    def mix(self, x: Tensor, sequences: Sequences, state: State) -> tuple[Tensor, State]:
        context = self.context or _CAUSAL_CONTEXT
        x = self.embed(x).to(self.embed.weight.dtype)  # Autocast must not round the residuals.
        filled, pasts = state or (None, [(None, None)] * len(self.layers))
        missing = None if filled is None else context - 1 - filled
        after = []
        for layer, (keys, inputs) in zip(self.layers, pasts, strict=True):
            settings: Any = {"missing": missing, "heads": self.heads, "context": context}
            attend = partial(sequences.attend, past=keys, **settings)
            x, past = layer(x, attend, partial(sequences.convolve, layer.depthwise, past=inputs))
            after.append(past)
        return self.dropout(x), (sequences.filled_after(filled, context), after)


class _Block(ResidualBlock):
    """Half a feed-forward layer, attention, a convolution, and another half."""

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

    def forward(self, x: Tensor, attend: Operation, convolve: Operation) -> tuple[Tensor, State]:
        x = x.add(self.dropout(self.first(x)), alpha=0.5)
        attended, keys = attend(self.project(x))
        x = x + self.dropout(self.merge(attended))
        convolved, inputs = convolve(glu(self.gate(x)))
        x = x + self.dropout(self.pointwise(silu(self.inner_norm(convolved))))
        return self.norm(x.add(self.dropout(self.last(x)), alpha=0.5)), (keys, inputs)
