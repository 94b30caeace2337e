"""What a plan costs, measured without laying out any of its steps."""

from dataclasses import dataclass

import numpy as np

from seqexp.batching.plan import Plan
from seqexp.utils.randomness import generator

_MOST_PAIRS = 500_000


@dataclass(frozen=True)
class PlanStatistics:
    """One epoch's figures.

    Attributes:
        largest: The rows and the padded length of the step with the most positions.
        shapes: How many such pairs occur. Compiled models and allocators like few.
        repeated_mates: As `repeated_mates` gives it.
    """

    steps: int
    tokens_per_step: float
    padding: float
    largest: tuple[int, int]
    shapes: int
    repeated_mates: float | None


def measure(plan: Plan, following: Plan) -> PlanStatistics:
    """The figures of `plan`. `following` is the next epoch's plan."""
    rows, widths = plan.shapes.T
    largest = np.argmax(rows * widths)
    return PlanStatistics(
        steps=len(plan),
        tokens_per_step=float(plan.tokens.mean()),
        padding=plan.padding,
        largest=(int(rows[largest]), int(widths[largest])),
        shapes=len(np.unique(rows * (widths.max() + 1) + widths)),
        repeated_mates=repeated_mates(plan, following),
    )


def repeated_mates(plan: Plan, following: Plan) -> float | None:
    """Of the pairs of sequences that share a step in `plan`, the share that do in `following`.

    It is exact up to 500,000 pairs, and sampled beyond. Without pairs that last, it is None.
    """
    if not np.array_equal(plan.lengths, following.lengths):  # Reshuffled text has other pieces.
        return None
    # In order of entry, a sequence's later mates are those that enter before it leaves.
    order = np.argsort(plan.entry)
    entered = np.cumsum(np.bincount(plan.entry, minlength=len(plan)))
    mates = entered[plan.exit[order] - 1] - np.arange(len(order)) - 1
    ends = np.cumsum(mates)
    total = int(mates.sum())
    if not total:
        return None
    if total <= _MOST_PAIRS:
        pairs = np.arange(total)
    else:
        pairs = np.sort(generator(0, 0, "mates").integers(total, size=_MOST_PAIRS))
    earlier = np.searchsorted(ends, pairs, side="right")
    one, other = order[earlier], order[earlier + ends[earlier] - pairs]
    entry, leave = following.entry, following.exit
    return float(np.mean((entry[one] < leave[other]) & (entry[other] < leave[one])))
