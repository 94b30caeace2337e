"""How each arm differs on the test set from its baseline arm, and from the simple baselines."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from seqexp.errors import SeqexpError, some
from seqexp.metrics.definitions import badness, metric
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.intervals import FEWEST_SEEDS, Interval, between_seeds, limits, percentiles
from seqexp.reporting.keys import assignments, format_values, grouped, loss_of, means

Leaders = dict[str, list[Arm]]


@dataclass(frozen=True)
class Difference:
    """The arm's mean less the baseline's, with an interval for each of two sources of chance.

    If its metric `restates` an earlier one, as the loss does the perplexity, it takes that verdict.
    """

    arm: Arm
    baseline: Arm
    metric: str
    over_sequences: Interval
    over_seeds: Interval
    restates: "Difference | None" = None

    @property
    def each_seed(self) -> list[float]:
        """The paired differences, if both sides have the same seeds."""
        ours, theirs = _by_seed(self.arm, self.metric), _by_seed(self.baseline, self.metric)
        return [ours[seed] - theirs[seed] for seed in ours] if ours.keys() == theirs.keys() else []

    @property
    def shown_over_seeds(self) -> Interval:
        """`over_seeds`, without its ends if the seeds are too few or the ends are impossible."""
        ours, theirs = (arm.scores("test", self.metric) for arm in (self.arm, self.baseline))
        low, high = limits(self.metric, ours + theirs)
        possible = max(-self.over_seeds.low, self.over_seeds.high) <= high - low
        enough = min(len(ours), len(theirs)) >= FEWEST_SEEDS
        return self.over_seeds if enough and possible else Interval(self.over_seeds.mean)

    @property
    def verdict(self) -> str:
        """Better or worse only if both intervals agree, since either chance could undo it."""
        if self.restates:
            return self.restates.verdict
        if self.over_sequences == Interval(0, 0, 0):
            return "same"
        signs = {i.sign for i in (self.over_sequences, self.over_seeds) if i.known}
        if signs not in ({1}, {-1}):
            return "unclear"
        direction = metric(self.metric).higher_is_better
        if direction is None:
            word = "higher" if 1 in signs else "lower"
        else:
            word = "better" if (1 in signs) == direction else "worse"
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

    def in_common(arm: Arm, other: Arm) -> int:
        pairs = zip(*(format_values(each.settings, keys) for each in (arm, other)), strict=True)
        return sum(ours == theirs for ours, theirs in pairs)

    others = [arm for arm in comparison.arms if fitting and arm not in fitting]
    return {arm: max(fitting, key=partial(in_common, arm)) for arm in others}


def differences(comparison: Comparison, wanted: dict[str, str]) -> list[Difference]:
    """Each arm against its baseline arm, in each metric."""
    pairs = baselines(comparison, wanted).items()
    return _measured(comparison, [(name, *pair) for name in judged(comparison) for pair in pairs])


def from_simple_baselines(comparison: Comparison) -> list[Difference]:
    """Each arm against the simple baseline that is best at each metric."""
    asked = []
    for name, arm in product(judged(comparison), comparison.arms):
        best = arm.best_baseline(name)
        if best is not None:
            asked.append((name, arm, best))
    return _measured(comparison, asked)


def leaders(comparison: Comparison, arms: Sequence[Arm]) -> Leaders:
    """For each metric, the arms from the best to the last that is not shown to be worse.

    So a noisy arm never leads in place of a steady one with a better mean. A metric has no leaders
    unless all its arms were tested alike, and each has both intervals.
    """
    if len({(arm.jobs[0].joined, arm.jobs[0].reset_every) for arm in comparison.arms}) > 1:
        return {}
    ranked = {}
    for name in judged(comparison):
        scores = {arm: badness(name, arm.score("test", name).mean) for arm in arms}
        ranked[name] = sorted((a for a in arms if np.isfinite(scores[a])), key=scores.__getitem__)
    asked = [(name, arm, order[0]) for name, order in ranked.items() for arm in order[1:]]
    found = {}
    for gaps in grouped(_measured(comparison, asked), lambda gap: gap.metric):
        name, order = gaps[0].metric, ranked[gaps[0].metric]
        if sum(gap.over_seeds.known and gap.over_sequences.known for gap in gaps) == len(order) - 1:
            last = max((i for i, gap in enumerate(gaps, 1) if gap.verdict != "worse"), default=0)
            found[name] = order[: last + 1]
    return found


def judged(comparison: Comparison) -> list[str]:
    """The metrics by which one model can be called better than another, the main ones first."""
    others = [n for n in comparison.metrics if not (metric(n).of_the_data or metric(n).part_of)]
    return list(dict.fromkeys([*comparison.main_metrics, *others]))


def _measured(comparison: Comparison, asked: Sequence[tuple[str, Arm, Arm]]) -> list[Difference]:
    """The difference for each metric, arm and baseline that can be compared."""
    compared = [each for each in asked if _comparable(*each)]
    draws = comparison.bootstrap([(name, arm) for name, *pair in compared for arm in pair])
    pairs = {n: {(a, b) for name, a, b in compared if name == n} for n, *_ in compared}
    original = {n: next((e for e in pairs if _restates(n, e, pairs)), n) for n in pairs}
    found: dict[tuple[str, Arm, Arm], Difference] = {}
    for name, arm, baseline in compared:
        seeds = between_seeds(_by_seed(arm, name), _by_seed(baseline, name))
        ours, theirs = draws[name, arm], draws[name, baseline]
        # A matrix product may round equal columns differently.
        gaps = np.where(np.isclose(ours, theirs, rtol=1e-12, atol=0), 0, ours - theirs)
        intervals = percentiles(seeds.mean, gaps), seeds
        same = found.get((original[name], arm, baseline))
        found[name, arm, baseline] = Difference(arm, baseline, name, *intervals, same)
    return list(found.values())


def _restates(name: str, other: str, pairs: dict[str, set[tuple[Arm, Arm]]]) -> bool:
    """Whether all that the runs change in the two metrics is one sum, up to a factor.

    It must hold for all the `pairs` that are compared, and the sum must harm both or help both. The
    outputs decide, since it depends on the settings: a loss may or may not be a squared error.
    """
    if not pairs[name] <= pairs[other]:
        return False
    runs = {run for pair in pairs[name] for arm in pair for run in arm.jobs}
    harms = []
    for each in (name, other):
        terms = np.array([metric(each).terms(run.outputs) for run in runs])
        (first, *rest), size = terms.sum(axis=(0, 2)), np.abs(terms[:, 0]).mean()
        of_sums = metric(each).of_sums
        low, high = (badness(each, float(of_sums([x, *rest]))) for x in (first, first + size))
        if low == high or (terms[:, 1:] != terms[0, 1:]).any():
            return False
        harms.append(np.sign(high - low) * terms[:, 0] / size)
    return np.allclose(harms[0], harms[1], rtol=1e-4, atol=1e-4)


def _by_seed(arm: Arm, name: str) -> dict[int, float]:
    return {job.seed: job.score("test", name) for job in arm.jobs}


def _comparable(name: str, arm: Arm, baseline: Arm) -> bool:
    if metric(name).in_loss and len({loss_of(job) for job in (*arm.jobs, *baseline.jobs)}) > 1:
        return False
    return arm.can_resample(name) and baseline.can_resample(name)
