"""How each arm differs on the test set from its baseline arm, and from the simple baselines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqexp.errors import SeqexpError, some
from seqexp.metrics.definitions import metric
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.intervals import (
    FEWEST_SEEDS,
    Interval,
    between_seeds,
    limits,
    percentiles,
    resampled,
)
from seqexp.reporting.keys import assignments, format_values, loss_of, means


@dataclass(frozen=True)
class Difference:
    """The arm's mean less the baseline's, with an interval for each of two sources of chance."""

    arm: Arm
    baseline: Arm
    metric: str
    over_sequences: Interval
    over_seeds: Interval

    @property
    def each_seed(self) -> list[float]:
        """The paired differences, if both sides have the same seeds."""
        if [job.seed for job in self.arm.jobs] != [job.seed for job in self.baseline.jobs]:
            return []
        return np.subtract(*self._scores).tolist()

    @property
    def shown_over_seeds(self) -> Interval:
        """Without ends if the seeds are too few, or if the ends are no possible differences."""
        (own, base), interval = self._scores, self.over_seeds
        low, high = limits(self.metric, own + base)
        possible = max(-interval.low, interval.high) <= high - low
        enough = min(len(own), len(base)) >= FEWEST_SEEDS
        return interval if enough and possible else Interval(interval.mean)

    @property
    def _scores(self) -> tuple[list[float], list[float]]:
        return self.arm.scores("test", self.metric), self.baseline.scores("test", self.metric)

    @property
    def verdict(self) -> str:
        """Another test set or another seed could each undo a difference, so both must agree."""
        if self.over_sequences == Interval(0, 0, 0):
            return "same"
        signs = {i.sign for i in (self.over_sequences, self.over_seeds) if i.known}
        if signs not in ({1}, {-1}):
            return "unclear"
        word = "better" if (1 in signs) == metric(self.metric).higher_is_better else "worse"
        if not self.over_sequences.known:
            return f"{word} on this test set"
        return word if self.over_seeds.known else f"{word} on one seed"


def parse_baseline(text: str | None, comparisons: Sequence[Comparison]) -> dict[str, str]:
    """`key=value`, or several with commas between them, checked against the arms."""
    if text is None:
        return {}
    parts = [part.partition("=") for part in re.split(r"[,\s]+(?=[\w.]+=)", text.strip())]
    wanted = {key: value for key, _, value in parts}
    arms = [arm for comparison in comparisons for arm in comparison.arms]
    if arms and not (all(sign for _, sign, _ in parts) and _matching(arms, wanted)):
        known = dict.fromkeys(assignments(arm.settings, arm.keys) for arm in arms)
        raise SeqexpError(
            f"--baseline {text} names no finished arm. Give key=value, as in: {some(known, 8)}."
        )
    return wanted


def _matching(arms: Sequence[Arm], wanted: dict[str, str]) -> list[Arm]:
    return [
        arm
        for arm in arms
        if all(k in arm.settings and means(text, arm.settings[k]) for k, text in wanted.items())
    ]


def baselines(comparison: Comparison, wanted: dict[str, str]) -> dict[Arm, Arm]:
    """The baseline of each arm that is not one itself. By default it is the first arm.

    Where several arms fit `wanted`, it is the one that has most of the other keys in common.
    """
    fitting = _matching(comparison.arms, wanted) if wanted else comparison.arms[:1]
    if len(fitting) == len(comparison.arms):
        fitting = fitting[:1]
    keys = [key for key in comparison.keys if key not in comparison.selected]

    def nearest(arm: Arm) -> Arm:
        own = format_values(arm.settings, keys)
        return max(
            fitting, key=lambda b: sum(map(str.__eq__, own, format_values(b.settings, keys)))
        )

    return {arm: nearest(arm) for arm in comparison.arms if fitting and arm not in fitting}


def differences(comparison: Comparison, wanted: dict[str, str]) -> list[Difference]:
    pairs = baselines(comparison, wanted).items()
    return _measured(comparison, [(name, pair) for name in judged(comparison) for pair in pairs])


def from_simple_baselines(comparison: Comparison) -> list[Difference]:
    """Each arm against the simple baseline that is best at each metric."""
    compared = [
        (name, (arm, best))
        for name in judged(comparison)
        for arm in comparison.arms
        if (best := arm.best_baseline(name))
    ]
    return _measured(comparison, compared)


def judged(comparison: Comparison) -> list[str]:
    """The metrics by which one model can be called better than another."""
    names = [n for n in comparison.metrics if not metric(n).of_the_data]
    return [name for name in names if name == comparison.monitor or not metric(name).part_of]


def _measured(
    comparison: Comparison, asked: Sequence[tuple[str, tuple[Arm, Arm]]]
) -> list[Difference]:
    compared = [(name, pair) for name, pair in asked if _comparable(name, *pair)]
    needed = dict.fromkeys((n, job) for n, pair in compared for arm in pair for job in arm.jobs)
    each = resampled([(name, job.outputs) for name, job in needed], comparison.sample.groups)
    draws, found = dict(zip(needed, each, strict=True)), []
    for name, pair in compared:
        seeds = between_seeds(*({j.seed: j.score("test", name) for j in a.jobs} for a in pair))
        own, base = (np.mean([draws[name, job] for job in arm.jobs], axis=0) for arm in pair)
        # A matrix product may round equal columns differently.
        gaps = np.where(np.isclose(own, base, rtol=1e-12, atol=0), 0, own - base)
        found.append(Difference(*pair, name, percentiles(seeds.mean, gaps), seeds))
    return found


def _comparable(name: str, arm: Arm, baseline: Arm) -> bool:
    columns, jobs = set(metric(name).columns), [*arm.jobs, *baseline.jobs]
    if metric(name).in_loss and len(set(map(loss_of, jobs))) > 1:
        return False
    return all(name in job.metrics and columns <= job.outputs.keys() for job in jobs)
