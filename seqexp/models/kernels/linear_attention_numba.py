"""Linear attention on a CPU, token by token, over sequences that lie end to end.

The columns of a state do not affect each other, so a block of `WIDTH` columns goes through a whole
sequence while it stays in the first-level cache. The forward pass keeps one state in `STRETCH`,
from which the backward pass computes the others again.

A task is one head of one sequence. Tasks share nothing that they write, so no result depends on
the number of threads.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import numba
import numpy as np
from numpy import ndarray
from torch import Tensor

from seqexp.models.kernels import vectors
from seqexp.models.kernels.jit import jit
from seqexp.models.kernels.threads import share_out
from seqexp.models.kernels.vectors import WIDTH, load, store, total, zeros

STRETCH = 16
_TINY = np.float32(1e-22)
"""Adding and subtracting it turns a fading gradient to zero before it is a slow denormal number."""

_kernel = partial(jit, depends_on=inspect.getsource(vectors))
_inlined: Any = numba.njit(inline="always")


def kept_shape(lengths: ndarray, heads: int, keys: int, values: int) -> tuple[int, ...]:
    """Of the states that the forward pass keeps for the backward one."""
    return int((-(-lengths // STRETCH)).sum()), heads, -(-values // WIDTH), keys, WIDTH


def forward(delta: bool, starts: ndarray, lengths: ndarray, *tensors: Tensor) -> None:
    _run(_forward, delta, starts, lengths, tensors)


def backward(delta: bool, starts: ndarray, lengths: ndarray, *tensors: Tensor) -> None:
    _run(_backward, delta, starts, lengths, tensors)


def _run(
    kernel: Callable[..., None], delta: bool, starts: ndarray, lengths: ndarray,
    tensors: tuple[Tensor, ...],
) -> None:  # fmt: skip
    (_, heads, size), stretches = tensors[2].shape, -(-lengths // STRETCH)
    sequences = np.stack([starts, lengths, stretches.cumsum() - stretches], axis=1)
    tasks = (np.argsort(-lengths, kind="stable")[:, None] * heads + np.arange(heads)).ravel()
    arrays = [tensor.detach().numpy() for tensor in tensors]
    work = int(lengths.sum()) * heads * size * tensors[1].shape[2]
    share_out(lambda share: kernel(share, delta, sequences, *arrays), tasks, work)


@_inlined
def _scratch(rows: int) -> ndarray:
    """Zeros whose rows start at cache lines."""
    floats = np.zeros((rows + 1) * WIDTH, np.float32)
    first = -np.int64(floats.ctypes.data) % 64 // 4
    return floats[first : first + rows * WIDTH].reshape(rows, WIDTH)


@_inlined
def _read(array: ndarray, row: int, head: int, column: int, spare: ndarray) -> Any:
    """A block of a contiguous (rows, heads, columns) array. Zeros follow its last column."""
    if column + WIDTH <= array.shape[2]:
        return load(array[row, head, column:], 0)
    store(spare, 0, zeros())
    for j in range(array.shape[2] - column):
        spare[0, j] = array[row, head, column + j]
    return load(spare, 0)


@_inlined
def _write(array: ndarray, row: int, head: int, column: int, spare: ndarray, block: Any) -> None:
    if column + WIDTH <= array.shape[2]:
        store(array[row, head, column:], 0, block)
    else:
        store(spare, 0, block)
        for j in range(array.shape[2] - column):
            array[row, head, column + j] = spare[0, j]


@_kernel
def _forward(
    tasks: ndarray, delta: bool, sequences: ndarray, query: ndarray, key: ndarray, value: ndarray,
    decay: ndarray, rate: ndarray, states: ndarray, output: ndarray, errors: ndarray, kept: ndarray,
) -> None:  # fmt: skip
    """`states` is updated in place. `errors` and `kept` are filled unless they are empty."""
    heads, keys = value.shape[1], key.shape[2]
    state, spare = _scratch(keys), _scratch(1)
    for task in tasks:
        row, head = divmod(task, heads)
        start, length, first_kept = sequences[row]
        group = head * key.shape[1] // heads
        for column in range(0, value.shape[2], WIDTH):
            for i in range(keys):
                store(state, i, _read(states[row], head, i, column, spare))
            for t in range(start, start + length):
                if len(kept) and (t - start) % STRETCH == 0:
                    copy = kept[first_kept + (t - start) // STRETCH, head, column // WIDTH]
                    for i in range(keys):
                        store(copy, i, load(state, i))
                a, error = decay[t, head], _read(value, t, head, column, spare)
                if delta:
                    recalled = zeros()
                    for i in range(keys):
                        recalled = recalled + key[t, group, i] * load(state, i)
                    error = error - a * recalled
                    if len(errors):
                        _write(errors, t, head, column, spare, error)
                update, y = rate[t, head] * error, zeros()
                for i in range(keys):
                    s = a * load(state, i) + key[t, group, i] * update
                    store(state, i, s)
                    y = y + query[t, group, i] * s
                _write(output, t, head, column, spare, y)
            for i in range(keys):
                _write(states[row], head, i, column, spare, load(state, i))


@_kernel
def _backward(
    tasks: ndarray, delta: bool, sequences: ndarray, query: ndarray, key: ndarray, errors: ndarray,
    decay: ndarray, rate: ndarray, kept: ndarray, d_output: ndarray, d_states: ndarray,
    d_query: ndarray, d_key: ndarray, d_value: ndarray, d_log_decay: ndarray, d_rate: ndarray,
) -> None:  # fmt: skip
    """`d_states` is updated in place. The other gradients start as zeros, and are for each head."""
    heads, keys = errors.shape[1], key.shape[2]
    before, d_state, spare = _scratch((STRETCH + 1) * keys), _scratch(keys), _scratch(1)
    for task in tasks:
        row, head = divmod(task, heads)
        start, length, first_kept = sequences[row]
        group = head * key.shape[1] // heads
        for column in range(0, errors.shape[2], WIDTH):
            for i in range(keys):
                store(d_state, i, _read(d_states[row], head, i, column, spare))
            for stretch in range(-(-length // STRETCH) - 1, -1, -1):
                first = start + stretch * STRETCH
                stop = min(first + STRETCH, start + length)
                copy = kept[first_kept + stretch, head, column // WIDTH]
                for i in range(keys):
                    store(before, i, load(copy, i))
                    store(d_state, i, load(d_state, i) + _TINY - _TINY)
                for t in range(first, stop - 1):
                    a, at = decay[t, head], (t - first) * keys
                    update = rate[t, head] * _read(errors, t, head, column, spare)
                    for i in range(keys):
                        s = a * load(before, at + i) + key[t, group, i] * update
                        store(before, at + keys + i, s)

                for t in range(stop - 1, first - 1, -1):
                    a, at = decay[t, head], (t - first) * keys
                    error = _read(errors, t, head, column, spare)
                    d_y, update = _read(d_output, t, head, column, spare), rate[t, head] * error
                    d_update, along_key = zeros(), total(update * d_y)
                    for i in range(keys):
                        d_s = load(d_state, i) + query[t, group, i] * d_y
                        store(d_state, i, d_s)
                        d_update = d_update + key[t, group, i] * d_s
                        faded = a * total(load(before, at + i) * d_y)
                        d_query[t, head, i] += faded + key[t, group, i] * along_key
                    d_error, d_decay = rate[t, head] * d_update, zeros()
                    d_recalled = -a * d_error
                    for i in range(keys):
                        s, d_s = load(before, at + i), load(d_state, i)
                        d_k, d_s = d_s * update, a * d_s
                        if delta:
                            d_k, d_s = d_k + s * d_recalled, d_s + key[t, group, i] * d_recalled
                        store(d_state, i, d_s)
                        d_decay = d_decay + d_s * s
                        d_key[t, head, i] += total(d_k)
                    _write(d_value, t, head, column, spare, d_error)
                    d_log_decay[t, head] += total(d_decay)
                    d_rate[t, head] += total(d_update * error)
            for i in range(keys):
                _write(d_states[row], head, i, column, spare, load(d_state, i))
