"""An LSTM or GRU layer on a CPU that computes real tokens only, with its own backward pass.

Only the recurrence is compiled. What need not wait for the step before, which is the input's
projection and the gradients of the input and the weights, is one matrix product over all tokens.
"""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from seqexp.models.backbone import full_precision
from seqexp.models.kernels.choice import cpu_kernels_accept
from seqexp.models.kernels.rnn_vendor import Tensors, call_with, run_packed
from seqexp.models.packing import Packing


def run_ragged(x: Tensor, packing: Packing, state: Tensors | None, weights: Tensors) -> Tensors:
    """From (N, D) to the outputs and then the state, each with the directions side by side.

    `weights` has `nn.LSTM`'s or `nn.GRU`'s four tensors, and four more for a backward direction.
    """
    gates, size = weights[1].shape
    parts = 2 if gates == 4 * size else 1
    shapes: list[tuple[int, ...]] = [(len(packing), len(weights) // 4 * size)] * parts
    if state is None:
        state = [x.new_zeros(shapes[0])] * parts
    # The compiled loop checks no bounds.
    shapes += [(int(packing.lengths.sum()), weights[0].shape[1])]
    shapes += [(gates, x.shape[-1]), (gates, size), (gates,), (gates,)] * (len(weights) // 4)
    given = [tuple(tensor.shape) for tensor in (*state, x, *weights)]
    if given != shapes or gates not in (3 * size, 4 * size) or (packing.lengths < 0).any():
        raise ValueError(
            f"For sequences of lengths {packing.lengths}, a recurrent layer's state, input and "
            f"weights must have the shapes {shapes}, not {given}."
        )
    return list(_Ragged.apply(packing, len(state), x, *state, *weights))


class _Ragged(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, packing: Packing, parts: int, x: Tensor, *rest: Tensor) -> Any:
        loop = _loop()
        weights = rest[parts:]
        directions = len(weights) // 4
        width, size = weights[1].shape
        gates = x.new_empty(directions, len(x), width)
        for projected, weight in zip(gates, weights[::4], strict=True):
            torch.mm(x, weight.t(), out=projected)
        biases = torch.stack([*weights[2::4], *weights[3::4]])[:, None]
        bias_ih, bias_hh = biases.expand(-1, len(packing), -1).chunk(2)
        sums = _widened(bias_hh, loop.padded(width))
        state = [part.clone(memory_format=torch.contiguous_format) for part in rest[:parts]]
        h, *c = (_by_direction(part, directions) for part in state)
        h_before, kept = x.new_empty(2, directions, len(x), size)
        y = x.new_empty(len(x), directions * size)
        loop.recur(
            "lstm_forward" if c else "gru_forward", packing, [w.t() for w in weights[1::4]],
            h, sums, bias_ih, bias_hh, *c, gates, h_before, kept, _by_direction(y, directions),
        )  # fmt: skip
        ctx.packing = packing
        ctx.save_for_backward(gates, h_before, kept, x, *rest)
        return y, *state

    @staticmethod
    def backward(ctx: Any, d_y: Tensor, *d_state: Tensor) -> tuple[Tensor | None, ...]:
        differentiable = torch.is_grad_enabled() or not cpu_kernels_accept(d_y, *d_state)
        with full_precision(d_y):
            return None, None, *(_by_autograd if differentiable else _by_hand)(ctx, d_y, d_state)


def _by_hand(ctx: Any, d_y: Tensor, d_state: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """The compiled backward pass. It leaves what was saved as it is, for a second one."""
    gates, h_before, kept, x, *rest = ctx.saved_tensors
    loop = _loop()
    weights = rest[len(d_state) :]
    directions, count = len(gates), len(ctx.packing)
    width, size = weights[1].shape
    d_h = _widened(_by_direction(d_state[0], directions), loop.padded(size))
    d_c = [part.clone(memory_format=torch.contiguous_format) for part in d_state[1:]]
    d_sums = x.new_empty(directions, count, width)
    d_biases = x.new_zeros(directions, count, 4 * size)
    d_gates = torch.empty_like(gates)
    d_recurrent = d_gates if d_c else torch.empty_like(gates)
    d_y = d_y.contiguous()
    loop.recur(
        "lstm_backward" if d_c else "gru_backward", ctx.packing, weights[1::4],
        d_sums, d_h, d_biases, *(_by_direction(part, directions) for part in d_c),
        gates.contiguous(), kept.contiguous(), _by_direction(d_y, directions), d_gates,
        *(() if d_c else (h_before.contiguous(), d_recurrent)),
    )  # fmt: skip

    d_x = None
    if ctx.needs_input_grad[2]:
        d_x = d_gates[0] @ weights[0]
        if directions == 2:
            d_x.addmm_(d_gates[1], weights[4])
    gradients = [d_x, d_h[..., :size].transpose(0, 1).flatten(1), *d_c]
    needed = ctx.needs_input_grad[-len(weights) :]
    for index, d_bias in enumerate(d_biases.sum(dim=1)):
        gradients += [
            d_gates[index].t() @ x if needed[4 * index] else None,
            d_recurrent[index].t() @ h_before[index] if needed[4 * index + 1] else None,
            d_bias[:width],
            torch.cat([d_bias[: width - size], d_bias[-size:]]),
        ]
    return gradients


def _by_autograd(ctx: Any, d_y: Tensor, d_state: Sequence[Tensor]) -> Sequence[Tensor | None]:
    """For gradients of gradients and for `vmap`, PyTorch's own layer runs forwards again."""
    create_graph = torch.is_grad_enabled()
    parts = len(d_state)
    needed = ctx.needs_input_grad[2:]
    with torch.enable_grad():
        # Views, so that a tensor which is passed twice gets each of its gradients once.
        inputs = [tensor.view_as(tensor) for tensor in ctx.saved_tensors[3:]]
        x, state, weights = inputs[0], inputs[1 : 1 + parts], inputs[1 + parts :]
        calls = [call_with(weights[first : first + 4]) for first in range(0, len(weights), 4)]
        outputs = run_packed(calls, x, ctx.packing, state, weights[1].shape[1], parts)
    pairs = [pair for pair in zip(outputs, (d_y, *d_state), strict=True) if pair[0].requires_grad]
    found = iter(
        torch.autograd.grad(
            [output for output, _ in pairs],
            [tensor for tensor, need in zip(inputs, needed, strict=True) if need],
            [gradient for _, gradient in pairs],
            create_graph=create_graph,
            materialize_grads=True,
        )
    )
    return [next(found) if need else None for need in needed]


def _by_direction(tensor: Tensor, directions: int) -> Tensor:
    return tensor.unflatten(1, (directions, -1)).transpose(0, 1)


def _widened(tensor: Tensor, width: int) -> Tensor:
    wide = tensor.new_zeros(*tensor.shape[:-1], width)
    wide[..., : tensor.shape[-1]] = tensor
    return wide


def _loop() -> Any:
    """Import the compiled loop late, so that a run on a GPU does not wait for numba to load."""
    return import_module(f"{__package__}.rnn_numba")
