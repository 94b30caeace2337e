"""The scan's definition, for devices that have no kernel."""

import torch
from torch import Tensor


def forward(gate: Tensor, value: Tensor, initial: Tensor, cells: Tensor) -> None:
    before = initial
    for gate_t, value_t, cell in zip(*(t.unbind(1) for t in (gate, value, cells)), strict=True):
        before = torch.lerp(before, value_t, gate_t, out=cell)


def backward(
    gate: Tensor, value: Tensor, initial: Tensor, cells: Tensor,
    d_cells: Tensor, d_gate: Tensor, d_value: Tensor, d_initial: Tensor,
) -> None:  # fmt: skip
    # Along time, these hold the initial cell and then the others.
    before = torch.cat([initial[:, None], cells], dim=1)[:, :-1]
    total = torch.cat([torch.zeros_like(initial[:, None]), d_cells], dim=1)
    kept = 1 - gate
    for t in reversed(range(gate.shape[1])):
        total[:, t].addcmul_(total[:, t + 1], kept[:, t])
    torch.mul(total[:, 1:], value - before, out=d_gate)
    torch.mul(total[:, 1:], gate, out=d_value)
    d_initial.copy_(total[:, 0])
