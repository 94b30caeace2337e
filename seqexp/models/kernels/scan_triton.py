"""The scan on CUDA. Each program takes a few of one sequence's units through time, tile by tile.

A token is the map `c + (added - gate * c)`, and so is any run of tokens. A tile is loaded at once
and scanned in parallel, so a program waits for memory once a tile, and sums in a fixed order.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

_TOKENS, _UNITS = 64, 16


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
    kernel[len(offsets) - 1, triton.cdiv(size, _UNITS)](*tensors, offsets, size, _TOKENS, _UNITS)


@triton.jit
def _compose(
    gate: tl.tensor, added: tl.tensor, next_gate: tl.tensor, next_added: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """A product of `1 - gate` would lose the digits of a small gate."""
    return gate + (next_gate - next_gate * gate), added + (next_added - next_gate * added)


@triton.jit
def _scan(
    gate: tl.tensor, added: tl.tensor, carried: tl.tensor, height: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """A tile's cells, from the `carried` ones before it, and its last cells."""
    gate, added = tl.associative_scan((gate, added), 0, _compose)
    cells = carried[None, :] + (added - gate * carried[None, :])
    return cells, tl.sum(tl.where(tl.arange(0, height)[:, None] == height - 1, cells, 0.0), 0)


# `at` is 64 bits wide, for tensors of over 2**31 entries. Masked tokens are zeros, which leave a
# cell as it is.
@triton.jit(do_not_specialize=["offsets"])
def _forward(
    gate: tl.tensor, value: tl.tensor, initial: tl.tensor, cells: tl.tensor,
    offsets: tl.tensor, size: tl.tensor, height: tl.constexpr, width: tl.constexpr,
) -> None:  # fmt: skip
    row, units = tl.program_id(0).to(tl.int64), tl.program_id(1) * width + tl.arange(0, width)
    start, stop = tl.load(offsets + row).to(tl.int64), tl.load(offsets + row + 1).to(tl.int64)
    carried = tl.load(initial + row * size + units, units < size, 0.0)
    for done in range(0, stop - start, height):
        t = start + done + tl.arange(0, height)[:, None]
        at, real = t * size + units[None, :], (t < stop) & (units[None, :] < size)
        gates = tl.load(gate + at, real, 0.0)
        tile, carried = _scan(gates, gates * tl.load(value + at, real, 0.0), carried, height)
        tl.store(cells + at, tile, real)


@triton.jit(do_not_specialize=["offsets"])
def _backward(
    gate: tl.tensor, value: tl.tensor, initial: tl.tensor, cells: tl.tensor,
    d_cells: tl.tensor, d_gate: tl.tensor, d_value: tl.tensor, d_initial: tl.tensor,
    offsets: tl.tensor, size: tl.tensor, height: tl.constexpr, width: tl.constexpr,
) -> None:  # fmt: skip
    """A cell's gradient is the same scan from the other end, with the gate of the token after.

    It goes one token beyond the first, which gives the gradient of the initial cell.
    """
    row, units = tl.program_id(0).to(tl.int64), tl.program_id(1) * width + tl.arange(0, width)
    start, stop = tl.load(offsets + row).to(tl.int64), tl.load(offsets + row + 1).to(tl.int64)
    first = tl.load(initial + row * size + units, units < size, 0.0)
    carried = tl.full([width], 0, first.dtype)
    for done in range(0, stop - start + 1, height):
        t = stop - 1 - done - tl.arange(0, height)[:, None]
        at, used = t * size + units[None, :], units[None, :] < size
        real, followed = used & (t >= start), used & (t + 1 >= start) & (t + 1 < stop)
        next_gates = tl.load(gate + at + size, followed, 0.0)
        total, carried = _scan(next_gates, tl.load(d_cells + at, real, 0.0), carried, height)
        before = tl.load(cells + at - size, used & (t > start), 0.0)
        before = tl.where(t > start, before, first[None, :])
        tl.store(d_gate + at, total * (tl.load(value + at, real, 0.0) - before), real)
        tl.store(d_value + at, total * tl.load(gate + at, real, 0.0), real)
    tl.store(d_initial + row * size + units, carried, units < size)
