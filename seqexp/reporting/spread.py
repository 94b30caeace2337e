"""How far a cross-validation's pooled figures can be trusted: by the bootstrap, and over folds."""

from dataclasses import dataclass
from statistics import fmean, stdev

import numpy as np

from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.intervals import Interval, percentiles


@dataclass(frozen=True)
class Spread:
    """A `pooled` figure with its bootstrap interval, and each fold's. All are means over seeds."""

    arm: Arm
    metric: str
    pooled: Interval
    folds: np.ndarray
    mean: float
    deviation: float
    range: tuple[float, float]


def spreads(comparison: Comparison) -> list[Spread]:
    """A spread for each metric of each arm and baseline, if the comparison is cross-validated."""
    if not comparison.folds:
        return []
    arms = [*comparison.arms, *comparison.simple_baselines]
    shown = [(n, arm) for n in comparison.metrics for arm in arms if n in arm.jobs[0].metrics]
    draws = comparison.bootstrap([(name, arm) for name, arm in shown if arm.can_resample(name)])
    found = []
    for name, arm in shown:
        mean = arm.score("test", name).mean
        pooled = percentiles(mean, draws[name, arm]) if (name, arm) in draws else Interval(mean)
        folds = [[fold.score("test", name) for fold in job.folds] for job in arm.jobs]
        each = np.mean(folds, axis=0)
        # A fold without a positive item has no AUROC.
        known = each[np.isfinite(each)].tolist() or [np.nan]
        deviation = stdev(known) if len(known) > 1 else np.nan
        ends = min(known), max(known)
        found.append(Spread(arm, name, pooled, each, fmean(known), deviation, ends))
    return found
