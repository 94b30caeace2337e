"""The recurrence `x[i + 1] = transitions[i] @ x[i] + added[i + 1]`, parallel along i.

It takes a few operations for each doubling of the length, and linear work and memory (Brent and
Kung, 1982). Its gradient is the same recurrence from the other end.
"""

from typing import Any

import torch
from torch import Tensor


def affine_scan(transitions: Tensor, added: Tensor, cuts: Tensor | None, longest: int) -> Tensor:
    """All the (N, ..., K, V) states, of which the first is `added[0]`.

    Args:
        transitions: (N - 1, ..., K, K) matrices, or (N - 1, ..., 1, 1) factors.
        added: (N, ..., K, V).
        cuts: (N - 1, ...) booleans that broadcast to `transitions`. Nothing passes a cut, not even
            a NaN.
        longest: The most transitions in a row without a cut.
    """
    # The compiler refuses a function that defines its forward-mode derivative.
    function = _Scan if torch.compiler.is_compiling() else _ScanWithTangents
    return function.apply(transitions, added, cuts, longest)


def product(transitions: Tensor, values: Tensor) -> Tensor:
    """Apply transitions, which are matrices or factors."""
    return transitions * values if transitions.shape[-1] == 1 else transitions @ values


class _Scan(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(transitions: Tensor, added: Tensor, cuts: Tensor | None, longest: int) -> Tensor:
        states = added.clone()
        _accumulate(transitions, states, cuts, longest)
        return states

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        transitions, _, cuts, ctx.longest = inputs
        ctx.save_for_backward(transitions, cuts, output)

    @staticmethod
    def backward(ctx: Any, d_states: Tensor) -> tuple[Tensor, Tensor, None, None]:
        transitions, cuts, states = ctx.saved_tensors
        flipped = None if cuts is None else cuts.flip(0)
        backwards = affine_scan(transitions.flip(0).mT, d_states.flip(0), flipped, ctx.longest)
        d_added = backwards.flip(0)
        if transitions.shape[-1] == 1:
            d_transitions = (d_added[1:] * states[:-1]).sum((-2, -1), keepdim=True)
        else:
            d_transitions = d_added[1:] @ states[:-1].mT
        return _cut(d_transitions, cuts), d_added, None, None


class _ScanWithTangents(_Scan):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _Scan.setup_context(ctx, inputs, output)
        ctx.save_for_forward(inputs[0], inputs[2], output)

    @staticmethod
    def jvp(ctx: Any, d_transitions: Tensor, d_added: Tensor, *_: None) -> Tensor:
        transitions, cuts, states = ctx.saved_tensors
        later = d_added[1:] + _cut(product(d_transitions, states[:-1]), cuts)
        return affine_scan(transitions, torch.cat([d_added[:1], later]), cuts, ctx.longest)


def _accumulate(transitions: Tensor, states: Tensor, cuts: Tensor | None, longest: int) -> None:
    """In place. The odd states form a recurrence of half the length, and give the even ones."""

    def advance(first: int) -> None:
        moved = product(transitions[first::2], states[first:-1:2])
        states[first + 1 :: 2].add_(_cut(moved, None if cuts is None else cuts[first::2]))

    advance(0)
    if longest > 1 and len(states) > 3:
        doubled = product(transitions[2::2], transitions[1:-1:2])
        either = None if cuts is None else cuts[2::2] | cuts[1:-1:2]
        _accumulate(doubled, states[1::2], either, longest // 2)
    if len(states) > 2:
        advance(1)


def _cut(values: Tensor, cuts: Tensor | None) -> Tensor:
    return values if cuts is None else values.masked_fill_(cuts, 0)
