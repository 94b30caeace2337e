"""The gated scan `c[t] = c[t - 1] + gate[t] * (value[t] - c[t - 1])`, one operator each way."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from seqexp.models.kernels.choice import kernels_for


def scan(gate: Tensor, value: Tensor, initial: Tensor) -> Tensor:
    """All the (B, T, H) cells, from (B, H) `initial` ones. It runs in float32 at least."""
    dtype = torch.float64 if value.dtype == torch.float64 else torch.float32
    return torch.ops.seqexp.scan(gate.to(dtype), value.to(dtype), initial.to(dtype))


def _empty_cells(gate: Tensor, value: Tensor, initial: Tensor) -> Tensor:
    return value.new_empty(value.shape)


def _empty_gradients(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors[:3])


def _forward(*tensors: Tensor) -> Tensor:
    cells = _empty_cells(*tensors)
    with torch.cuda.device_of(cells):
        kernels = kernels_for("scan", cells.device, on_cpu="numba")
        kernels.forward(*(tensor.contiguous() for tensor in tensors), cells)
    return cells


def _backward(*tensors: Tensor) -> tuple[Tensor, ...]:
    gradients = _empty_gradients(*tensors)
    with torch.cuda.device_of(tensors[0]):
        kernels = kernels_for("scan", tensors[0].device, on_cpu="numba")
        kernels.backward(*(tensor.contiguous() for tensor in tensors), *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Tensor, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs, output)


@once_differentiable
def _differentiate(ctx: Any, d_cells: Tensor) -> tuple[Tensor, ...]:
    return torch.ops.seqexp.scan_backward(*ctx.saved_tensors, d_cells)


_INPUTS = "Tensor gate, Tensor value, Tensor initial"
torch.library.define("seqexp::scan", f"({_INPUTS}) -> Tensor")
torch.library.define(
    "seqexp::scan_backward",
    f"({_INPUTS}, Tensor cells, Tensor d_cells) -> (Tensor, Tensor, Tensor)",
)
torch.library.impl("seqexp::scan", "default", _forward)
torch.library.impl("seqexp::scan_backward", "default", _backward)
torch.library.register_fake("seqexp::scan", _empty_cells)
torch.library.register_fake("seqexp::scan_backward", _empty_gradients)
torch.library.register_autograd("seqexp::scan", _differentiate, setup_context=_save)
