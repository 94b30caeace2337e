"""Gathers whose gradients are gathers too, since deterministic CUDA sorts to do a scatter.

`selection` works out a gather's indices on the host, under a name. They reach the device through
`Packing.derived`, as the `indices` in which `select` finds them.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

Indices = Mapping[Any, Tensor]
HostIndices = dict[Any, np.ndarray]


class _Gather(NamedTuple):
    rows: Tensor
    zeros: Tensor
    """The rows of the result that come from nowhere."""


def selection(name: Any, index: np.ndarray, size: int) -> HostIndices:
    """Of `size` rows, take those at `index`, and zeros where it is -1. None may be taken twice."""
    indices = {}
    for way, rows in (("there", index), ("back", inverse(index, size))):
        indices[name, way, "index"] = np.maximum(rows, 0)
        indices[name, way, "zeros"] = np.flatnonzero(rows < 0)
    return indices


def inverse(index: np.ndarray, size: int) -> np.ndarray:
    """Where `index` puts each of `size` rows, or -1."""
    taken = np.flatnonzero(index >= 0)
    back = np.full(size, -1)
    back[index.ravel()[taken]] = taken
    return back


def select(values: Tensor, indices: Indices, name: Any) -> Tensor:
    """Rows of `values`, laid out in the shape of the selection's index."""
    shape = indices[name, "there", "index"].shape
    return _gather(values, indices, name, "there", "back").unflatten(0, shape)


def put_back(values: Tensor, indices: Indices, name: Any) -> Tensor:
    """Undo a selection whose index has one dimension. Rows that it did not take are zeros."""
    return _gather(values, indices, name, "back", "there")


def _gather(values: Tensor, indices: Indices, name: Any, *ways: str) -> Tensor:
    there, back = (
        _Gather(indices[name, way, "index"].flatten(), indices[name, way, "zeros"]) for way in ways
    )
    if len(values) != len(back.rows):
        raise ValueError(
            "The tokens or the state do not fit the packing. There must be as many tokens as its "
            "lengths add up to, and a row of state for each sequence."
        )
    return _Select.apply(values, there, back)


class _Select(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(values: Tensor, there: _Gather, back: _Gather) -> Tensor:
        if not len(values):
            return values.new_zeros(len(there.rows), *values.shape[1:])
        taken = values.index_select(0, there.rows)
        return taken.index_fill_(0, there.zeros, 0) if len(there.zeros) else taken

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, ctx.there, ctx.back = inputs

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return _Select.apply(gradient, ctx.back, ctx.there), None, None
