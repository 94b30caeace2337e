"""The scan on a CPU. It uses one thread, since numba's pool would compete with PyTorch's."""

from numpy import ndarray
from torch import Tensor

from seqexp.models.kernels.jit import jit


def forward(*tensors: Tensor) -> None:
    _forward(*(tensor.detach().numpy() for tensor in tensors))


def backward(*tensors: Tensor) -> None:
    _backward(*(tensor.detach().numpy() for tensor in tensors))


@jit
def _forward(gate: ndarray, value: ndarray, initial: ndarray, cells: ndarray) -> None:
    rows, width, size = value.shape
    for b in range(rows):
        for t in range(width):
            before = cells[b, t - 1] if t else initial[b]
            for h in range(size):
                cells[b, t, h] = before[h] + gate[b, t, h] * (value[b, t, h] - before[h])


@jit
def _backward(
    gate: ndarray, value: ndarray, initial: ndarray, cells: ndarray,
    d_cells: ndarray, d_gate: ndarray, d_value: ndarray, d_initial: ndarray,
) -> None:  # fmt: skip
    rows, width, size = value.shape
    d_initial[:] = 0
    for b in range(rows):
        later = d_initial[b]
        for t in range(width - 1, -1, -1):
            before = cells[b, t - 1] if t else initial[b]
            for h in range(size):
                d_cell = d_cells[b, t, h] + later[h]
                taken = d_cell * gate[b, t, h]
                d_gate[b, t, h] = d_cell * (value[b, t, h] - before[h])
                d_value[b, t, h] = taken
                later[h] = d_cell - taken
