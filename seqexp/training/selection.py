"""Whether one validation is worse than another by more than their sampling error."""

import numpy as np

from seqexp.metrics.definitions import Table, badness, metric

_ENOUGH_SEQUENCES, _ENOUGH_TARGETS = 100, 10_000


def jackknife(name: str, outputs: Table) -> list[float]:
    """The metric's badness without each sequence in turn, or nothing if the split is large."""
    targets = np.asarray(outputs["targets"])
    count = np.count_nonzero(targets)
    size = count if count > 1 else targets.sum()
    if size >= _ENOUGH_SEQUENCES or targets.sum() >= _ENOUGH_TARGETS:
        return []
    values = metric(name).of_sums(t.sum() - t[targets > 0] for t in metric(name).terms(outputs))
    return [badness(name, value) for value in values.tolist()]


def is_worse(ours: list[float], theirs: list[float], level: float) -> bool:
    """A one-sided paired t-test on two jackknives. Where they are undefined, it shows nothing."""
    from scipy.special import stdtrit

    freedom = len(ours) - 1
    with np.errstate(invalid="ignore"):
        gaps = np.subtract(ours, theirs)
        return bool(gaps.mean() > np.sqrt(freedom * gaps.var()) * stdtrit(freedom, 1 - level))
