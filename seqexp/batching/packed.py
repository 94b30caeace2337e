"""Whole sequences in random order, laid end to end."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.cutting import best_fit
from seqexp.batching.plan import Plan, Rows
from seqexp.batching.strategy import Strategy
from seqexp.errors import SeqexpError


@dataclass(frozen=True, kw_only=True)
class Packed(Strategy):
    """The steps of `Padded`, with each one's sequences end to end and no padding.

    Give one of `batch_size`, `max_tokens` and `tokens_per_step`. All tokens that count are real.

    Attributes:
        best_fit: Put each sequence in the fullest step with room, and pad steps to `max_tokens`.
    """

    best_fit: bool = False

    packed = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.best_fit and (not self.max_tokens or self.cost != "linear" or self.start_size):
            raise SeqexpError(
                "best_fit=true fills steps of one size. Give that as max_tokens, with cost=linear "
                "and start_size=null, or set best_fit=false."
            )

    def _plan(self, lengths: np.ndarray, random: np.random.Generator) -> Plan:
        if self.best_fit and self.max_tokens:
            order = self._ordered(lengths, random.permutation(len(lengths)))
            batch = best_fit(lengths[order].clip(1), self.max_tokens)
            order, sizes = order[np.argsort(batch, kind="stable")], np.bincount(batch)
            plan = Plan.of_batches(lengths, order, sizes, self._turns(len(sizes), random))
            plan.packed_size = self.max_tokens
        else:
            plan = super()._plan(lengths, random)
        plan.packed = True
        return plan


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
