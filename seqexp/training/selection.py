"""Whether a validation is worse than the best one by more than its own sampling error."""

import math
from collections.abc import Sequence

import numpy as np

from seqexp.metrics.definitions import Table, metric

_ENOUGH_SEQUENCES = 100
_ENOUGH_TARGETS = 10_000


def jackknife(name: str, outputs: Table) -> list[float]:
    """The metric without each sequence in turn, or nothing if the split is large enough to trust.

    A split of one sequence is as large as its number of targets.
    """
    targets = np.asarray(outputs["targets"])
    count = np.count_nonzero(targets)
    size = count if count > 1 else targets.sum()
    if size >= _ENOUGH_SEQUENCES or targets.sum() >= _ENOUGH_TARGETS:
        return []
    terms = metric(name).terms(outputs)
    return metric(name).of_sums(term.sum() - term[targets > 0] for term in terms).tolist()


def within_error(gap: float, ours: Sequence[float], theirs: Sequence[float], level: float) -> bool:
    """Whether a one-sided paired t-test cannot tell a gap between two metrics from chance.

    Args:
        ours: The `jackknife` of one of them, and `theirs` that of the other.
        level: The test's significance level.
    """
    from scipy.special import stdtrit

    if not ours or len(ours) != len(theirs):
        return False
    freedom = len(ours) - 1
    error = math.sqrt(freedom * np.var(np.subtract(ours, theirs)))
    # An error that is undefined, as that of one sequence is, shows nothing.
    return not gap > error * stdtrit(freedom, 1 - level)
