"""RMS normalisation and the gate before it, on a CPU in float32, in one visit to each row.

A task is a fixed run of rows, with its own share of the weight's gradient. So no result depends on
the number of threads.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.threads import share_out
from seqexp.models.kernels.vectors import (
    WIDTH,
    at,
    dot,
    kernel,
    load,
    load_some,
    scratch,
    sigmoid,
    store,
    store_some,
)

_ROWS = 256


def normalise(x: Tensor, weight: Tensor, epsilon: float, gate: Tensor | None) -> Tensor:
    size = x.shape[-1]
    if weight.shape != (size,) or (gate is not None and gate.shape != x.shape):
        raise ValueError(f"A norm's weight or gate does not fit inputs of the shape {x.shape}.")
    gates = x.new_empty(0, size) if gate is None else gate.reshape(-1, size)
    return _Norm.apply(epsilon, x.reshape(-1, size), gates, weight).view(x.shape)


class _Norm(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, epsilon: float, *tensors: Tensor) -> Tensor:
        x, _, _ = inputs = [tensor.contiguous() for tensor in tensors]
        y, scales = torch.empty_like(x), x.new_full((len(x),), epsilon)
        _run(_forward, *inputs, scales, y)
        ctx.save_for_backward(*inputs, scales)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor | None, ...]:
        x, gate, _, _ = saved = ctx.saved_tensors
        d_x, d_gate = torch.empty_like(x), torch.empty_like(gate)
        shares = x.new_zeros(-(-len(x) // _ROWS), x.shape[1])
        _run(_backward, *saved, d_y.contiguous(), d_x, d_gate, shares)
        return None, d_x, d_gate, shares.sum(0)


def _run(loop: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [tensor.detach().numpy() for tensor in tensors]
    tasks = np.arange(-(-len(arrays[0]) // _ROWS))
    share_out(lambda share: loop(share, *arrays), tasks, 4 * arrays[0].size)


@kernel
def _forward(
    tasks: ndarray, x: ndarray, gate: ndarray, weight: ndarray, scales: ndarray, y: ndarray
) -> None:
    """An empty `gate` is none. `scales` holds epsilon at first."""
    rows, size = x.shape
    gated = scratch(-(-size // WIDTH))
    for task in tasks:
        for row in range(task * _ROWS, min((task + 1) * _ROWS, rows)):
            squares = 0.0
            for block in range(len(gated)):
                index, left = (row, block * WIDTH), size - block * WIDTH
                part = load_some(at(x, index), left)
                if len(gate):
                    g = load_some(at(gate, index), left)
                    part = part * g * sigmoid(g)
                store(gated, block, part)
                squares += dot(part, part)
            scale = scales[row] = 1 / np.sqrt(squares / size + scales[row])
            for block in range(len(gated)):
                index, left = (row, block * WIDTH), size - block * WIDTH
                w = load_some(at(weight, (block * WIDTH,)), left)
                store_some(at(y, index), left, scale * load(gated, block) * w)


@kernel
def _backward(
    tasks: ndarray, x: ndarray, gate: ndarray, weight: ndarray, scales: ndarray,
    d_y: ndarray, d_x: ndarray, d_gate: ndarray, d_weight: ndarray,
) -> None:  # fmt: skip
    """`d_weight` starts as zeros, and has a row for each task."""
    rows, size = x.shape
    blocks = -(-size // WIDTH)
    normed, d_normed, opened = scratch(blocks), scratch(blocks), scratch(blocks)
    for task in tasks:
        for row in range(task * _ROWS, min((task + 1) * _ROWS, rows)):
            along = 0.0
            for block in range(blocks):
                index, left = (row, block * WIDTH), size - block * WIDTH
                part = scales[row] * load_some(at(x, index), left)
                d = load_some(at(d_y, index), left)
                if len(gate):
                    g = load_some(at(gate, index), left)
                    store(opened, block, sigmoid(g))
                    part = part * g * load(opened, block)
                d_w = at(d_weight, (task, block * WIDTH))
                store_some(d_w, left, load_some(d_w, left) + d * part)
                d = d * load_some(at(weight, (block * WIDTH,)), left)
                store(normed, block, part)
                store(d_normed, block, d)
                along += dot(part, d)
            for block in range(blocks):
                index, left = (row, block * WIDTH), size - block * WIDTH
                d = scales[row] * (load(d_normed, block) - along / size * load(normed, block))
                if len(gate):
                    g, s = load_some(at(gate, index), left), load(opened, block)
                    slope = s * (1 + g * (1 - s))
                    store_some(at(d_gate, index), left, d * load_some(at(x, index), left) * slope)
                    d = d * g * s
                store_some(at(d_x, index), left, d)
