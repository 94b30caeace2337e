"""Linear attention with a decay: the recurrence of Mamba-2, and with the delta rule of DeltaNet.

`definition` is what it computes. On a CPU the loop of `linear_attention_numba` does so, and
elsewhere the matrix products of `linear_attention_chunked` or the kernels of an optional package,
which `linear_attention_fla` calls.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor


class Inputs(NamedTuple):
    """Tensors that start with (B, T), or with (N,) if sequences are packed. H is the heads."""

    query: Tensor
    """(..., G, K). Like the key, it is for each head, or with G = 1 for them all."""
    key: Tensor
    value: Tensor
    """(..., H, V)"""
    log_decay: Tensor
    """(..., H), zero or less."""
    beta: Tensor
    """(..., H): how strongly the token is written."""

    def map(self, function: Callable[[Tensor], Tensor]) -> "Inputs":
        return Inputs(*map(function, self))


def definition(inputs: Inputs, state: Tensor, delta: bool) -> tuple[Tensor, Tensor]:
    """The (B, T, H, V) outputs, and the (B, H, K, V) state after the last token.

    With `delta`, a token writes its value less what the state already recalls for its key.
    """
    outputs = []
    for query, key, value, log_decay, beta in zip(*(x.unbind(1) for x in inputs), strict=True):
        state = log_decay.exp()[..., None, None] * state
        if delta:
            value = value - (key[..., None] * state).sum(-2)
        state = state + key[..., None] * (beta[..., None] * value)[..., None, :]
        outputs.append((query[..., None] * state).sum(-2))
    return torch.stack(outputs, dim=1), state
