"""Whole sequences in random order, laid end to end."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.padded import Padded
from seqexp.batching.plan import Plan, Rows
from seqexp.batching.strategy import Strategy

# A group may be padded by this share of its tokens, and by this many positions besides, which
# cost less than a further call would.
_PADDING, _FREE_POSITIONS = 0.5, 256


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


def by_length(rows: Rows) -> list[Rows]:
    """Groups of similar length, for a model that must be padded. Memory still follows tokens."""
    rows = rows[np.argsort(-rows.lengths, kind="stable")]
    groups = []
    while len(rows):
        positions = rows.lengths[0] * np.arange(1, len(rows) + 1)
        count = int((positions <= (1 + _PADDING) * rows.lengths.cumsum() + _FREE_POSITIONS).sum())
        groups.append(rows[:count])
        rows = rows[count:]
    return groups
