"""95% intervals: over seeds by Student's t, and over test sequences or groups by the bootstrap."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from seqexp.metrics.definitions import Table, metric
from seqexp.utils.randomness import generator

RESAMPLES = 2000
FEWEST_ROWS = 10
"""The bootstrap of fewer is much too narrow, and that of one has no width at all."""
FEWEST_SEEDS = 3
"""For a table to show an interval. That of two seeds is 12.7 times as wide as the gap between them,
and says no more than they do."""
_BLOCK = 1 << 22
"""The most counts of rows to hold at once."""


@dataclass(frozen=True)
class Interval:
    """The ends are NaN where they cannot be known, as with a single seed."""

    mean: float
    low: float = np.nan
    high: float = np.nan

    @property
    def known(self) -> bool:
        return bool(np.isfinite([self.low, self.high]).all())

    @property
    def sign(self) -> int:
        """1 or -1 if the whole interval is on that side of zero, and otherwise 0."""
        return int(self.low > 0) - int(self.high < 0)


@dataclass(frozen=True)
class Sample:
    """What the bootstrap draws: whole groups where there are enough of them, or else sequences.

    Attributes:
        unit: Such as "speaker".
        groups: Each sequence's number among the `count` units, unless those are the sequences.
        too_few: Such as "3 speaker(s)", where the groups are known but cannot be drawn.
    """

    unit: str
    count: int
    groups: np.ndarray | None = None
    too_few: str = ""

    @classmethod
    def of(cls, groups: Sequence[str], unit: str) -> "Sample":
        """The sample for each sequence's group. A sequence with "" is a group by itself."""
        numbers: dict[str | int, int] = {}
        ids = [numbers.setdefault(name or row, len(numbers)) for row, name in enumerate(groups)]
        if len(numbers) == len(groups):
            return cls("sequence", len(groups))
        if len(numbers) < FEWEST_ROWS:
            return cls("sequence", len(groups), too_few=f"{len(numbers)} {unit}(s)")
        return cls(unit, len(numbers), np.array(ids))


def over_seeds(values: Sequence[float]) -> Interval:
    if len(values) < 2:
        return Interval(float(values[0]))
    return _student(np.mean(values), np.var(values, ddof=1) / len(values), len(values) - 1)


def limits(name: str, values: Sequence[float]) -> tuple[float, float]:
    """The range of a metric that took these values.

    Some metrics can pass their usual ends, as the loss of a density does 0 and a word error rate
    does 100%. So an end counts only if no value lies beyond it.
    """
    low = 1 if name == "perplexity" else 0
    capped = (metric(name).rate or metric(name).higher_is_better) and max(values) <= 1
    return low if min(values) >= low else -np.inf, 1 if capped else np.inf


def is_informative(name: str, values: Sequence[float]) -> bool:
    """Whether the seeds' interval is worth showing.

    If it leaves the metric's range, the seeds are too few or too skewed for Student's t.
    """
    interval = over_seeds(values)
    low, high = limits(name, values)
    return len(values) >= FEWEST_SEEDS and low <= interval.low and interval.high <= high


def between_seeds(arm: Mapping[int, float], baseline: Mapping[int, float]) -> Interval:
    """The difference of two means, given each seed's value.

    Runs with one seed start from the same weights, so they are paired where both sides have the
    same seeds. Otherwise this is Welch's interval.
    """
    if arm.keys() == baseline.keys():
        return over_seeds([arm[seed] - baseline[seed] for seed in arm])
    sides = [np.array(list(side.values())) for side in (arm, baseline)]
    difference = sides[0].mean() - sides[1].mean()
    counts = np.array([len(arm), len(baseline)])
    if counts.min() < 2:
        return Interval(float(difference))
    parts = np.array([side.var(ddof=1) for side in sides]) / counts
    freedom = parts.sum() ** 2 / (parts**2 / (counts - 1)).sum() if parts.any() else 1
    return _student(difference, parts.sum(), freedom)


def _student(mean: float | np.floating, variance: float | np.floating, freedom: float) -> Interval:
    half = stdtrit(freedom, 0.975) * np.sqrt(variance)
    return Interval(float(mean), float(mean - half), float(mean + half))


def resampled(
    wanted: Sequence[tuple[str, Table]], groups: np.ndarray | None = None
) -> list[np.ndarray]:
    """(RESAMPLES,) for each metric and table, with the same draws of rows for all.

    A metric needs only sums, so one product with the rows' counts serves them all. Given
    each row's group, whole groups are drawn.
    """
    if not wanted:
        return []
    terms = [metric(name).terms(table) for name, table in wanted]
    stacked = np.array([t if groups is None else np.bincount(groups, t) for o in terms for t in o])
    rows = stacked.shape[1]
    random = generator(0, 0, "bootstrap")
    sums = np.full((len(stacked), RESAMPLES), np.nan)
    if rows >= FEWEST_ROWS:
        for block in np.array_split(sums, min(RESAMPLES, 1 + rows * RESAMPLES // _BLOCK), axis=1):
            drawn = (random.integers(rows, size=rows) for _ in range(block.shape[1]))
            block[:] = stacked @ np.array([np.bincount(d, minlength=rows) for d in drawn], float).T
    parts = np.split(sums, np.cumsum([len(each) for each in terms])[:-1])
    return [metric(name).of_sums(part) for (name, _), part in zip(wanted, parts, strict=True)]


def percentiles(mean: float, draws: np.ndarray) -> Interval:
    """The 95% interval of the draws in which the metric is defined, if most of them are."""
    defined = draws[np.isfinite(draws)]
    if not np.isfinite(mean) or len(defined) < len(draws) / 2:
        return Interval(mean)
    low, high = np.quantile(defined, [0.025, 0.975])
    return Interval(mean, float(low), float(high))
