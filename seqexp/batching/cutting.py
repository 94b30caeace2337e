"""Putting sequences in order, and cutting that line into batches of so many sequences each."""

from bisect import bisect_left, insort
from collections import defaultdict
from typing import Literal

import numpy as np

from seqexp.utils.randomness import generator

Order = Literal["random", "ascending", "descending", "sortagrad", "alternating", "fixed"]
Cost = Literal["linear", "quadratic"]


def arranged(lengths: np.ndarray, shuffled: np.ndarray, order: Order, bins: int) -> np.ndarray:
    """The indices of `lengths` in a first epoch's order. `shuffled` breaks ties and fills bins."""
    if order == "random":
        return shuffled
    if order == "fixed":
        # Ties in the corpus's order would give a file that is sorted by label batches of one label.
        shuffled = generator(0, 0, "ties").permutation(len(lengths))
    keys = -lengths[shuffled] if order in ("descending", "fixed") else lengths[shuffled]
    sizes = even_batches(len(keys), max(2, bins) if order == "alternating" else 1)
    number = np.repeat(np.arange(len(sizes)), sizes)
    return shuffled[np.lexsort([np.where(number % 2, -keys, keys), number])]


def full_batches(count: int, rows: int) -> np.ndarray:
    """`rows` sequences each, then the rest."""
    return np.diff(np.append(np.arange(0, count, rows), count))


def even_batches(count: int, steps: int) -> np.ndarray:
    """Sizes that differ by one at most, as near `steps` of them as can be."""
    steps = max(1, min(steps, count))
    sizes = np.diff(np.arange(steps + 1) * count // steps)
    return sizes[sizes > 0]


def equal_cost_batches(costs: np.ndarray, steps: int) -> np.ndarray:
    """About `steps` batches of equal total cost. A sequence goes where its middle falls."""
    middles = np.cumsum(costs) - costs / 2
    sizes = np.bincount((middles * steps / max(1, costs.sum())).astype(np.int64))
    return sizes[sizes > 0]


def fill_padded(costs: np.ndarray, budget: int) -> np.ndarray:
    """Take sequences for as long as their number times the greatest cost fits the budget."""
    sizes = []
    rows = width = 0
    for cost in costs.tolist():
        if cost > width:
            width = cost
        if rows and (rows + 1) * width > budget:
            sizes.append(rows)
            rows, width = 0, cost
        rows += 1
    return np.array([*sizes, rows] if rows else [], dtype=np.int64)


def fill_packed(costs: np.ndarray, budget: int) -> np.ndarray:
    """Take sequences for as long as the sum of their costs fits the budget."""
    before = np.append(0, np.cumsum(costs))
    bounds = [0]
    while bounds[-1] < len(costs):
        stop = int(before.searchsorted(before[bounds[-1]] + budget, side="right")) - 1
        bounds.append(max(stop, bounds[-1] + 1))
    return np.diff(bounds)


def best_fit(lengths: np.ndarray, budget: int) -> np.ndarray:
    """The number of each sequence's batch: the fullest that has room for it, or a new one."""
    rooms: list[int] = []
    batches_with: dict[int, list[int]] = defaultdict(list)
    chosen, opened = [], 0
    for length in lengths.tolist():
        index = bisect_left(rooms, length)
        if index == len(rooms):
            room, batch, opened = budget, opened, opened + 1
        else:
            room = rooms[index]
            batch = batches_with[room].pop()
            if not batches_with[room]:
                del rooms[index]
        if not batches_with[room - length]:
            insort(rooms, room - length)
        batches_with[room - length].append(batch)
        chosen.append(batch)
    return np.array(chosen, dtype=np.int64)
