"""The scan on CUDA. Each program walks a block of one sequence's units through time."""

import torch
import triton
import triton.language as tl
from torch import Tensor

_BLOCK = 128


def forward(*tensors: Tensor, offsets: Tensor | None = None) -> None:
    _launch(_forward, tensors, offsets)


def backward(*tensors: Tensor, offsets: Tensor | None = None) -> None:
    _launch(_backward, tensors, offsets)


def _launch(
    kernel: triton.JITFunction, tensors: tuple[Tensor, ...], offsets: Tensor | None
) -> None:
    """The rows of a padded batch are packed sequences of one length."""
    gate, size = tensors[0], tensors[0].shape[-1]
    if offsets is None:
        offsets = torch.arange(len(gate) + 1, device=gate.device, dtype=torch.int32) * gate.shape[1]
    kernel[len(offsets) - 1, triton.cdiv(size, _BLOCK)](*tensors, offsets, size, _BLOCK)


# `at` is 64 bits wide, for tensors of over 2**31 entries.
@triton.jit(do_not_specialize=["offsets"])
def _forward(
    gate: tl.tensor, value: tl.tensor, initial: tl.tensor, cells: tl.tensor,
    offsets: tl.tensor, size: tl.tensor, block: tl.constexpr,
) -> None:  # fmt: skip
    row, units = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    real = units < size
    start, stop = tl.load(offsets + row).to(tl.int64), tl.load(offsets + row + 1).to(tl.int64)
    cell = tl.load(initial + row * size + units, real)
    at = start * size + units
    for _ in range(stop - start):
        cell += tl.load(gate + at, real) * (tl.load(value + at, real) - cell)
        tl.store(cells + at, cell, real)
        at += size


@triton.jit(do_not_specialize=["offsets"])
def _backward(
    gate: tl.tensor, value: tl.tensor, initial: tl.tensor, cells: tl.tensor,
    d_cells: tl.tensor, d_gate: tl.tensor, d_value: tl.tensor, d_initial: tl.tensor,
    offsets: tl.tensor, size: tl.tensor, block: tl.constexpr,
) -> None:  # fmt: skip
    row, units = tl.program_id(0).to(tl.int64), tl.program_id(1) * block + tl.arange(0, block)
    real = units < size
    start, stop = tl.load(offsets + row).to(tl.int64), tl.load(offsets + row + 1).to(tl.int64)
    first = tl.load(initial + row * size + units, real)
    later = tl.full([block], 0, first.dtype)
    at = (stop - 1) * size + units
    second = (start + 1) * size
    for _ in range(stop - start):
        before = tl.load(cells + at - size, real & (at >= second), first)
        d_cell = tl.load(d_cells + at, real) + later
        taken = d_cell * tl.load(gate + at, real)
        tl.store(d_gate + at, d_cell * (tl.load(value + at, real) - before), real)
        tl.store(d_value + at, taken, real)
        later = d_cell - taken
        at -= size
    tl.store(d_initial + row * size + units, later, real)
