"""The scan on CUDA. Each program walks a block of one row's units through time."""

import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 128


def forward(*tensors: Tensor) -> None:
    rows, width, size = tensors[0].shape
    _forward[rows, triton.cdiv(size, _BLOCK)](*tensors, width, size, _BLOCK)


def backward(*tensors: Tensor) -> None:
    rows, width, size = tensors[0].shape
    _backward[rows, triton.cdiv(size, _BLOCK)](*tensors, width, size, _BLOCK)


# Every width shares one compiled kernel. `at` is 64 bits wide, for tensors of over 2**31 entries.
@triton.jit(do_not_specialize=["width"])
def _forward(
    gate: tl.tensor, value: tl.tensor, initial: tl.tensor, cells: tl.tensor,
    width: tl.tensor, size: tl.tensor, block: tl.constexpr,
) -> None:  # fmt: skip
    row, units = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    real = units < size
    cell = tl.load(initial + row * size + units, real)
    at = row * width * size + units
    for _ in range(width):
        cell += tl.load(gate + at, real) * (tl.load(value + at, real) - cell)
        tl.store(cells + at, cell, real)
        at += size


@triton.jit(do_not_specialize=["width"])
def _backward(
    gate: tl.tensor, value: tl.tensor, initial: tl.tensor, cells: tl.tensor,
    d_cells: tl.tensor, d_gate: tl.tensor, d_value: tl.tensor, d_initial: tl.tensor,
    width: tl.tensor, size: tl.tensor, block: tl.constexpr,
) -> None:  # fmt: skip
    row, units = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    real = units < size
    first = tl.load(initial + row * size + units, real)
    later = tl.full([block], 0, first.dtype)
    at = ((row + 1) * width - 1) * size + units
    second = (row * width + 1) * size
    for _ in range(width):
        before = tl.load(cells + at - size, real & (at >= second), first)
        d_cell = tl.load(d_cells + at, real) + later
        taken = d_cell * tl.load(gate + at, real)
        tl.store(d_gate + at, d_cell * (tl.load(value + at, real) - before), real)
        tl.store(d_value + at, taken, real)
        later = d_cell - taken
        at -= size
    tl.store(d_initial + row * size + units, later, real)
