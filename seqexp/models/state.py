"""Recurrent state: nested tuples, lists and dicts of tensors, each with its rows first."""

from collections.abc import Callable
from typing import Any, TypeAlias

from torch import Tensor

State: TypeAlias = Any


def map_state(function: Callable[..., Any], state: State, *others: State) -> State:
    """Apply `function` to each tensor, with its counterparts in `others`."""
    if state is None:
        return None
    if isinstance(state, Tensor):
        return function(state, *others)
    if type(state) is dict:
        return {key: map_state(function, state[key], *(o[key] for o in others)) for key in state}
    if type(state) in (tuple, list):
        return type(state)(map_state(function, *part) for part in zip(state, *others, strict=True))
    raise TypeError(f"State holds tensors in plain tuples, lists and dicts, not {type(state)}.")


def reset(state: State, rows: Tensor) -> State:
    """Zero the state of the rows where the (B,) mask is true."""
    return map_state(lambda t: t.masked_fill(rows.view(-1, *[1] * (t.ndim - 1)), 0), state)
