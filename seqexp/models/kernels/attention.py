"""Softmax attention within a context, in memory that grows with the length and not its square.

Queries are (B, T, heads, size). Keys and values are (B, S, heads, size), and their last T tokens
are those of the queries. `real` is (B, S), and false for keys that no query may read.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

_SHORTEST_BLOCK, _LONGEST_BLOCK = 32, 1024


class _Reach(NamedTuple):
    """How many tokens before and after its own a query reads."""

    behind: int
    ahead: int


def attend(
    query: Tensor, key: Tensor, value: Tensor, real: Tensor | None,
    context: int | None, causal: bool,
) -> Tensor:  # fmt: skip
    """Each query reads the keys less than `context` away, or all. `real` may be None if T is S."""
    rows, tokens, keys = len(query), query.shape[1], key.shape[1]
    behind = min(context or keys, keys) - 1
    if behind == keys - 1 and (real is None or not causal):
        mask = None if real is None else real[:, None, None]
        return _kernel(query, key, value, mask, causal)
    if real is None:
        real = key.new_ones(rows, keys, dtype=torch.bool)
    reach = _Reach(behind, 0 if causal else behind)
    block = max(behind, _SHORTEST_BLOCK)
    if block <= _LONGEST_BLOCK and tokens > 2 * block:
        return _folded(query, key, value, real, reach, block)
    return _in_turn(query, key, value, real, reach)


def _folded(
    query: Tensor, key: Tensor, value: Tensor, real: Tensor, reach: _Reach, block: int
) -> Tensor:
    """One call, in which each block of queries is a row, beside the keys that it reaches."""
    rows, tokens = query.shape[:2]
    carried, spare = key.shape[1] - tokens, -tokens % block

    def blocks(x: Tensor, before: int, after: int, size: int) -> Tensor:
        if before or after:
            x = nn.functional.pad(x, (0, 0) * (x.ndim - 2) + (before, after))
        return x.unfold(1, size, block).movedim(-1, 2).flatten(0, 1)

    around = reach.behind - carried, spare + reach.ahead, reach.behind + block + reach.ahead
    key, value, real = (blocks(x, *around) for x in (key, value, real))
    attended = _masked(blocks(query, 0, spare, block), key, value, real, reach, reach.behind)
    return attended.unflatten(0, (rows, -1)).flatten(1, 2)[:, :tokens]


def _in_turn(query: Tensor, key: Tensor, value: Tensor, real: Tensor, reach: _Reach) -> Tensor:
    """A call for each long block of queries, since one mask for all of them could be too large."""
    outputs, start = [], key.shape[1] - query.shape[1]
    for block in query.split(_LONGEST_BLOCK, dim=1):
        stop = start + block.shape[1]
        first = max(0, start - reach.behind)
        keys, values, readable = (x[:, first : stop + reach.ahead] for x in (key, value, real))
        outputs.append(_masked(block, keys, values, readable, reach, start - first))
        start = stop
    return outputs[0] if len(outputs) == 1 else torch.cat(outputs, dim=1)


def _masked(
    query: Tensor, key: Tensor, value: Tensor, real: Tensor, reach: _Reach, start: int
) -> Tensor:
    """The first query's own key is the one at `start`."""
    keys_at = torch.arange(key.shape[1], device=key.device)
    distance = keys_at[start : start + query.shape[1], None] - keys_at
    near = (distance <= reach.behind) & (distance >= -reach.ahead)
    # Padding attends to itself, since a token that attends to nothing may give NaN.
    return _kernel(query, key, value, real[:, None, None] & near | (distance == 0), False)


def _kernel(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, causal: bool) -> Tensor:
    query, key, value = (x.transpose(1, 2) for x in (query, key, value))
    attended = nn.functional.scaled_dot_product_attention(query, key, value, mask, is_causal=causal)
    return attended.transpose(1, 2)
