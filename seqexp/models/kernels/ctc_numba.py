"""CTC on a CPU. It takes a row at a time over its real frames and labels, and in float64.

Sums in logs would need an `exp` and a `log` for each state. Probabilities that share one scale for
each frame lose the states that are far less likely than the best, which may be the only ones to
reach the end. So here each probability has its own scale: it is `mantissa * 2**exponent`, with an
exponent that is a whole number in a float, and -inf for zero. Sums then take a few operations on
bits, which the compiler vectorises, and nothing underflows.

Arrays of such numbers have the mantissas at index 0 and the exponents at index 1.
"""

import math
from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor

from seqexp.models.kernels.jit import jit
from seqexp.models.kernels.threads import share_out

SAVES_PATHS = False

_LOG_2 = math.log(2)
_FRACTION_BITS, _BIAS = 52, 1023
_FRACTION = (1 << _FRACTION_BITS) - 1
_ONE = _BIAS << _FRACTION_BITS
_INTEGER = float(1 << _FRACTION_BITS)
"""Adding it to a whole number leaves that number in the float's lowest bits."""
_INTEGER_BITS = (_BIAS + _FRACTION_BITS) << _FRACTION_BITS
_NEGLIGIBLE = -1000.0
_STATE_WORK = 26
"""About how many multiplications take as long as one state at one frame."""

# Python never calls these, and leaving out its way in shortens the compilation.
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}
_inner: Any = partial(numba.njit, error_model="numpy", **_NO_WRAPPERS)


def forward(
    y: Tensor, lengths: Tensor, labels: Tensor, counts: Tensor, losses: Tensor, shares: Tensor
) -> None:
    tensors = y.contiguous(), lengths, labels, counts, losses, shares.zero_()
    arrays = [tensor.detach().numpy() for tensor in tensors]
    longest_first = np.argsort(-lengths.numpy(), kind="stable")
    work = _STATE_WORK * y.shape[:2].numel() * (2 * labels.shape[1] + 1)
    # Each row is summed by one thread, so their number changes no result.
    share_out(lambda rows: _forward(rows, *arrays), longest_first, work)


def backward(
    y: Tensor, labels: Tensor, counts: Tensor, losses: Tensor, shares: Tensor,
    d_losses: Tensor, d_y: Tensor,
) -> None:  # fmt: skip
    torch.mul(shares[0], -d_losses[:, None, None], out=d_y)


@jit
def _forward(
    rows: ndarray, y: ndarray, lengths: ndarray, labels: ndarray, counts: ndarray,
    losses: ndarray, shares: ndarray,
) -> None:  # fmt: skip
    _, width, size = y.shape
    for row in rows:
        frames = min(max(lengths[row], 0), width)
        count = min(max(counts[row], 0), labels.shape[1])
        symbols, columns = _states(labels[row, :count], size)
        log_probs = np.empty((frames, len(symbols)))
        for t in range(frames):
            for column in range(len(symbols)):
                symbol = symbols[column]
                log_probs[t, column] = y[row, t, symbol] if symbol < size else -math.inf
        passing = np.zeros((frames if len(shares) else 0, len(symbols)))
        losses[row] = _align(log_probs, columns, passing)
        for t in range(len(passing)):
            for column in range(len(symbols)):
                symbol = symbols[column]
                if symbol < size:
                    shares[0, row, t, symbol] = passing[t, column]


@_inner
def _states(labels: ndarray, size: int) -> tuple[ndarray, ndarray]:
    """The row's different symbols, and each state's index among them. `size` stands for a label
    that is no symbol."""
    indices, symbols = np.empty(size + 1, np.int64), np.empty(len(labels) + 1, np.int64)
    columns = np.empty(2 * len(labels) + 1, np.uint64)
    indices[:] = -1
    found = 0
    for state in range(len(columns)):
        symbol = labels[state // 2] if state % 2 else 0
        symbol = symbol if 0 <= symbol < size else size
        if indices[symbol] < 0:
            indices[symbol], symbols[found] = found, symbol
            found += 1
        columns[state] = indices[symbol]
    return symbols[:found], columns


@_inner
def _align(log_probs: ndarray, columns: ndarray, shares: ndarray) -> float:
    """The loss of (T, K) log-probabilities. It adds to `shares`, unless that is empty."""
    frames, size = log_probs.shape
    states = len(columns)
    emitted = np.empty((frames, 2, size))
    for t in range(frames):
        for column in range(size):
            power = log_probs[t, column] * (1 / _LOG_2)
            if not power < math.inf:
                shares[:] = math.nan
                return math.nan
            exponent = np.floor(power)
            emitted[t, 0, column] = np.exp2(power - exponent) if power > -math.inf else 1.0
            emitted[t, 1, column] = exponent

    # Alpha is kept without the frame's own symbol, which beta has.
    alpha = np.empty((len(shares) + 1, 2, states))
    now, skips = _start(columns)
    for t in range(frames):
        _step(now, skips, columns, emitted, t, alpha, min(t, len(shares)))
    mantissa, exponent = _sum(now[0, -1], now[1, -1], now[0, -2], now[1, -2], 1.0, -math.inf)
    if exponent == -math.inf:
        return math.inf

    backwards = columns[::-1].copy()
    beta, skips = _start(backwards)
    passing = np.empty(states)
    for t in range(len(shares) - 1, -1, -1):
        _step(beta, skips, backwards, emitted, t, alpha, len(shares))
        for state in range(states):
            mirrored = np.uint64(states + 1 - state)
            power = alpha[t, 1, state] + beta[1, mirrored] - exponent
            # A share is 1 at most, unless the exponents are so large that they are rounded.
            passing[state] = alpha[t, 0, state] * beta[0, mirrored] * _two_to(min(power, 2.0))
        blank = passing[0]
        for label in range(states // 2):
            shares[t, columns[2 * label + 1]] += passing[2 * label + 1]
            blank += passing[2 * label + 2]
        shares[t, 0] += blank
        for column in range(size):
            shares[t, column] *= 1 / mantissa
    return -math.log(mantissa) - exponent * _LOG_2


@_inner
def _start(columns: ndarray) -> tuple[ndarray, ndarray]:
    """The states before the first frame, after two that stay empty, and the exponent that a path
    gains by coming from two states back."""
    now, skips = np.empty((2, len(columns) + 2)), np.empty(len(columns))
    for state in range(len(columns) + 2):
        now[0, state], now[1, state] = 1.0, 0.0 if state == 2 else -math.inf
    for state in range(len(columns)):
        # A path may skip the blank between two labels that differ.
        skips[state] = 0.0 if state > 1 and columns[state] != columns[state - 2] else -math.inf
    return now, skips


# Without numba's runtime, no frame pays for counting references to the arrays.
@_inner(_nrt=False)
def _step(
    now: ndarray, skips: ndarray, columns: ndarray,
    emitted: ndarray, t: int, arriving: ndarray, at: int,
) -> None:  # fmt: skip
    """Advance `now` by frame `t`. `arriving[at]` gets the same without that frame's symbols."""
    for s in range(len(columns)):
        arriving[at, 0, s], arriving[at, 1, s] = _sum(
            now[0, s + 2], now[1, s + 2], now[0, s + 1], now[1, s + 1],
            now[0, s], now[1, s] + skips[s],
        )  # fmt: skip
    for s in range(len(columns)):
        now[0, s + 2] = arriving[at, 0, s] * emitted[t, 0, columns[s]]
        now[1, s + 2] = arriving[at, 1, s] + emitted[t, 1, columns[s]]


@_inner
def _sum(a: float, i: float, b: float, j: float, c: float, k: float) -> tuple[float, float]:
    """`a * 2**i + b * 2**j + c * 2**k`, as a mantissa in [1, 2) and an exponent."""
    top = i if i > j else j
    top = top if top > k else k
    total = a * _two_to(i - top) + b * _two_to(j - top) + c * _two_to(k - top)
    bits = np.float64(total).view(np.int64)
    carry = np.int64(bits >> _FRACTION_BITS | _INTEGER_BITS).view(np.float64) - (_INTEGER + _BIAS)
    return np.int64(bits & _FRACTION | _ONE).view(np.float64), top + carry


@_inner
def _two_to(power: float) -> float:
    """For a whole number. It is 0 for a very small one, and for the NaN of `-inf - -inf`."""
    biased = (power if power > _NEGLIGIBLE else -_BIAS) + (_INTEGER + _BIAS)
    return np.int64(np.float64(biased).view(np.int64) << _FRACTION_BITS).view(np.float64)
