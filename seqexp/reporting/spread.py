"""How far a cross-validation's pooled figures can be trusted: by the bootstrap, and over folds."""

from dataclasses import dataclass

import numpy as np

from seqexp.metrics.definitions import metric
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.intervals import Interval, percentiles, resampled


@dataclass(frozen=True)
class Spread:
    """The `pooled` figure with its bootstrap interval, and each fold's own. All are means over
    the seeds."""

    arm: Arm
    metric: str
    pooled: Interval
    folds: np.ndarray

    @property
    def defined(self) -> np.ndarray:
        """A fold without a positive item has no AUROC."""
        return self.folds[np.isfinite(self.folds)]

    @property
    def mean(self) -> float:
        return float(self.defined.mean()) if len(self.defined) else np.nan

    @property
    def deviation(self) -> float:
        return float(self.defined.std(ddof=1)) if len(self.defined) > 1 else np.nan


def spreads(comparison: Comparison) -> list[Spread]:
    """Of each arm and each baseline, if the comparison is cross-validated."""
    if not comparison.folds:
        return []
    arms = [*comparison.arms, *comparison.simple_baselines]
    shown = [(n, arm) for n in comparison.metrics for arm in arms if n in arm.jobs[0].metrics]
    needed = [
        (name, job)
        for name, arm in shown
        for job in arm.jobs
        if job.outputs.keys() >= {*metric(name).columns}
    ]
    each = resampled([(name, job.outputs) for name, job in needed], comparison.sample.groups)
    draws, found = dict(zip(needed, each, strict=True)), []
    for name, arm in shown:
        pooled = Interval(arm.score("test", name).mean)
        if all((name, job) in draws for job in arm.jobs):
            pooled = percentiles(pooled.mean, np.mean([draws[name, j] for j in arm.jobs], axis=0))
        folds = [[fold.score("test", name) for fold in job.folds] for job in arm.jobs]
        found.append(Spread(arm, name, pooled, np.mean(folds, axis=0)))
    return found
