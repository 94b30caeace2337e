"""The gated scan `c[t] = c[t - 1] + gate[t] * (value[t] - c[t - 1])`, one kernel each way."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


def scan(gate: Tensor, value: Tensor, initial: Tensor) -> Tensor:
    """All the (B, T, H) cells, from (B, H) `initial` ones. It runs in float32 at least."""
    dtype = torch.promote_types(value.dtype, torch.float32)
    inputs = [tensor.to(dtype).contiguous() for tensor in (gate, value, initial)]
    if value.is_cpu:
        return FusedScan.apply(import_module(f"{__name__}_numba"), *inputs)
    if value.is_cuda and find_spec("triton"):
        return FusedScan.apply(import_module(f"{__name__}_triton"), *inputs)
    return plain_scan(*inputs)


def plain_scan(gate: Tensor, value: Tensor, initial: Tensor) -> Tensor:
    """The definition, for devices that have no kernel."""
    cells = [initial]
    for gate_t, value_t in zip(gate.unbind(1), value.unbind(1), strict=True):
        cells.append(torch.lerp(cells[-1], value_t, gate_t))
    return torch.stack(cells[1:], dim=1)


class FusedScan(torch.autograd.Function):
    """`kernels` has `forward` and `backward`, which fill the last of their contiguous arguments."""

    @staticmethod
    def forward(
        ctx: Any, kernels: ModuleType, gate: Tensor, value: Tensor, initial: Tensor
    ) -> Tensor:
        cells = torch.empty_like(value)
        kernels.forward(gate, value, initial, cells)
        ctx.kernels = kernels
        ctx.save_for_backward(gate, value, initial, cells)
        return cells

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_cells: Tensor) -> tuple[Tensor | None, ...]:
        gradients = [torch.empty_like(tensor) for tensor in ctx.saved_tensors[:3]]
        ctx.kernels.backward(*ctx.saved_tensors, d_cells.contiguous(), *gradients)
        return None, *gradients
