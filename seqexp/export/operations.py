"""The operations that mix tokens, in a form whose path depends on no size.

The usual forms choose kernels and blocks by the length and the batch size, and a trace would keep
the choice for its one example. Here each row's state is that after its last real token.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from torch import Tensor

from seqexp.models import stack
from seqexp.models.backbone import real_tokens
from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.recurrent import Layer
from seqexp.models.rotary import BASE
from seqexp.models.sequences import PaddedSequences, Pair, ShortConvolution

OPSET = 20

_LOOP = """
<domain: "seqexp", opset_import: ["": {opset}]>
{name} (first, {tokens}) => (last, outputs) {{
    last, outputs = Scan <
        num_scan_inputs = {count}, scan_input_axes = {axes}, scan_output_axes = [1],
        body = step (state, {token}) => (next, y) {{ {step} }}
    > (first, {tokens})
}}"""


def _loop(name: str, token: str, step: str) -> str:
    """An ONNX function over (B, T, ...), whose `step` takes `state` to `next` and an output `y`."""
    count, tokens = len(token.split()), token.upper()
    return _LOOP.format(
        opset=OPSET, name=name, token=token, tokens=tokens, step=step, count=count, axes=[1] * count
    )


LOOPS = (
    _loop("Gated", "keep, add", "old = Mul(state, keep) next = Add(old, add) y = Identity(next)"),
    _loop(
        "Linear",
        "query, write, value, decay",
        "old = Mul(state, decay) new = Mul(write, value) next = Add(old, new) "
        "y = MatMul(query, next)",
    ),
    _loop(
        "Delta",
        "query, write, value, decay, key",
        "old = Mul(state, decay) recalled = MatMul(key, old) error = Sub(value, recalled) "
        "new = Mul(write, error) next = Add(old, new) y = MatMul(query, next)",
    ),
)


@contextmanager
def traceable() -> Iterator[None]:
    """Within the block, every backbone takes these forms, even one inside a user's module."""
    with (
        patch.object(stack, "PaddedSequences", OnnxSequences),
        patch.object(Layer, "run", _run_layer),
        patch.object(Tensor, "unfold", _unfold),
    ):
        yield


class OnnxSequences(PaddedSequences):
    """Attention carries its keys rotated, and `filled` counts all of a row's tokens so far."""

    def convolve(self, convolution: ShortConvolution, x: Tensor, past: Tensor | None) -> Pair:
        seen = _after(past, convolution.history, x)
        return convolution(seen), self._latest(seen, convolution.history)

    def taps(self, x: Tensor, past: Tensor | None, history: int, dilation: int = 1) -> Pair:
        seen = _after(past, history, x)
        places = torch.arange(x.shape[1])[:, None] + torch.arange(history + 1)[::dilation]
        return seen[:, places].flatten(2), self._latest(seen, history)

    def scan(self, gate: Tensor, value: Tensor, cell: Tensor | None) -> Pair:
        gate = gate * real_tokens(gate, self.lengths)[..., None]
        cell = torch.zeros_like(value[:, 0]) if cell is None else cell
        cell, cells = _call("seqexp::Gated", [cell, 1 - gate, gate * value], [cell, value])
        return cells, cell

    def attend_linearly(self, inputs: Inputs, state: Tensor | None, delta: bool) -> Pair:
        real = real_tokens(inputs.beta, self.lengths)[..., None]
        query, key, value = (x.unsqueeze(-2) for x in inputs[:3])
        write = key.mT * (inputs.beta * real)[..., None, None]
        decay = (inputs.log_decay * real).exp()[..., None, None]
        state = torch.zeros_like(write[:, 0] * value[:, 0]) if state is None else state
        name, keys = ("seqexp::Delta", [key]) if delta else ("seqexp::Linear", [])
        state, y = _call(name, [state, query, write, value, decay, *keys], [state, value])
        return y.squeeze(-2), state

    def trim_caches(
        self, pasts: list[Any], filled: Tensor | None, context: int | None
    ) -> tuple[list[Any], Tensor | None]:
        return pasts, None if filled is None else pasts[0].shape[1] - filled

    def filled_after(self, filled: Tensor | None, context: int | None) -> Tensor:
        return self.lengths if filled is None else filled + self.lengths

    def attend(
        self, projected: Tensor, past: Tensor | None, missing: Tensor | None,
        heads: int, context: int | None,
    ) -> Pair:  # fmt: skip
        carried = 0 if past is None else past.shape[1]
        missing = torch.zeros_like(self.lengths) if missing is None else missing
        query, seen = _rotated(projected, carried - missing, heads)
        seen = seen if past is None else torch.cat([past, seen], dim=1)
        slots = torch.arange(seen.shape[1])
        distance = torch.arange(query.shape[1])[:, None] + carried - slots
        near = distance >= 0 if context is None else (distance >= 0) & (distance < context)
        attended = _attend(query, seen, near & (slots >= missing[:, None, None]), heads)
        if context is None or past is None:
            # The cache grows by T, so a shorter row gets empty slots at its front.
            return attended, _gather(seen, slots + self.lengths[:, None] - query.shape[1])
        return attended, self._latest(seen, carried)

    def attend_around(self, projected: Tensor, heads: int, context: int | None) -> Tensor:
        query, seen = _rotated(projected, torch.zeros_like(self.lengths), heads)
        mask = real_tokens(projected, self.lengths)[:, None]
        if context is not None:
            places = torch.arange(query.shape[1])
            mask = mask & ((places[:, None] - places).abs() < context)
        return _attend(query, seen, mask, heads)

    def _latest(self, seen: Tensor, history: int) -> Tensor:
        """The last real `history` of (B, history + T, D)."""
        return _gather(seen, self.lengths[:, None] + torch.arange(history))


def _after(past: Tensor | None, history: int, x: Tensor) -> Tensor:
    past = x.new_zeros(x.shape[0], history, x.shape[2]) if past is None else past
    return torch.cat([past, x], dim=1)


def _gather(x: Tensor, places: Tensor) -> Tensor:
    """The tokens of (B, S, D) at (B, N) places. A negative place gives the first token."""
    rows = x.shape[1] * torch.arange(x.shape[0])[:, None]
    return torch.nn.functional.embedding(rows + places.clamp(min=0), x.flatten(0, 1))


def _rotated(projected: Tensor, start: Tensor, heads: int) -> Pair:
    """The (B, T, H) queries and (B, T, 2H) keys and values of tokens from the (B,) `start` on."""
    size = projected.shape[2] // 3
    half = size // heads // 2
    speeds = np.float32(BASE) ** (-np.arange(half, dtype=np.float32) / half)
    # Whole turns are taken off in float64, so that a late position is as precise as an early one.
    positions = (start[:, None] + torch.arange(projected.shape[1])).double()
    turns = positions[..., None, None] * torch.tensor(speeds.astype(np.float64) / math.tau)
    angles = (turns - turns.floor()).float() * math.tau
    cos, sin = angles.cos(), angles.sin()
    x, value = projected.split([2 * size, size], dim=-1)
    first, second = x.unflatten(-1, (2 * heads, -1)).split([half, half], dim=-1)
    x = torch.cat([first * cos - second * sin, second * cos + first * sin], dim=-1)
    query, key = x.flatten(2).split([size, size], dim=-1)
    return query, torch.cat([key, value], dim=-1)


def _attend(query: Tensor, seen: Tensor, mask: Tensor, heads: int) -> Tensor:
    """Each query reads the keys that the (B, T, S) mask allows."""
    query = query.unflatten(-1, (heads, -1)).transpose(1, 2)
    key, value = seen.unflatten(-1, (2 * heads, -1)).transpose(1, 2).split([heads, heads], dim=1)
    scores = query @ key.mT * query.shape[-1] ** -0.5
    weights = scores.where(mask[:, None], torch.finfo(scores.dtype).min).softmax(dim=-1)
    return (weights @ value).transpose(1, 2).flatten(2)


def _run_layer(
    layer: Layer, x: Tensor, state: Sequence[Tensor] | None = None, lengths: Tensor | None = None
) -> tuple[Tensor, list[Tensor]]:
    """`Layer.run` as ONNX's own LSTM or GRU, whose gates lie in another order."""
    size, is_lstm = layer.hidden_size, layer.mode == "LSTM"
    order = (0, 3, 1, 2) if is_lstm else (1, 0, 2)
    inputs, recurrent, *biases = (
        torch.cat([weight[k * size : (k + 1) * size] for k in order])[None]
        for weight in layer._weights
    )
    state = state or [x.new_zeros(x.shape[0], size)] * layer._parts
    before = [part[None] for part in state]
    counts = None if lengths is None else lengths.int()
    y, *after = _call(
        layer.mode,
        [x.transpose(0, 1), inputs, recurrent, torch.cat(biases, dim=1), counts, *before],
        [x.new_empty(x.shape[1], 1, x.shape[0], size), *before],
        hidden_size=size,
        **({} if is_lstm else {"linear_before_reset": 1}),
    )
    return y.squeeze(1).transpose(0, 1), [part.squeeze(0) for part in after]


def _unfold(x: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """PyTorch's own would fix the `size`."""
    dimension %= x.ndim
    starts = step * torch.arange((x.shape[dimension] - size) // step + 1)
    before: Any = (slice(None),) * dimension
    windows = x[*before, starts[:, None] + torch.arange(size)]
    # PyTorch 2.11 cannot flatten dimensions whose strides depend on the size.
    return windows.movedim(dimension + 1, 0).contiguous().movedim(0, -1)


def _call(name: str, inputs: list[Any], like: list[Tensor], **attributes: Any) -> Sequence[Tensor]:
    """An ONNX operator, whose outputs have the types and shapes of `like`."""
    dtypes, shapes = [x.dtype for x in like], [x.shape for x in like]
    version = 1 if "::" in name else OPSET
    return torch.onnx.ops.symbolic_multi_out(
        name, inputs, attributes, dtypes=dtypes, shapes=shapes, version=version
    )
