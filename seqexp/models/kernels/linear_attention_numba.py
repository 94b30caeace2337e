"""Linear attention on a CPU in float32, token by token.

The columns of a state do not affect each other, so `WIDTH` of them go through a whole sequence
while they stay in the first-level cache. The forward pass keeps one state in `_STRETCH`, from which
the backward pass computes the others again.

A task is one sequence's heads that share a key. Tasks share nothing that they write, so no result
depends on the number of threads.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.linear_attention import Inputs
from seqexp.models.kernels.spans import Spans
from seqexp.models.kernels.threads import share_out
from seqexp.models.kernels.vectors import (
    WIDTH,
    at,
    dot,
    kernel,
    load,
    load_some,
    prefetch,
    scratch,
    store,
    store_some,
    zeros,
)

_STRETCH = 16
_EARLY = 4
"""The tokens by which a fetch comes before its use. A head's rows lie too far apart to guess."""
_TINY = np.float32(1e-22)
"""Adding and subtracting it turns a fading gradient to zero before it is a slow denormal number."""


def attend(inputs: Inputs, state: Tensor, delta: bool, spans: Spans) -> tuple[Tensor, Tensor]:
    """The `definition` for each span of (N, ...) tokens. Other tokens' outputs are zeros."""
    (tokens, heads, size), (groups, keys) = inputs.value.shape, inputs.key.shape[1:]
    shapes: list[tuple[int, ...]] = [(tokens, heads if groups > 1 else 1, keys)] * 2
    shapes += [(tokens, heads, size), (tokens, heads), (tokens, heads)]
    spans.check(tokens, [*inputs, state], [*shapes, (len(spans), heads, keys, size)])
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (*inputs, state))
    return _Loop.apply(delta, spans, trains, *inputs, state)


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, delta: bool, spans: Spans, trains: bool, *tensors: Tensor) -> Any:
        query, key, value, log_decay, beta, state = (tensor.contiguous() for tensor in tensors)
        _, heads, keys, size = state.shape
        decay = log_decay.exp()
        state = state.clone()
        output = spans.empty_like(value)
        errors = value.new_empty(len(value) if trains and delta else 0, heads, size)
        stretches = int(_stretches(spans).sum()) if trains else 0
        kept = value.new_empty(stretches, heads, -(-size // WIDTH), keys, WIDTH)
        _run(_forward, delta, spans, query, key, value, decay, beta, state, output, errors, kept)
        ctx.delta, ctx.spans = delta, spans
        ctx.save_for_backward(query, key, errors if delta else value, decay, beta, kept)
        return output, state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor, d_state: Tensor) -> tuple[Tensor | None, ...]:
        _, key, errors, decay, _, _ = saved = ctx.saved_tensors
        d_state = d_state.clone(memory_format=torch.contiguous_format)
        d_query, d_key = key.new_zeros(2, *key.shape)
        rest = ctx.spans.empty_like(errors), torch.zeros_like(decay), torch.zeros_like(decay)
        gradients = d_output.contiguous(), d_state, d_query, d_key, *rest
        _run(_backward, ctx.delta, ctx.spans, *saved, *gradients)
        return None, None, None, d_query, d_key, *rest, d_state


def _stretches(spans: Spans) -> ndarray:
    return -(-spans.lengths // _STRETCH)


def _run(loop: Callable[..., None], delta: bool, spans: Spans, *tensors: Tensor) -> None:
    (_, groups, keys), (_, heads, size) = tensors[1].shape, tensors[2].shape
    stretches = _stretches(spans)
    sequences = np.stack([spans.starts, spans.lengths, stretches.cumsum() - stretches], axis=1)
    tasks = (spans.longest_first[:, None] * groups + np.arange(groups)).ravel()
    arrays = [tensor.detach().numpy() for tensor in tensors]
    work = int(spans.lengths.sum()) * heads * size * keys
    share_out(lambda share: loop(share, delta, sequences, *arrays), tasks, work)


@kernel
def _forward(
    tasks: ndarray, delta: bool, sequences: ndarray, query: ndarray, key: ndarray, value: ndarray,
    decay: ndarray, beta: ndarray, states: ndarray, output: ndarray, errors: ndarray, kept: ndarray,
) -> None:  # fmt: skip
    """`states` is updated in place. `errors` and `kept` are filled unless they are empty."""
    _, heads, keys, size = states.shape
    state = scratch(keys)
    blocks = heads // key.shape[1] * kept.shape[2]
    for task in tasks:
        row, group = divmod(task, key.shape[1])
        start, length, first_kept = sequences[row]
        for block in range(group * blocks, (group + 1) * blocks):
            head, column = block // kept.shape[2], block % kept.shape[2] * WIDTH
            left = size - column
            for i in range(keys):
                store(state, i, load_some(at(states, (row, head, i, column)), left))
            for t in range(start, start + length):
                if len(kept) and (t - start) % _STRETCH == 0:
                    index = _kept_index(kept, first_kept + (t - start) // _STRETCH, head, column)
                    for i in range(keys):
                        store(kept, index + i, load(state, i))
                q, k, a = at(query, (t, group, 0)), at(key, (t, group, 0)), decay[t, head]
                error = load_some(at(value, (t, head, column)), left)
                prefetch(at(query, (t + _EARLY, group, 0)))
                prefetch(at(key, (t + _EARLY, group, 0)))
                prefetch(at(value, (t + _EARLY, head, column)))
                prefetch(at(output, (t + _EARLY, head, column)))
                if delta:
                    recalled = zeros()
                    for i in range(keys):
                        recalled = recalled + k[i] * load(state, i)
                    error = error - a * recalled
                    if len(errors):
                        store_some(at(errors, (t, head, column)), left, error)
                update = beta[t, head] * error
                y = zeros()
                for i in range(keys):
                    s = a * load(state, i) + k[i] * update
                    y = y + q[i] * s
                    store(state, i, s)
                store_some(at(output, (t, head, column)), left, y)
            for i in range(keys):
                store_some(at(states, (row, head, i, column)), left, load(state, i))


@kernel
def _backward(
    tasks: ndarray, delta: bool, sequences: ndarray, query: ndarray, key: ndarray, errors: ndarray,
    decay: ndarray, beta: ndarray, kept: ndarray, d_output: ndarray, d_states: ndarray,
    d_query: ndarray, d_key: ndarray, d_value: ndarray, d_log_decay: ndarray, d_beta: ndarray,
) -> None:  # fmt: skip
    """`d_states` is updated in place. The other gradients but `d_value` start as zeros."""
    _, heads, keys, size = d_states.shape
    state, d_state = scratch(keys), scratch(keys)
    blocks = heads // key.shape[1] * kept.shape[2]
    written = np.empty(_STRETCH, np.float32)
    for task in tasks:
        row, group = divmod(task, key.shape[1])
        start, length, first_kept = sequences[row]
        for block in range(group * blocks, (group + 1) * blocks):
            head, column = block // kept.shape[2], block % kept.shape[2] * WIDTH
            left = size - column
            for i in range(keys):
                store(d_state, i, load_some(at(d_states, (row, head, i, column)), left))
            for stretch in range(-(-length // _STRETCH) - 1, -1, -1):
                first = start + stretch * _STRETCH
                stop = min(first + _STRETCH, start + length)
                for t in range(stop - 1, first - 1, -1):
                    q, k, a = at(query, (t, group, 0)), at(key, (t, group, 0)), decay[t, head]
                    error = load_some(at(errors, (t, head, column)), left)
                    d_y = load_some(at(d_output, (t, head, column)), left)
                    prefetch(at(errors, (t - _EARLY, head, column)))
                    prefetch(at(d_output, (t - _EARLY, head, column)))
                    prefetch(at(d_value, (t - _EARLY, head, column)))
                    d_k = at(d_key, (t, group, 0))
                    update = beta[t, head] * error
                    d_update = zeros()
                    for i in range(keys):
                        d_s = load(d_state, i) + q[i] * d_y
                        d_update = d_update + k[i] * d_s
                        store(d_state, i, d_s if delta else a * d_s)
                        d_k[i] += dot(d_s, update)
                    d_error = beta[t, head] * d_update
                    for i in range(keys if delta else 0):
                        store(d_state, i, a * (load(d_state, i) - k[i] * d_error))
                    store_some(at(d_value, (t, head, column)), left, d_error)
                    d_beta[t, head] += dot(d_update, error)
                    written[t - first] = dot(d_update, update)

                # A log decay's gradient is the product of the state before it with that state's
                # gradient. Each token adds to this what it wrote, and takes away what was read.
                # Its error is thus 1e-7 of those terms, which hides it at a decay below 1e-7.
                index = _kept_index(kept, first_kept + stretch, head, column)
                d_decay = 0.0
                for i in range(keys):
                    store(state, i, load(kept, index + i))
                    d_decay += dot(load(state, i), load(d_state, i))
                    store(d_state, i, load(d_state, i) + _TINY - _TINY)
                for t in range(first, stop):
                    q, k, a = at(query, (t, group, 0)), at(key, (t, group, 0)), decay[t, head]
                    d_q, d_k = at(d_query, (t, group, 0)), at(d_key, (t, group, 0))
                    update = beta[t, head] * load_some(at(errors, (t, head, column)), left)
                    d_y = load_some(at(d_output, (t, head, column)), left)
                    d_error = load_some(at(d_value, (t, head, column)), left)
                    change = written[t - first]
                    for i in range(keys if delta else 0):
                        recalled = a * dot(load(state, i), d_error)
                        d_k[i] -= recalled
                        change += k[i] * recalled
                    for i in range(keys):
                        s = a * load(state, i) + k[i] * update
                        store(state, i, s)
                        read = dot(s, d_y)
                        d_q[i] += read
                        change -= q[i] * read
                    d_log_decay[t, head] += d_decay
                    d_decay += change
            for i in range(keys):
                store_some(at(d_states, (row, head, i, column)), left, load(d_state, i))


@numba.njit(inline="always")
def _kept_index(kept: ndarray, stretch: int, head: int, column: int) -> int:
    """The index of the first vector of a kept state."""
    _, heads, blocks, keys, _ = kept.shape
    return ((stretch * heads + head) * blocks + column // WIDTH) * keys
