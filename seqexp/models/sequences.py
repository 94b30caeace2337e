"""The operations that mix tokens, on a padded batch and on packed sequences.

A layer that is written with them serves both. Each takes what was carried into the sequences, and
also gives what is to be carried on.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.models.attention import Attention
from seqexp.models.backbone import full_precision, real_tokens
from seqexp.models.history import convolve, latest, taps
from seqexp.models.kernels import linear_attention_chunked as chunked
from seqexp.models.kernels import linear_attention_fla as fla
from seqexp.models.kernels.choice import cpu_kernels_accept, kernels_for
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.kernels.scan import scan
from seqexp.models.kernels.spans import Spans
from seqexp.models.packed_attention import attend_around_packed, attend_back_packed
from seqexp.models.packed_indices import PackedIndices
from seqexp.models.packing import Packing
from seqexp.models.rotary import Rotary

Pair = tuple[Tensor, Tensor]
Convolution = Callable[[Tensor], Tensor]
"""From (B, history + T, D) to (B, T, D)."""


class ShortConvolution(nn.Conv2d):
    """Depthwise, from (B, history + T, D) to (B, T, D), and perhaps followed by a SiLU."""

    def __init__(self, size: int, kernel_size: int, silu: bool = False, bias: bool = True) -> None:
        # In two dimensions the channels may stay last on a CPU, which spares two copies.
        super().__init__(size, size, (1, kernel_size), groups=size, bias=bias)
        self.history = kernel_size - 1
        self.past_shape = torch.Size([self.history, size])
        self.silu = silu

    def forward(self, x: Tensor) -> Tensor:
        if x.is_cpu:
            y = super().forward(x[:, None].permute(0, 3, 1, 2)).squeeze(2).mT
        else:
            y = self._without_cudnn(x.mT.contiguous().unsqueeze(2)).squeeze(2).mT.contiguous()
        return nn.functional.silu(y) if self.silu else y

    def _without_cudnn(self, x: Tensor) -> Tensor:
        """cuDNN plans anew for each shape. PyTorch calls it for channels last, and for float16."""
        autocast = x.is_cuda and torch.is_autocast_enabled("cuda")
        dtype = torch.get_autocast_dtype("cuda") if autocast else x.dtype
        if dtype != torch.float16:
            return super().forward(x)
        bias = None if self.bias is None else self.bias.float()
        with full_precision(x):
            return self._conv_forward(x.float(), self.weight.float(), bias).half()


class Sequences(ABC):
    """B sequences, whose tensors start with (B, T) or with (N,). A carried None is zeros."""

    packing: Packing | None = None

    def __init__(self, lengths: Tensor) -> None:
        self.lengths = lengths
        self.rotary = Rotary()

    def convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor | None) -> Pair:
        """A causal convolution of (..., D), whose `past` is the (B, history, D) inputs before."""
        shape = len(self.lengths), convolution.history, x.shape[-1]
        past = x.new_zeros(shape) if past is None else past.to(x.dtype)
        weight, bias = convolution.weight, convolution.bias
        # A hook, such as pruning's, only runs when the module is called.
        hooked = convolution._forward_hooks or convolution._forward_pre_hooks
        if hooked or torch.is_autocast_enabled("cpu") or not cpu_kernels_accept(x, past, weight):
            return self._convolve(convolution, x, past)
        if bias is None:
            bias = x.new_zeros(x.shape[-1])
        taps = weight.flatten(1).t()
        fused = kernels_for("convolution", x.device).convolve
        y, past = fused(x.flatten(0, -2), past, taps, bias, convolution.silu, self._spans(x))
        return y.view(x.shape), past

    def taps(self, x: Tensor, past: Tensor | None, history: int, dilation: int = 1) -> Pair:
        """Each of (..., D) tokens after every `dilation`th of the `history` before it.

        They lie side by side, the earliest first. `past` is the (B, history, D) inputs before.
        """
        shape = len(self.lengths), history, x.shape[-1]
        return self._taps(x, x.new_zeros(shape) if past is None else past.to(x.dtype), dilation)

    def scan(self, gate: Tensor, value: Tensor, cell: Tensor | None) -> Pair:
        """`cell = cell + gate * (value - cell)` over (..., H) tokens, from (B, H) cells."""
        if cell is None:
            cell = value.new_zeros(len(self.lengths), value.shape[-1])
        return self._scan(gate, value, cell)

    def attend_linearly(self, inputs: Inputs, state: Tensor | None, delta: bool) -> Pair:
        """The (..., heads, V) outputs of linear attention, and its (B, heads, K, V) state.

        It is the `definition` in `kernels/linear_attention.py`. The state has float32 at least.
        """
        value = inputs.value
        dtype = torch.promote_types(value.dtype, torch.float32)
        *tokens, heads, size = value.shape
        shape = len(self.lengths), heads, inputs.key.shape[-1], size
        state = value.new_zeros(shape, dtype=dtype) if state is None else state.to(dtype)
        with full_precision(state):
            if fla.accepts(inputs, state, delta, self.packing):
                return fla.attend(inputs, state, delta, self.packing)
            inputs = inputs.map(lambda x: x.to(dtype))
            if not cpu_kernels_accept(*inputs, state):
                return self._attend_linearly(inputs, state, delta)
            flat = inputs.map(lambda x: x.flatten(0, len(tokens) - 1))
            loop = kernels_for("linear_attention", state.device).attend
            y, state = loop(flat, state, delta, self._spans(value))
            return y.view(value.shape), state

    def trim_caches(
        self, pasts: list[Any], filled: Tensor | None, context: int | None
    ) -> tuple[list[Any], Tensor | None]:
        """Each layer's `past` for `attend`, and the (B,) `missing` that they share.

        Each row of the (B, S, 2H) caches holds keys and values in its last (B,) `filled` slots.
        """
        if filled is None:
            return pasts, None
        if context is None:
            # This waits for the device. Without it, lanes would keep ended sequences' slots.
            used = max(filled.tolist(), default=0)
            pasts = [past[:, past.shape[1] - used :] for past in pasts]
        return pasts, pasts[0].shape[1] - filled

    def filled_after(self, filled: Tensor | None, context: int | None) -> Tensor | None:
        """The (B,) slots of attention's `past` that are filled after these tokens."""
        filled = self.lengths.clone() if filled is None else filled + self.lengths
        return filled if context is None else filled.clamp(max=context - 1)

    @abstractmethod
    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        """Causal softmax attention, as `Attention.back` describes it, and the next `past`."""

    @abstractmethod
    def attend_around(self, projected: Tensor, heads: int, context: int | None) -> Tensor:
        """Two-way softmax attention, as `Attention.around` describes it."""

    @abstractmethod
    def convolve_around(self, convolution: ShortConvolution, x: Tensor) -> Tensor:
        """A centred convolution of (..., D), with zeros beyond each sequence's ends."""

    @abstractmethod
    def _convolve(self, convolution: Convolution, x: Tensor, past: Tensor) -> Pair:
        """`convolve` by any function, with no fused kernel."""

    @abstractmethod
    def _spans(self, x: Tensor) -> Spans:
        """Where the sequences lie among the tokens of `x`, which is on a CPU."""

    @abstractmethod
    def _taps(self, x: Tensor, past: Tensor, dilation: int) -> Pair: ...

    @abstractmethod
    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair: ...

    @abstractmethod
    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair: ...


class PaddedSequences(Sequences):
    """(B, T) rows, whose padding must be finite. What a shorter row carries on is undefined."""

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> Pair:  # fmt: skip
        attention = Attention(heads, context, self.rotary)
        attended, seen = attention.back(projected, past, missing)
        return attended, attention.next_past(seen)

    def attend_around(self, projected: Tensor, heads: int, context: int | None) -> Tensor:
        real = real_tokens(projected, self.lengths)
        return Attention(heads, context, self.rotary).around(projected, real)

    def convolve_around(self, convolution: ShortConvolution, x: Tensor) -> Tensor:
        around = convolution.history // 2, (convolution.history + 1) // 2
        real = real_tokens(x, self.lengths)
        return convolution(nn.functional.pad(x * real[..., None], (0, 0, *around)))

    def _spans(self, x: Tensor) -> Spans:
        rows, width = x.shape[:2]
        if self.lengths.shape != (rows,):
            raise ValueError(f"The lengths {self.lengths.tolist()} do not fit {rows} rows.")
        return Spans(np.arange(rows) * width, self.lengths.numpy().astype(np.int64).clip(0, width))

    def _convolve(self, convolution: Convolution, x: Tensor, past: Tensor) -> Pair:
        seen = torch.cat([past, x], dim=1)
        return convolution(seen), seen[:, x.shape[1] :]

    def _taps(self, x: Tensor, past: Tensor, dilation: int) -> Pair:
        seen, tokens = torch.cat([past, x], dim=1), x.shape[1]
        starts = range(0, past.shape[1] + 1, dilation)
        return torch.cat([seen[:, k : k + tokens] for k in starts], dim=-1), seen[:, tokens:]

    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair:
        cells = scan(gate, value, cell)
        return cells, cells[:, -1]

    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair:
        return chunked.padded(inputs, state, delta)


class PackedSequences(Sequences):
    """(N,) tokens."""

    packing: Packing

    def __init__(self, indices: PackedIndices) -> None:
        super().__init__(indices.packing.offsets.diff().long())
        self.packing = indices.packing
        self.indices = indices

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> tuple[Tensor, Tensor | None]:  # fmt: skip
        attention = Attention(heads, context, self.rotary)
        return attend_back_packed(attention, self.indices, projected, past, missing)

    def attend_around(self, projected: Tensor, heads: int, context: int | None) -> Tensor:
        return attend_around_packed(Attention(heads, context, self.rotary), self.indices, projected)

    def convolve_around(self, convolution: ShortConvolution, x: Tensor) -> Tensor:
        gaps = x.new_zeros(len(self.packing), convolution.history, x.shape[-1])
        return convolve(self.indices, convolution, x, gaps, ahead=(convolution.history + 1) // 2)

    def _spans(self, x: Tensor) -> Spans:
        if len(x) != self.packing.lengths.sum():
            raise ValueError(f"{len(x)} tokens do not fit the packing.")
        return Spans(self.packing.starts, self.packing.lengths)

    def _convolve(self, convolution: Convolution, x: Tensor, past: Tensor) -> Pair:
        convolved = convolve(self.indices, convolution, x, past)
        return convolved, latest(self.indices, x, past, past.shape[1])

    def _taps(self, x: Tensor, past: Tensor, dilation: int) -> Pair:
        return taps(self.indices, x, past, dilation), latest(self.indices, x, past, past.shape[1])

    def _scan(self, gate: Tensor, value: Tensor, cell: Tensor) -> Pair:
        cells = scan(gate, value, cell, self.packing.offsets)
        return cells, latest(self.indices, cells, cell[:, None].to(cells.dtype), 1)[:, 0]

    def _attend_linearly(self, inputs: Inputs, state: Tensor, delta: bool) -> Pair:
        indices = self.indices(chunked.chunk_indices)
        return chunked.packed(inputs, state, delta, self.packing, indices)
