"""The scan on a CPU. It uses one thread, since numba's pool would compete with PyTorch's."""

import numpy as np
from numpy import ndarray
from torch import Tensor

from seqexp.models.kernels.jit import jit


def forward(*tensors: Tensor, offsets: Tensor | None = None) -> None:
    _forward(*_arrays(tensors, offsets))


def backward(*tensors: Tensor, offsets: Tensor | None = None) -> None:
    _backward(*_arrays(tensors, offsets))


def _arrays(tensors: tuple[Tensor, ...], offsets: Tensor | None) -> list[ndarray]:
    """The rows of a padded batch are packed sequences of one length."""
    rows, width = tensors[0].shape[:2]
    bounds = np.arange(rows + 1) * width if offsets is None else offsets.numpy()
    return [bounds.astype(np.int64), *(t.detach().flatten(0, -2).numpy() for t in tensors)]


@jit
def _forward(
    offsets: ndarray, gate: ndarray, value: ndarray, initial: ndarray, cells: ndarray
) -> None:
    rows, size = initial.shape
    for b in range(rows):
        for t in range(offsets[b], offsets[b + 1]):
            before = cells[t - 1] if t > offsets[b] else initial[b]
            for h in range(size):
                cells[t, h] = before[h] + gate[t, h] * (value[t, h] - before[h])


@jit
def _backward(
    offsets: ndarray, gate: ndarray, value: ndarray, initial: ndarray, cells: ndarray,
    d_cells: ndarray, d_gate: ndarray, d_value: ndarray, d_initial: ndarray,
) -> None:  # fmt: skip
    rows, size = initial.shape
    d_initial[:] = 0
    for b in range(rows):
        later = d_initial[b]
        for t in range(offsets[b + 1] - 1, offsets[b] - 1, -1):
            before = cells[t - 1] if t > offsets[b] else initial[b]
            for h in range(size):
                d_cell = d_cells[t, h] + later[h]
                taken = d_cell * gate[t, h]
                d_gate[t, h] = d_cell * (value[t, h] - before[h])
                d_value[t, h] = taken
                later[h] = d_cell - taken
