"""The GRU's recurrence for a CPU, where PyTorch builds a graph of small operations at each step.

Here a step is one matrix product and a few operations in place. All that does not have to wait
for the step before, the weights' gradient above all, is done once for the whole sequence.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class GRURecurrence(torch.autograd.Function):
    """From the input's projections (T, B, 3H) to the outputs (T, B, H), with `nn.GRU`'s equations:

    r, z = sigmoid(x[:2H] + W[:2H] h + b[:2H])
    n = tanh(x[2H:] + r * (W[2H:] h + b[2H:]))
    h = n + z * (h - n)
    """

    @staticmethod
    def forward(ctx: Any, x: Tensor, initial: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
        size = initial.shape[1]
        gates = torch.empty_like(x)
        torch.add(x[..., : 2 * size], bias[: 2 * size], out=gates[..., : 2 * size])
        gates[..., 2 * size :] = bias[2 * size :]
        new = x[..., 2 * size :].clone(memory_format=torch.contiguous_format)
        hidden = x.new_empty(len(x) + 1, *initial.shape)
        hidden[0] = initial
        transposed, states = weight.t().contiguous(), hidden.unbind()
        views = (gates, gates[..., : 2 * size], *gates.chunk(3, dim=-1), new)
        steps = zip(states, states[1:], *(view.unbind() for view in views), strict=False)
        for before, after, all_gates, r_and_z, r, z, recalled, n in steps:
            all_gates.addmm_(before, transposed)
            r_and_z.sigmoid_()
            torch.lerp(n.addcmul_(r, recalled).tanh_(), before, z, out=after)
        ctx.save_for_backward(gates, new, hidden, weight)
        return hidden[1:]

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_outputs: Tensor) -> tuple[Tensor, ...]:
        gates, n, hidden, weight = ctx.saved_tensors
        r, z, recalled = gates.chunk(3, dim=-1)
        # Each gate's gradient is the output's, times a slope that is known beforehand.
        d_gates = torch.empty_like(gates)
        slope_r, slope_z, slope_recalled = d_gates.chunk(3, dim=-1)
        taken = 1 - z
        slope_n = torch.ops.aten.tanh_backward(taken, n)
        torch.mul(slope_n, r, out=slope_recalled)
        torch.mul(slope_recalled, recalled, out=slope_r).addcmul_(slope_r, r, value=-1)
        torch.mul(hidden[1:] - n, taken, out=slope_z)

        d_hidden = torch.empty_like(hidden)
        d_hidden[0], d_hidden[1:] = 0, d_outputs
        views = (
            d_hidden[:-1],
            d_hidden[1:],
            d_hidden[1:, :, None],
            d_gates,
            d_gates.unflatten(-1, (3, -1)),
            z,
        )
        steps = zip(*(reversed(view.unbind()) for view in views), strict=True)
        for d_before, d_after, d_spread, d_all, d_each, z_t in steps:
            d_each.mul_(d_spread)
            d_before.addcmul_(d_after, z_t).addmm_(d_all, weight)

        flat = d_gates.flatten(0, 1)
        d_weight, d_bias = flat.t() @ hidden[:-1].flatten(0, 1), flat.sum(dim=0)
        torch.mul(slope_n, d_hidden[1:], out=slope_recalled)
        return d_gates, d_hidden[0], d_weight, d_bias
