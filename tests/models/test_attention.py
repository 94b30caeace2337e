"""Attention against its definition, in each way that its calls are laid out."""

import pytest
import torch

from seqexp.models.attention import Attention
from seqexp.models.kernels import attention as kernel
from seqexp.models.rotary import Rotary

HEADS = 2


def definition(projected, context, causal):
    """From one sequence's (T, 3H) to (T, H), with positions as complex angles."""
    query, key, value = projected.unflatten(1, (3, HEADS, -1)).permute(1, 2, 0, 3)
    tokens, half = len(projected), query.shape[-1] // 2
    positions = torch.arange(tokens)
    speeds = (10_000 ** (-torch.arange(half) / half)).double()
    turn = torch.exp(1j * positions[:, None] * speeds)
    query, key = (torch.complex(*x.chunk(2, -1)) * turn for x in (query, key))
    scores = (query @ key.mH).real / (2 * half) ** 0.5
    distance = positions[:, None] - positions
    hidden = (distance.abs() >= (context or tokens)) | (causal & (distance < 0))
    return (scores.masked_fill(hidden, -torch.inf).softmax(-1) @ value).transpose(0, 1).flatten(1)


def assert_same(found, expected, leaf):
    torch.testing.assert_close(found, expected)
    weights = torch.randn_like(expected)
    gradients = (
        torch.autograd.grad(y, leaf, weights, retain_graph=True) for y in (found, expected)
    )
    torch.testing.assert_close(*gradients)


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    """A context of up to 21 is folded into one call, and a longer one takes several."""
    monkeypatch.setattr(kernel, "_SHORTEST_BLOCK", 4)
    monkeypatch.setattr(kernel, "_LONGEST_BLOCK", 20)


@pytest.mark.parametrize("context", [None, 1, 3, 8, 21, 22, 70, 71])
def test_two_way_attention(context):
    projected = torch.randn(3, 70, 24, dtype=torch.float64, requires_grad=True)
    lengths = torch.tensor([70, 31, 1])
    attended = Attention(HEADS, context, Rotary()).around(
        projected, torch.arange(70) < lengths[:, None]
    )
    assert attended.isfinite().all()
    for row, length in enumerate(lengths):
        expected = definition(projected[row, :length], context, causal=False)
        assert_same(attended[row, :length], expected, projected)


@pytest.mark.parametrize("context", [None, 1, 3, 8, 21, 22, 70, 71])
@pytest.mark.parametrize("first", [2, 25, 69])
def test_causal_attention_in_two_windows_with_a_row_that_starts_in_the_second(context, first):
    projected = torch.randn(2, 70, 24, dtype=torch.float64, requires_grad=True)
    attention = Attention(HEADS, context, Rotary())
    early, seen = attention.back(projected[:, :first], None, None)
    past = attention.next_past(seen)
    missing = torch.tensor([max(0, past.shape[1] - first), past.shape[1]])
    late, _ = attention.back(projected[:, first:], past, missing)
    assert_same(torch.cat([early[0], late[0]]), definition(projected[0], context, True), projected)
    assert_same(late[1], definition(projected[1, first:], context, True), projected)


def test_a_late_position_is_as_exact_as_an_early_one():
    pair = torch.randn(1, 2, 1, 8)
    early, late = (Rotary()(pair, start)[0, :, 0].prod(0).sum() for start in (0, 300_000))
    torch.testing.assert_close(late, early)
