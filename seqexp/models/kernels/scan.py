"""The gated scan `c[t] = c[t - 1] + gate[t] * (value[t] - c[t - 1])`, one operator each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.choice import kernels_for


def scan(gate: Tensor, value: Tensor, initial: Tensor, offsets: Tensor | None = None) -> Tensor:
    """All the (B, T, H) cells, from (B, H) `initial` ones. It runs in float32 at least.

    With the (B + 1,) `offsets` of packed sequences, the gates, values and cells are (N, H).
    """
    # The kernels check no bounds.
    rows = value.shape[0] if offsets is None else offsets.shape[0] - 1
    if initial.shape != (rows, value.shape[-1]):
        raise ValueError(
            f"Initial cells of the shape {tuple(initial.shape)} do not fit {rows} sequences of "
            f"{value.shape[-1]} units."
        )
    dtype = torch.float64 if value.dtype == torch.float64 else torch.float32
    offsets = None if offsets is None else offsets.contiguous()
    return torch.ops.seqexp.scan(gate.to(dtype), value.to(dtype), initial.to(dtype), offsets)


def _empty_cells(gate: Tensor, value: Tensor, *_: Tensor | None) -> Tensor:
    return value.new_empty(value.shape)


def _empty_gradients(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors[:3])


def _forward(gate: Tensor, value: Tensor, initial: Tensor, offsets: Tensor | None) -> Tensor:
    tensors = gate, value, initial
    cells = _empty_cells(gate, value)
    with torch.cuda.device_of(cells):
        kernels = kernels_for("scan", cells.device, cells.dtype, cells.shape[-1])
        kernels.forward(*(tensor.contiguous() for tensor in tensors), cells, offsets=offsets)
    return cells


def _backward(
    gate: Tensor, value: Tensor, initial: Tensor, cells: Tensor,
    d_cells: Tensor, offsets: Tensor | None,
) -> tuple[Tensor, ...]:  # fmt: skip
    tensors = gate, value, initial, cells, d_cells
    gradients = _empty_gradients(*tensors)
    with torch.cuda.device_of(cells):
        kernels = kernels_for("scan", cells.device, cells.dtype, cells.shape[-1])
        kernels.backward(*(tensor.contiguous() for tensor in tensors), *gradients, offsets=offsets)
    return gradients


def _save(ctx: Any, inputs: tuple[Tensor | None, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs, output)


@once_differentiable
def _differentiate(ctx: Any, d_cells: Tensor) -> tuple[Tensor | None, ...]:
    *inputs, offsets, cells = ctx.saved_tensors
    return *torch.ops.seqexp.scan_backward(*inputs, cells, d_cells, offsets), None


_INPUTS, _OFFSETS = "Tensor gate, Tensor value, Tensor initial", "Tensor? offsets"
torch.library.define("seqexp::scan", f"({_INPUTS}, {_OFFSETS}) -> Tensor")
torch.library.define(
    "seqexp::scan_backward",
    f"({_INPUTS}, Tensor cells, Tensor d_cells, {_OFFSETS}) -> (Tensor, Tensor, Tensor)",
)
torch.library.impl("seqexp::scan", "default", _forward)
torch.library.impl("seqexp::scan_backward", "default", _backward)
torch.library.register_fake("seqexp::scan", _empty_cells)
torch.library.register_fake("seqexp::scan_backward", _empty_gradients)
torch.library.register_autograd("seqexp::scan", _differentiate, setup_context=_save)
