"""Epochs in which each of several sources has a given share of the tokens."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from seqexp.batching.plan import Plan, Rows
from seqexp.utils.randomness import generator


def draw(
    lengths: np.ndarray, sources: np.ndarray, shares: Sequence[float], seed: int, epoch: int
) -> np.ndarray:
    """The sequences of an epoch that has as many tokens as all have together, with any repeats.

    A source is an endless stream of passes through its sequences, each in a new order. An epoch
    takes the sequences that begin in its stretch of that stream.

    Args:
        lengths: (S,) each sequence's tokens.
        sources: (S,) the index of its source among the `shares`.
    """

    def stretches() -> Iterator[np.ndarray]:
        for source, share in enumerate(shares):
            members = np.flatnonzero(sources == source)
            size = int(lengths[members].sum())
            start, stop = (round(share * int(lengths.sum()) * e) for e in (epoch, epoch + 1))
            for turn in range(start // size, -(-stop // size)):
                order = generator(seed, turn, f"source {source}").permutation(members)
                begins = turn * size + lengths[order].cumsum() - lengths[order]
                yield order[(start <= begins) & (begins < stop)]

    return np.concatenate(list(stretches()))


class DrawnPlan(Plan):
    """A plan that was made for the `drawn` sequences, in terms of a corpus with these `lengths`."""

    def __init__(self, plan: Plan, drawn: np.ndarray, lengths: np.ndarray) -> None:
        vars(self).update(vars(plan))
        self.rows, self.tokens, self.widths = plan.rows, plan.tokens, plan.widths
        self.lengths = lengths
        self._plan, self._drawn = plan, drawn

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, step: int) -> Rows:
        rows = self._plan[step]
        return replace(rows, sequence=self._drawn[rows.sequence])
