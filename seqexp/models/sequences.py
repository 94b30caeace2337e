"""The operations that mix tokens, on a padded batch and on packed sequences.

A layer that is written with them serves both. Each takes what was carried into the sequences, and
also gives what is to be carried on.
"""

from abc import ABC, abstractmethod

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.models.attention import attend_back
from seqexp.models.backbone import full_precision
from seqexp.models.history import convolution_places, convolve, latest, latest_places
from seqexp.models.kernels import linear_attention_chunked as chunked
from seqexp.models.kernels.choice import kernels_for, takes
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.kernels.scan import scan
from seqexp.models.kernels.spans import Spans
from seqexp.models.packed_attention import all_seen, attend_back_packed
from seqexp.models.packing import Packing
from seqexp.models.selection import HostPlaces, Places

Pair = tuple[Tensor, Tensor]


class ShortConvolution(nn.Conv2d):
    """Depthwise, from (B, history + T, D) to (B, T, D), and perhaps followed by a SiLU."""

    def __init__(self, size: int, kernel_size: int, silu: bool = False, bias: bool = True) -> None:
        # In two dimensions the channels may stay last, which spares two copies.
        super().__init__(size, size, (1, kernel_size), groups=size, bias=bias)
        self.history, self.silu = kernel_size - 1, silu

    def forward(self, x: Tensor) -> Tensor:
        y = super().forward(x[:, None].permute(0, 3, 1, 2)).squeeze(2).mT
        return nn.functional.silu(y) if self.silu else y

    def places(self, packing: Packing) -> HostPlaces:
        return convolution_places(packing, self.history) | latest_places(packing, self.history)


class Sequences(ABC):
    """Tensors of tokens start with (B, T) or with (N,). A carried value of None is zeros."""

    lengths: Tensor

    def convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor | None) -> Pair:
        """A causal convolution, whose `past` is the (B, history, D) inputs before the first."""
        shape = len(self.lengths), convolution.history, x.shape[-1]
        past = x.new_zeros(shape) if past is None else past.to(x.dtype)
        weight, bias = convolution.weight, convolution.bias
        # A hook, such as pruning's, only runs when the module is called.
        hooked = convolution._forward_hooks or convolution._forward_pre_hooks
        if hooked or torch.is_autocast_enabled("cpu") or not takes(x, past, weight):
            return self._convolve(convolution, x, past)
        weights = weight.flatten(1).t(), x.new_zeros(shape[-1]) if bias is None else bias
        fused = kernels_for("convolution", x.device).convolve
        y, past = fused(x.flatten(0, -2), past, *weights, convolution.silu, self._spans(x))
        return y.view(x.shape), past

    def scan(self, gate: Tensor, value: Tensor, cell: Tensor | None) -> Pair:
        """`cell = cell + gate * (value - cell)` at each token."""
        if cell is None:
            cell = value.new_zeros(len(self.lengths), value.shape[-1])
        return self._scan(gate, value, cell)

    def attend_linearly(self, inputs: Inputs, state: Tensor | None, delta: bool) -> Pair:
        """The `definition` in `kernels/linear_attention.py`. It runs in float32 at least."""
        dtype = torch.promote_types(inputs.value.dtype, torch.float32)
        inputs = inputs.map(lambda x: x.to(dtype))
        value, (*tokens, heads, size) = inputs.value, inputs.value.shape
        shape = len(self.lengths), heads, inputs.key.shape[-1], size
        state = value.new_zeros(shape) if state is None else state.to(dtype)
        with full_precision(state):
            if not takes(*inputs, state):
                return self._attend_linearly(inputs, state, delta)
            flat = inputs.map(lambda x: x.flatten(0, len(tokens) - 1))
            loop = kernels_for("linear_attention", state.device).attend
            y, state = loop(flat, state, delta, self._spans(value))
            return y.view(value.shape), state

    @abstractmethod
    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """Causal softmax attention, as `attend_back` describes it."""

    @abstractmethod
    def _spans(self, x: Tensor) -> Spans:
        """Where the sequences lie among the tokens of `x`, which is on a CPU."""

    @abstractmethod
    def _convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor) -> Pair: ...

    @abstractmethod
    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair: ...

    @abstractmethod
    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair: ...


class PaddedSequences(Sequences):
    """The padding must be finite. What a shorter row carries on is undefined."""

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> Pair:  # fmt: skip
        return attend_back(projected, past, missing, heads, context)

    def _spans(self, x: Tensor) -> Spans:
        rows, width = x.shape[:2]
        if self.lengths.shape != (rows,):
            raise ValueError(f"The lengths {self.lengths.tolist()} do not fit {rows} rows.")
        return Spans(np.arange(rows) * width, self.lengths.numpy().astype(np.int64).clip(0, width))

    def _convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor) -> Pair:
        seen = torch.cat([past, x], dim=1)
        return convolution(seen), seen[:, x.shape[1] :]

    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair:
        cells = scan(gate, value, cell)
        return cells, cells[:, -1]

    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair:
        return chunked.padded(inputs, state, delta)


class PackedSequences(Sequences):
    """`places` holds what each operation that is used reads, so that one upload serves them all."""

    def __init__(self, packing: Packing, places: Places) -> None:
        self.packing, self.places, self.lengths = packing, places, packing.offsets.diff().long()

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        attended, after = attend_back_packed(self.places, projected, past, missing, heads, context)
        if context is None and self.packing.wants_state:
            after = all_seen(self.packing, projected, past)
        return attended, after

    def _spans(self, x: Tensor) -> Spans:
        if len(x) != self.packing.lengths.sum():
            raise ValueError(f"{len(x)} tokens do not fit the packing.")
        return Spans(self.packing.starts, self.packing.lengths)

    def _convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor) -> Pair:
        convolved = convolve(self.places, convolution, x, past)
        return convolved, latest(self.places, x, past, convolution.history)

    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair:
        cells = scan(gate, value, cell, self.packing.offsets)
        return cells, latest(self.places, cells, cell[:, None].to(cells.dtype), 1)[:, 0]

    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair:
        return chunked.packed(inputs, state, delta, self.packing, self.places)
