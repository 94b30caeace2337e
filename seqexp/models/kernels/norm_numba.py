"""Scaling to a root mean square of one, on a CPU in float32. PyTorch takes ten passes for it."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy import ndarray
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.threads import share_out
from seqexp.models.kernels.vectors import WIDTH, at, dot, kernel, load_some, store_some

_ROWS = 256
"""In a task."""


class Normalise(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, epsilon: float) -> Tensor:
        y, scales = x.new_empty(x.shape), x.new_empty(*x.shape[:-1], 1)
        _run(_forward, x, y, scales, x.new_full((1, 1), epsilon))
        ctx.save_for_backward(y, scales)
        return y

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_y: Tensor) -> tuple[Tensor, None]:
        d_x = d_y.new_empty(d_y.shape)
        _run(_backward, *ctx.saved_tensors, d_y, d_x)
        return d_x, None


def _run(loop: Callable[..., None], *tensors: Tensor) -> None:
    arrays = [x.detach().contiguous().view(-1, x.shape[-1]).numpy() for x in tensors]
    firsts = np.arange(0, len(arrays[0]), _ROWS)
    share_out(lambda share: loop(share, *arrays), firsts, 4 * arrays[0].size)


@kernel
def _forward(firsts: ndarray, x: ndarray, y: ndarray, scales: ndarray, epsilon: ndarray) -> None:
    rows, size = x.shape
    for first in firsts:
        for row in range(first, min(first + _ROWS, rows)):
            squares = 0.0
            for column in range(0, size, WIDTH):
                part = load_some(at(x, (row, column)), size - column)
                squares += dot(part, part)
            scale = scales[row, 0] = 1 / np.sqrt(squares / size + epsilon[0, 0])
            for column in range(0, size, WIDTH):
                part = load_some(at(x, (row, column)), size - column)
                store_some(at(y, (row, column)), size - column, scale * part)


@kernel
def _backward(firsts: ndarray, y: ndarray, scales: ndarray, d_y: ndarray, d_x: ndarray) -> None:
    rows, size = y.shape
    for first in firsts:
        for row in range(first, min(first + _ROWS, rows)):
            along = 0.0
            for column in range(0, size, WIDTH):
                place, left = (row, column), size - column
                along += dot(load_some(at(y, place), left), load_some(at(d_y, place), left))
            for column in range(0, size, WIDTH):
                place, left = (row, column), size - column
                part = load_some(at(d_y, place), left)
                part = part - along / size * load_some(at(y, place), left)
                store_some(at(d_x, place), left, scales[row, 0] * part)
