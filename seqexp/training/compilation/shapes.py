"""The few shapes to which compiled steps are padded.

They follow from the config alone, so a resumed run rounds as the uninterrupted one does.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from seqexp.batching.plan import Plan

_MOST_GRAPHS = 8
_SAMPLED_STEPS = 200
_WORTH_A_GRAPH = 0.1
"""Fewer shapes are preferred, as long as they cost at most this share more positions."""

T = TypeVar("T", "Shape", int)
_Cover = tuple[int, list[tuple[int, int]]]
"""The positions of all the steps, and the shapes that hold them."""


class Shape(NamedTuple):
    rows: int
    width: int


def choose_shapes(plans: Sequence[Plan], parts: int = 1) -> list[Shape]:
    """A few shapes that hold every step of the plans, cut into `parts`, in few positions."""
    rows = -(-np.concatenate([plan.rows for plan in plans]) // parts)
    widths = np.concatenate([plan.widths for plan in plans])
    # Under windows a shape has two graphs: one that starts afresh, and one that takes a state.
    most = _MOST_GRAPHS // 2 if plans[0].windowed else _MOST_GRAPHS
    covers = [
        (cost, [Shape(*pair) for pair in pairs]) for cost, pairs in _covers(rows, widths, most)
    ]
    covers += [
        (cost, [Shape(r, w) for w, r in pairs]) for cost, pairs in _covers(widths, rows, most)
    ]
    return _fewest(covers)


def choose_sizes(plans: Sequence[Plan], processes: int = 1, parts: int = 1) -> list[int]:
    """A few numbers of tokens, to which the real tokens in a part of a step can be filled up."""
    tokens = np.concatenate([plan.tokens for plan in plans])
    if processes * parts > 1:
        steps = [p[i] for p in plans for i in range(0, len(p), 1 + len(p) // _SAMPLED_STEPS)]
        shares = [rows.share(rank, processes) for rows in steps for rank in range(processes)]
        tokens = np.array([part.lengths.sum() for rows in shares for part in rows.split(parts)])
    covers = _covers(tokens, np.ones_like(tokens), _MOST_GRAPHS // 2)
    return _fewest([(cost, [size for size, _ in pairs]) for cost, pairs in covers])


def _fewest(covers: Sequence[tuple[int, list[T]]]) -> list[T]:
    limit = (1 + _WORTH_A_GRAPH) * min(covers)[0]
    return min((len(shapes), cost, shapes) for cost, shapes in covers if cost <= limit)[2]


def _covers(sizes: np.ndarray, others: np.ndarray, most: int) -> list[_Cover]:
    """The cheapest cover of the steps with one shape, with two, and so on.

    A shape serves the steps in one range of `sizes`, and has the largest of their `others`.
    """
    # Multiples of 8 suit a GPU. Coarser steps among large sizes keep the search short.
    step = np.maximum(8, 2 ** np.log2(np.maximum(1, sizes / 16)).astype(np.int64))
    sizes, kind = np.unique(np.minimum(-(-sizes // step) * step, sizes.max()), return_inverse=True)
    before = np.append(0, np.bincount(kind).cumsum())
    largest = np.zeros_like(sizes)
    np.maximum.at(largest, kind, others)

    def extended(cover: _Cover, first: int, stop: int) -> _Cover:
        size, other = int(sizes[stop - 1]), int(largest[first:stop].max())
        cost, shapes = cover
        steps = int(before[stop] - before[first])
        return cost + steps * size * other, [*shapes, (size, other)]

    # best[k][n] covers the n smallest sizes with k + 1 shapes at most.
    stops = range(1, len(sizes) + 1)
    best = [{n: extended((0, []), 0, n) for n in stops}]
    while len(best) < most:
        fewer = best[-1]
        best.append(
            {n: min([fewer[n], *(extended(fewer[i], i, n) for i in range(1, n))]) for n in stops}
        )
    return [each[len(sizes)] for each in best]
