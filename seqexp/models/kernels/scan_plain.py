"""The scan's definition, for devices that have no kernel."""

from collections.abc import Callable
from functools import partial
from types import ModuleType

import torch
from torch import Tensor
from torch.nn.functional import pad

from seqexp.models.kernels.self_check import Comparison, noise


def forward(*tensors: Tensor, offsets: Tensor | None = None) -> None:
    return _forward(*tensors) if offsets is None else _packed_forward(offsets, *tensors)


def backward(*tensors: Tensor, offsets: Tensor | None = None) -> None:
    return _backward(*tensors) if offsets is None else _packed_backward(offsets, *tensors)


def comparison(
    kernels: ModuleType, device: torch.device, dtype: torch.dtype, size: int
) -> Comparison:
    """Packed sequences of 3, 0 and 140 tokens, whose gates are small enough for a long memory."""
    offsets = torch.tensor([0, 3, 3, 143], dtype=torch.int32, device=device)
    shapes = (143, size), (143, size), (3, size), (143, size)
    gate, *others = noise(*shapes, device=device, dtype=dtype)
    return Comparison(
        kernel=partial(_both_ways, kernels.forward, kernels.backward),
        definition=partial(_both_ways, forward, backward),
        inputs=[(gate - 4).sigmoid(), *others, offsets],
        tolerance=1e-4,
    )


@torch.no_grad()
def _both_ways(
    forward: Callable[..., None], backward: Callable[..., None], *inputs: Tensor
) -> list[Tensor]:
    gate, value, initial, d_cells, offsets = inputs
    cells, *gradients = (torch.full_like(x, torch.nan) for x in (value, gate, value, initial))
    forward(gate, value, initial, cells, offsets=offsets)
    backward(gate, value, initial, cells, d_cells, *gradients, offsets=offsets)
    return [cells, *gradients]


def _forward(gate: Tensor, value: Tensor, initial: Tensor, cells: Tensor) -> None:
    before = initial
    for gate_t, value_t, cell in zip(*(t.unbind(1) for t in (gate, value, cells)), strict=True):
        before = torch.lerp(before, value_t, gate_t, out=cell)


def _backward(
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


def _packed_forward(
    offsets: Tensor, gate: Tensor, value: Tensor, initial: Tensor, cells: Tensor
) -> None:
    sequence, position, _ = _where(offsets, len(gate))
    carried = ((1 - gate) * initial[sequence]).where(position == 0, 0)
    cells.copy_(_accumulate(1 - gate, gate * value + carried, position))


def _packed_backward(
    offsets: Tensor, gate: Tensor, value: Tensor, initial: Tensor, cells: Tensor,
    d_cells: Tensor, d_gate: Tensor, d_value: Tensor, d_initial: Tensor,
) -> None:  # fmt: skip
    sequence, position, remaining = _where(offsets, len(gate))
    before, kept = initial[sequence].where(position == 0, cells.roll(1, 0)), 1 - gate
    total = _accumulate(kept.roll(-1, 0).flip(0), d_cells.flip(0), remaining.flip(0)).flip(0)
    torch.mul(total, value - before, out=d_gate)
    torch.mul(total, gate, out=d_value)
    first = pad(total * kept, (0, 0, 0, 1))[offsets[:-1]]
    d_initial.copy_(first.where(offsets.diff()[:, None] > 0, 0))


def _where(offsets: Tensor, tokens: int) -> tuple[Tensor, Tensor, Tensor]:
    """Each token's sequence (N,), and how many of its tokens lie before and after it (N, 1)."""
    at = torch.arange(tokens, device=offsets.device, dtype=offsets.dtype)
    sequence = torch.searchsorted(offsets, at, right=True) - 1
    return sequence, (at - offsets[sequence])[:, None], (offsets[sequence + 1] - 1 - at)[:, None]


def _accumulate(kept: Tensor, added: Tensor, position: Tensor) -> Tensor:
    """`c[t] = kept[t] * c[t - 1] + added[t]`, from zero at each position 0.

    Each round doubles the tokens that are summed (Hillis and Steele, 1986), so no length is needed
    on the host.
    """
    for shift in (1 << n for n in range(len(added).bit_length())):
        added = added.addcmul(kept, added.roll(shift, 0)).where(position >= shift, added)
        kept = kept * kept.roll(shift, 0)
    return added
