"""The operations that mix tokens, on a padded batch and on packed sequences.

A layer that is written with them serves both. Each takes what was carried into the sequences, and
also gives what is to be carried on.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.models.attention import attend_back
from seqexp.models.backbone import full_precision
from seqexp.models.history import convolution_places, convolve, latest, latest_places
from seqexp.models.kernels import linear_attention_chunked as chunked
from seqexp.models.kernels.linear_attention import Inputs, in_a_loop
from seqexp.models.kernels.rnn import takes
from seqexp.models.kernels.scan import scan
from seqexp.models.packed_attention import all_seen, attend_back_packed
from seqexp.models.packing import Packing
from seqexp.models.selection import HostPlaces, Places

Pair = tuple[Tensor, Tensor]


class ShortConvolution(nn.Conv2d):
    """Depthwise, from (B, T + history, D) to (B, T, D).

    In two dimensions with the channels last, a CPU has a much faster kernel for it.
    """

    def __init__(self, size: int, kernel_size: int, bias: bool = True) -> None:
        super().__init__(size, size, (1, kernel_size), groups=size, bias=bias)
        self.history = kernel_size - 1

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x[:, None].permute(0, 3, 1, 2)).squeeze(2).mT

    def places(self, packing: Packing) -> HostPlaces:
        return convolution_places(packing, self.history) | latest_places(packing, self.history)


class Sequences(ABC):
    """Tensors of tokens start with (B, T) or with (N,). A carried value of None is zeros."""

    lengths: Tensor

    def convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor | None) -> Pair:
        """A causal convolution, whose `past` is the (B, history, D) inputs before the first."""
        if past is None:
            past = x.new_zeros(len(self.lengths), convolution.history, x.shape[-1])
        return self._convolve(convolution, x, past.to(x.dtype))

    def scan(self, gate: Tensor, value: Tensor, cell: Tensor | None) -> Pair:
        """`cell = cell + gate * (value - cell)` at each token."""
        if cell is None:
            cell = value.new_zeros(len(self.lengths), value.shape[-1])
        return self._scan(gate, value, cell)

    def attend_linearly(self, inputs: Inputs, state: Tensor | None, delta: bool) -> Pair:
        """The `definition` in `kernels/linear_attention.py`. It runs in float32 at least."""
        dtype = torch.promote_types(inputs.value.dtype, torch.float32)
        inputs, (heads, size) = inputs.map(lambda x: x.to(dtype)), inputs.value.shape[-2:]
        if state is None:
            state = inputs.value.new_zeros(len(self.lengths), heads, inputs.key.shape[-1], size)
        with full_precision(state):
            return self._attend_linearly(inputs, state.to(dtype), delta)

    @abstractmethod
    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """Causal softmax attention, as `attend_back` describes it."""

    @abstractmethod
    def _convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor) -> Pair: ...

    @abstractmethod
    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair: ...

    @abstractmethod
    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair: ...


@dataclass
class PaddedSequences(Sequences):
    """The padding must be finite. What a shorter row carries on is undefined."""

    lengths: Tensor

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> Pair:  # fmt: skip
        return attend_back(projected, past, missing, heads, context)

    def _convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor) -> Pair:
        seen = torch.cat([past, x], dim=1)
        return convolution(seen), seen[:, x.shape[1] :]

    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair:
        cells = scan(gate, value, cell)
        return cells, cells[:, -1]

    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair:
        if not takes(*inputs, state):
            return chunked.padded(inputs, state, delta)
        rows, width = inputs.value.shape[:2]
        spans = np.arange(rows) * width, self.lengths.numpy().astype(np.int64).clip(0, width)
        output, state = in_a_loop(inputs.map(lambda x: x.flatten(0, 1)), state, delta, *spans)
        return output.unflatten(0, (rows, width)), state


@dataclass
class PackedSequences(Sequences):
    """`places` holds what each operation that is used reads, so that one upload serves them all."""

    packing: Packing
    places: Places

    @cached_property
    def lengths(self) -> Tensor:  # type: ignore[override]
        return self.packing.offsets.diff().long()

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        attended, after = attend_back_packed(self.places, projected, past, missing, heads, context)
        if context is None and self.packing.wants_state:
            after = all_seen(self.packing, projected, past)
        return attended, after

    def _convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor) -> Pair:
        convolved = convolve(self.places, convolution, x, past)
        return convolved, latest(self.places, x, past, convolution.history)

    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair:
        cells = scan(gate, value, cell, self.packing.offsets)
        return cells, latest(self.places, cells, cell[:, None].to(cells.dtype), 1)[:, 0]

    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair:
        if not takes(*inputs, state):
            return chunked.packed(inputs, state, delta, self.packing, self.places)
        return in_a_loop(inputs, state, delta, self.packing.starts, self.packing.lengths)
