"""Whole sequences in random order, laid end to end."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.padded import Padded
from seqexp.batching.plan import Plan, Rows
from seqexp.batching.strategy import Strategy
from seqexp.data.corpus import offsets_of


@dataclass(frozen=True, kw_only=True)
class Packed(Strategy):
    """The steps of `Padded`, with each one's sequences end to end and no padding.

    Give one of `batch_size`, `max_tokens` and `tokens_per_step`. All tokens that count are real.
    """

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
    offsets = offsets_of(lengths)
    bounds = [0]
    while bounds[-1] < len(lengths):
        stop = int(offsets.searchsorted(offsets[bounds[-1]] + budget, side="right")) - 1
        bounds.append(max(stop, bounds[-1] + 1))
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
