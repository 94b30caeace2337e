"""A causal depthwise convolution and its SiLU on a CPU in float32, in one pass over the tokens.

Each sequence has its own share of the weights' gradient, so no result depends on the threads.
"""

from collections.abc import Callable
from typing import Any

import numba
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.spans import Spans
from seqexp.models.kernels.threads import share_out
from seqexp.models.kernels.vectors import WIDTH, ahead, at, kernel, load_some, sigmoid, store_some


def convolve(
    x: Tensor, past: Tensor, weight: Tensor, bias: Tensor, silu: bool, spans: Spans
) -> tuple[Tensor, Tensor]:
    """From (N, D), the (N, D) outputs and the next past. Tokens outside the spans give zeros.

    Args:
        past: (B, history, D) the inputs before each sequence.
        weight: (history + 1, D), with that of the output's own token last.
    """
    (tokens, size), taps = x.shape, len(weight)
    shapes = [(len(spans), taps - 1, size), (taps, size), (size,)]
    spans.check(tokens, [x, past, weight, bias], [(tokens, size), *shapes])
    return _Convolution.apply(silu, spans, x, past, weight, bias)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, silu: bool, spans: Spans, *tensors: Tensor) -> Any:
        x, past, _, _ = inputs = [tensor.contiguous() for tensor in tensors]
        outputs = spans.empty_like(x), torch.empty_like(past)
        _run(_forward, silu, spans, *inputs, *outputs)
        ctx.silu, ctx.spans = silu, spans
        ctx.save_for_backward(*inputs)
        return outputs

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, *given: Tensor) -> tuple[Tensor | None, ...]:
        x, past, weight, _ = inputs = ctx.saved_tensors
        d_x, d_past = torch.zeros_like(x), torch.zeros_like(past)
        shares = x.new_zeros(len(past), len(weight) + 1, x.shape[1])
        d_outputs = (gradient.contiguous() for gradient in given)
        _run(_backward, ctx.silu, ctx.spans, *inputs, *d_outputs, d_x, d_past, shares)
        d_weight = shares.sum(0)
        return None, None, d_x, d_past, d_weight[:-1], d_weight[-1]


def _run(loop: Callable[..., None], silu: bool, spans: Spans, *tensors: Tensor) -> None:
    arguments = silu, spans.starts, spans.lengths, *(x.detach().numpy() for x in tensors)
    work = 8 * tensors[0].numel()
    share_out(lambda rows: loop(rows, *arguments), spans.longest_first, work)


@numba.njit(inline="always")
def _token(first: Any, past_end: Any, position: int, size: int) -> Any:
    """A negative position lies in the past."""
    return ahead(past_end if position < 0 else first, position * size)


@numba.njit(inline="always")
def _add(pointer: Any, count: int, vector: Any) -> None:
    store_some(pointer, count, load_some(pointer, count) + vector)


@kernel
def _forward(
    rows: ndarray, silu: bool, starts: ndarray, lengths: ndarray,
    x: ndarray, past: ndarray, weight: ndarray, bias: ndarray, y: ndarray, after: ndarray,
) -> None:  # fmt: skip
    _, history, size = past.shape
    for row in rows:
        start, length = starts[row], lengths[row]
        first, past_end = at(x, (start, 0)), at(past, (row, history, 0))
        for t in range(length):
            for column in range(0, size, WIDTH):
                left = size - column
                total = load_some(at(bias, (column,)), left)
                for j in range(history + 1):
                    seen = ahead(_token(first, past_end, t - history + j, size), column)
                    total = total + load_some(seen, left) * load_some(at(weight, (j, column)), left)
                total = total * sigmoid(total) if silu else total
                store_some(at(y, (start + t, column)), left, total)
        for j in range(history):
            last = _token(first, past_end, length - history + j, size)
            for column in range(size):
                after[row, j, column] = last[column]


@kernel
def _backward(
    rows: ndarray, silu: bool, starts: ndarray, lengths: ndarray,
    x: ndarray, past: ndarray, weight: ndarray, bias: ndarray, d_y: ndarray, d_after: ndarray,
    d_x: ndarray, d_past: ndarray, d_weight: ndarray,
) -> None:  # fmt: skip
    """It adds to the gradients. The last row of a sequence's `d_weight` is for the bias."""
    _, history, size = past.shape
    for row in rows:
        start, length = starts[row], lengths[row]
        first, past_end = at(x, (start, 0)), at(past, (row, history, 0))
        d_first, d_past_end = at(d_x, (start, 0)), at(d_past, (row, history, 0))
        for t in range(length):
            for column in range(0, size, WIDTH):
                left = size - column
                d_total = load_some(at(d_y, (start + t, column)), left)
                if silu:
                    total = load_some(at(bias, (column,)), left)
                    for j in range(history + 1):
                        seen = ahead(_token(first, past_end, t - history + j, size), column)
                        tap = load_some(at(weight, (j, column)), left)
                        total = total + load_some(seen, left) * tap
                    gate = sigmoid(total)
                    d_total = d_total * gate * (1 + total * (1 - gate))
                for j in range(history + 1):
                    seen = ahead(_token(first, past_end, t - history + j, size), column)
                    d_seen = ahead(_token(d_first, d_past_end, t - history + j, size), column)
                    _add(at(d_weight, (row, j, column)), left, d_total * load_some(seen, left))
                    _add(d_seen, left, d_total * load_some(at(weight, (j, column)), left))
                _add(at(d_weight, (row, history + 1, column)), left, d_total)
        for j in range(history):
            d_last = _token(d_first, d_past_end, length - history + j, size)
            for column in range(size):
                d_last[column] += d_after[row, j, column]
