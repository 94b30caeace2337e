"""Truncated backpropagation through time, in lanes that start a new sequence when one ends."""

from dataclasses import dataclass
from heapq import heapreplace

import numpy as np

from seqexp.batching.plan import Plan, windows_in
from seqexp.batching.windowed import Windowed


@dataclass(frozen=True, kw_only=True)
class Stateful(Windowed):
    """A lane takes its next sequence at the first window after its last one ends.

    Give `window`, and one of `batch_size`, `max_tokens` and `tokens_per_step`, as for `Windowed`.

    Attributes:
        join: Whether running text is joined and cut into one sequence for each lane.
    """

    join: bool = True

    def joined_lanes(self) -> int | None:
        if not self.join:
            return None
        if self.tokens_per_step:
            return max(1, round(self.tokens_per_step / self.window))
        return self.max_tokens // self.window if self.max_tokens else self.batch_size

    def _lay_out(self, lengths: np.ndarray, order: np.ndarray, lanes: int) -> Plan:
        # One integer, step * lanes + lane, orders the heap by step and then by lane.
        lanes = max(1, min(lanes, len(order)))
        free = list(range(lanes))
        stays = (windows_in(lengths[order], self.window) * lanes).tolist()
        slots = np.empty_like(order)
        slots[order] = np.fromiter((heapreplace(free, free[0] + s) for s in stays), np.int64)
        return Plan(lengths, slots % lanes, slots // lanes, self.window)
