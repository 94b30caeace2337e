"""Whole sequences in random order, laid end to end."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.padded import Padded
from seqexp.batching.plan import Plan, Rows
from seqexp.batching.strategy import Strategy


@dataclass(frozen=True, kw_only=True)
class Packed(Strategy):
    """The steps of `Padded` without their padding. `max_tokens` counts real tokens."""

    packed = True

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        if self.max_tokens:
            order = random.permutation(len(lengths))
            sizes = _fill(np.maximum(lengths[order], 1), self.max_tokens)
            plan = Plan.of_batches(lengths, order, sizes, np.arange(len(sizes)))
        else:
            padded = Padded(batch_size=self.batch_size, tokens_per_step=self.tokens_per_step)
            plan = padded._plan(lengths, random)
        plan.packed = True
        return plan


def _fill(lengths: np.ndarray, budget: int) -> np.ndarray:
    """Batch sizes that take sequences in order for as long as their tokens fit."""
    before, bounds = np.append(0, np.cumsum(lengths)), [0]
    while (first := bounds[-1]) < len(lengths):
        stop = int(before.searchsorted(before[first] + budget, side="right")) - 1
        bounds.append(max(stop, first + 1))
    return np.diff(bounds)


def group_by_length(rows: Rows, padding: float, free: int) -> list[Rows]:
    """Groups of similar length, in which memory follows the tokens although they are padded.

    A group is padded by at most `padding` times its tokens, and by `free` positions besides.
    """
    if len(rows) * rows.lengths.max() <= (1 + padding) * rows.lengths.sum() + free:
        return [rows]
    rows = rows[np.argsort(-rows.lengths, kind="stable")]
    groups = []
    while len(rows):
        positions = rows.lengths[0] * np.arange(1, len(rows) + 1)
        count = int((positions <= (1 + padding) * rows.lengths.cumsum() + free).sum())
        groups.append(rows[:count])
        rows = rows[count:]
    return groups
