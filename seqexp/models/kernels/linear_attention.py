"""Linear attention with a decay: the recurrence of Mamba-2, and with the delta rule of DeltaNet.

`definition` is what it computes. On a CPU a compiled loop does so, and elsewhere the matrix
products of `linear_attention_chunked`.
"""

from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable


class Inputs(NamedTuple):
    """Each starts with (B, T), or with (N,) if sequences are packed."""

    query: Tensor
    """(..., G, K). Like the key, it is for each head, or with G = 1 for them all."""
    key: Tensor
    value: Tensor
    """(..., H, V)"""
    log_decay: Tensor
    """(..., H), zero or less."""
    rate: Tensor
    """(..., H): how strongly the token is written."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs(*map(function, self))


def definition(inputs: Inputs, state: Tensor, delta: bool) -> tuple[Tensor, Tensor]:
    """The (B, T, H, V) outputs, and the (B, H, K, V) state after the last token."""
    outputs = []
    for query, key, value, log_decay, rate in zip(*(x.unbind(1) for x in inputs), strict=True):
        state = log_decay.exp()[..., None, None] * state
        if delta:
            value = value - (key[..., None] * state).sum(-2)
        state = state + key[..., None] * (rate[..., None] * value)[..., None, :]
        outputs.append((query[..., None] * state).sum(-2))
    return torch.stack(outputs, dim=1), state


def in_a_loop(
    inputs: Inputs, state: Tensor, delta: bool, starts: np.ndarray, lengths: np.ndarray
) -> tuple[Tensor, Tensor]:
    """On a CPU in float32, for sequences among (N, ...) tokens. Other tokens' outputs are zeros."""
    # The compiled loop checks no bounds.
    (tokens, heads, size), (groups, keys) = inputs.value.shape, inputs.key.shape[1:]
    shapes = [(tokens, groups, keys)] * 2 + [(tokens, heads, size)] + [(tokens, heads)] * 2
    shapes.append((len(lengths), heads, keys, size))
    given = [tuple(tensor.shape) for tensor in (*inputs, state)]
    outside = (starts < 0) | (lengths < 0) | (starts + lengths > tokens)
    if given != shapes or groups not in (1, heads) or outside.any():
        raise ValueError(
            f"Inputs and a state of the shapes {given} do not fit sequences of lengths {lengths}."
        )
    trains = torch.is_grad_enabled() and any(x.requires_grad for x in (*inputs, state))
    return _Loop.apply((delta, starts, lengths), trains, *inputs, state)


class _Loop(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, how: tuple[Any, ...], trains: bool, *tensors: Tensor) -> Any:
        query, key, value, log_decay, rate, state = (tensor.contiguous() for tensor in tensors)
        (delta, _, lengths), decay, state = how, log_decay.exp(), state.clone()
        output = torch.zeros_like(value)
        errors = value.new_empty(len(value) if trains and delta else 0, *value.shape[1:])
        kept = value.new_empty(_loop().kept_shape(lengths * trains, *state.shape[1:]))
        _loop().forward(*how, query, key, value, decay, rate, state, output, errors, kept)
        ctx.how = how
        ctx.save_for_backward(query, key, errors if delta else value, decay, rate, kept)
        return output, state

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, d_output: Tensor, d_state: Tensor) -> tuple[Tensor | None, ...]:
        _, key, errors, decay, _, _ = saved = ctx.saved_tensors
        d_state = d_state.clone(memory_format=torch.contiguous_format)
        d_query, d_key = key.new_zeros(2, *decay.shape, key.shape[2])
        rest = [torch.zeros_like(tensor) for tensor in (errors, decay, decay)]
        _loop().backward(*ctx.how, *saved, d_output.contiguous(), d_state, d_query, d_key, *rest)
        shared = d_query.sum_to_size(key.shape), d_key.sum_to_size(key.shape)
        return None, None, *shared, *rest, d_state


def _loop() -> Any:
    """Importing numba takes a while, and a GPU run has no need of it."""
    return import_module(f"{__package__}.linear_attention_numba")
