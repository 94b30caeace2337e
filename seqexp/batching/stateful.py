"""Truncated backpropagation through time, in lanes that start a new sequence when one ends."""

from dataclasses import dataclass
from heapq import heapreplace

import numpy as np

from seqexp.batching.plan import Plan, windows_in
from seqexp.batching.windowed import Windowed
from seqexp.errors import SeqexpError

_PIECES_A_LANE = 4
"""Few enough that training still meets contexts as long as a validation split's lanes."""


@dataclass(frozen=True, kw_only=True)
class Stateful(Windowed):
    """A lane takes its next sequence at the first window after its last one ends.

    Give `window`, and one of `batch_size`, `max_tokens` and `tokens_per_step`, as for `Windowed`.

    Attributes:
        join: Whether running text is joined and cut into one sequence for each lane.
        reshuffle: Whether each epoch cuts joined text at new places, and deals the pieces anew.
    """

    join: bool = True
    reshuffle: bool = True

    def joined_lanes(self) -> int | None:
        if not self.join:
            return None
        if self.tokens_per_step:
            return max(1, round(self.tokens_per_step / self.window))
        return self.max_tokens // self.window if self.max_tokens else self.batch_size

    def _for_training(self, plan: Plan, random: np.random.Generator, joined: bool) -> Plan:
        if joined and self.order != "random":
            raise SeqexpError(
                f"batching.order={self.order} sorts by length, and joined text has lanes of one "
                "length. Set batching.join=false, or batching.order=random."
            )
        if joined and self.reshuffle:
            plan = _reshuffled(plan, random)
        return super()._for_training(plan, random, joined)

    def _lay_out(self, lengths: np.ndarray, order: np.ndarray, lanes: int) -> Plan:
        # One integer, step * lanes + lane, orders the heap by step and then by lane.
        lanes = max(1, min(lanes, len(order)))
        free = list(range(lanes))
        stays = (windows_in(lengths[order], self.window) * lanes).tolist()
        slots = np.empty_like(order)
        slots[order] = np.fromiter((heapreplace(free, free[0] + s) for s in stays), np.int64)
        return Plan(lengths, slots % lanes, slots // lanes, self.window)


def _reshuffled(plan: Plan, random: np.random.Generator) -> Plan:
    """The same steps, with each lane's stay cut between windows at random.

    The pieces take consecutive stretches of the text in a random order, so none needs padding.
    """
    cuts = random.integers(plan.exit - plan.entry, size=(_PIECES_A_LANE, len(plan.lengths)))
    cuts[0] = 0
    cuts.sort(axis=0)
    lengths = np.diff(np.vstack([cuts * plan.window, plan.lengths]), axis=0).ravel()
    lane, entry = np.tile(plan.lane, _PIECES_A_LANE), (plan.entry + cuts).ravel()
    pieces = random.permutation(np.flatnonzero(lengths))
    return Plan(lengths[pieces], lane[pieces], entry[pieces], plan.window)
