"""A comparison's tables, as text for people to read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np

from seqexp.metrics import decimals, metric, show
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference
from seqexp.reporting.intervals import RESAMPLES, Interval
from seqexp.reporting.keys import assignments, varied_keys
from seqexp.reporting.loading import Job
from seqexp.reporting.spread import Spread

_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "padding": ("padding", "{:.1%}".format),
    "steps": ("steps", "{:,.0f}".format),
    "tokens_per_step": ("tokens/step", "{:,.0f}".format),
    "tokens_per_second": ("tokens/s", "{:,.0f}".format),
    "peak_memory_bytes": ("memory", lambda size: f"{size / 1e6:,.0f} MB"),
    "train_seconds": ("time", "{:,.1f} s".format),
    "seconds_to_goal": ("time to {goal}", "{:,.1f} s".format),
}


@dataclass(frozen=True)
class Table:
    """The first `names` columns hold text, and the rest figures. `arms` has each row's arm."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1
    arms: Sequence[Arm | None] = field(default_factory=list)


def overview(comparison: Comparison) -> Table:
    arms, monitor = comparison.arms, comparison.monitor
    costs = {name: [comparison.cost(arm, name).mean for arm in arms] for name in _COSTS}
    shown = [name for name, means in costs.items() if np.isfinite(means).any()]
    goal = _figure(monitor, comparison.goal)
    tests = comparison.test_sets or [comparison]
    rows = [
        [arm.label, str(len(arm.jobs))]
        + [_estimate(monitor, test.arms[row].score("test", monitor)) for test in tests]
        + [_COSTS[n][1](costs[n][row]) if np.isfinite(costs[n][row]) else "-" for n in shown]
        for row, arm in enumerate(arms)
    ]
    header = [_corner(comparison), "seeds", *(f"{t.test_set or 'test'} {monitor}" for t in tests)]
    note = (
        "Means over seeds; ± is a 95% interval. " * any(len(arm.jobs) > 1 for arm in arms)
        + "Tokens exclude padding, and times exclude evaluation."
    )
    if comparison.folds:
        note += " The test figure pools the folds, and the costs are those of one fold."
    if "peak_memory_bytes" in shown:
        note += " Memory is the GPU's peak, or else the process's, with what earlier jobs left."
    if "seconds_to_goal" in shown:
        note += (
            f" The last column is the time until a validation {monitor} of {goal}, the best that "
            "every run reached."
        )
    header += [_COSTS[name][0].format(goal=goal) for name in shown]
    return Table("Quality and cost", note, header, rows, arms=arms)


def quality(comparison: Comparison) -> Table:
    names, arms = comparison.metrics, comparison.arms
    rows = [[arm.label, *(_estimate(n, arm.score("test", n)) for n in names)] for arm in arms]
    for simple in comparison.simple_baselines:
        rows.append([simple.label, *(_figure(n, simple.score("test", n).mean) for n in names)])
    higher = [name for name in names if metric(name).higher_is_better]
    note = "Each run's best checkpoint by validation. Lower is better"
    note += f", except for {', '.join(higher)}." if higher else "."
    note += "".join(
        f" The {n} is best at its nominal level." for n in names if metric(n).has_nominal
    )
    first, *others = comparison.trainings
    for name, sentences in first.result.baseline_notes.items():
        note += f' Baseline "{name}"{", in the first run" * bool(others)}: {" ".join(sentences)}'
    return Table(
        f"Test metrics{_on(comparison)}", note, [_corner(comparison), *names], rows, arms=arms
    )


def over_folds(comparison: Comparison, spreads: Sequence[Spread]) -> Table:
    def span(name: str, low: float, high: float) -> str:
        return f"{_figure(name, low)} to {_figure(name, high)}" if np.isfinite(low) else "-"

    rows = [
        [
            own.arm.label,
            own.metric,
            _figure(own.metric, own.pooled.mean),
            span(own.metric, own.pooled.low, own.pooled.high),
            _figure(own.metric, own.mean),
            _figure(own.metric, own.deviation),
            span(own.metric, *np.sort(own.defined)[[0, -1]]) if len(own.defined) else "-",
        ]
        for own in spreads
    ]
    sample = comparison.sample
    header = [_corner(comparison), "metric", "pooled", f"95% over {sample.unit}s"]
    header += ["mean of folds", "s.d.", "range of folds"]
    note = (
        "A pooled figure is worked out from the test outputs of all folds at once. Its interval "
        f"is a bootstrap of the {sample.count:,} {sample.unit}s ({RESAMPLES:,} draws). The folds "
        "share training data, so their standard deviation (s.d.) gives no interval."
    )
    note += " All are means over seeds." * any(len(arm.jobs) > 1 for arm in comparison.arms)
    return Table("Cross-validation", note, header, rows, 2, [own.arm for own in spreads])


def each_seed(comparison: Comparison) -> Table:
    names, monitor = comparison.metrics, comparison.monitor
    runs = [(arm, run) for arm in comparison.arms for j in arm.jobs for run in (*j.folds, j)]
    folded = bool(comparison.folds)
    rows = [
        [arm.label, str(job.seed), *[str(job.fold or "pooled")] * folded]
        + [_figure(monitor, job.score("valid", monitor))]
        + [_figure(name, job.score("test", name)) for name in names]
        + [f"{job.result.best_step:,}", f"{job.result.parameters:,}"]
        for arm, job in runs
    ]
    header = [_corner(comparison), "seed", *["fold"] * folded, f"valid {monitor}"]
    header += [*(f"test {name}" for name in names), "best step", "parameters"]
    title = "Each seed and fold" if folded else f"Each seed{_on(comparison)}"
    note = "Only the test figures are pooled. The others in those rows are means." * folded
    return Table(title, note, header, rows, arms=[arm for arm, _ in runs])


def selection(comparison: Comparison) -> Table:
    arms, monitor = comparison.candidates, comparison.monitor
    rows = [
        [
            arm.label,
            str(len(arm.jobs)),
            _estimate(monitor, arm.score("valid", monitor)),
            "picked" if arm in comparison.arms else "",
        ]
        for arm in arms
    ]
    title = f"Picking {', '.join(comparison.selected)} on validation"
    note = "The test figures of the settings that were not picked are shown nowhere."
    header = [_corner(comparison), "seeds", f"valid {monitor}", "choice"]
    return Table(title, note, header, rows, arms=arms)


def against_baseline(comparison: Comparison, differences: Sequence[Difference]) -> Table:
    bases = list(dict.fromkeys(d.baseline.label for d in differences))
    several, sample, simple = len(bases) > 1, comparison.sample, differences[0].baseline.simple
    rows = [
        [d.arm.label, *[d.baseline.simple or d.baseline.label] * several, d.metric]
        + [_signed(d.metric, d.over_seeds.mean)]
        + [_ends(d.metric, interval) for interval in (d.over_sequences, d.over_seeds)]
        + [d.verdict]
        for d in differences
    ]
    header = [_corner(comparison), *["baseline"] * several, "metric", "difference"]
    header += [f"95% over {sample.unit}s", "95% over seeds", "verdict"]
    note = (
        f"Over {sample.unit}s: a paired bootstrap of the {sample.count:,} test {sample.unit}s "
        f"({RESAMPLES:,} draws). Over seeds: Student's t. A verdict needs both to exclude zero."
    )
    if any(metric(d.metric).rate for d in differences):
        note += " Rates differ in percentage points."
    if simple:
        note += " The baseline is the one with the best test figure for that metric."
        against = "the best simple baselines" if several else f'the baseline "{simple}"'
    else:
        against = "the baselines" if several else bases[0]
    title = f"Differences from {against}{_on(comparison)}"
    return Table(title, note, header, rows, 2 + several, [d.arm for d in differences])


def unfinished(jobs: Sequence[Job]) -> Table:
    """Those of a folder's `jobs` that are not finished."""
    keys = [*varied_keys([job for job in jobs if job.settings]), "seed"]
    rows = [
        [
            job.name,
            assignments(job.settings, keys) if job.settings else " ".join(job.overrides),
            job.status,
            job.reason,
        ]
        for job in jobs
        if job.status != "finished"
    ]
    rows.sort(key=lambda row: (row[2:], row[1]))
    header = ["job", "settings", "status", "reason"]
    return Table("Jobs that did not finish", "They count in no mean or curve.", header, rows, 4)


def _on(comparison: Comparison) -> str:
    if comparison.test_sets:
        return " on all test sets together"
    if comparison.folds:
        return ", pooled over the folds"
    return f" on {comparison.test_set}" if comparison.test_set else ""


def _corner(comparison: Comparison) -> str:
    return " / ".join(comparison.keys)


def _figure(name: str, value: float) -> str:
    return show(name, value if np.isfinite(value) else None)


def _estimate(name: str, interval: Interval) -> str:
    mean = _figure(name, interval.mean)
    if not interval.known:
        return mean
    places = len(mean.rstrip("%").partition(".")[2])
    half = (interval.high - interval.mean) * (100 if metric(name).rate else 1)
    return f"{mean} ± {half:.{places}f}"


def _signed(name: str, value: float) -> str:
    if not np.isfinite(value):
        return "-"
    if metric(name).rate:
        return f"{100 * value:+.2f}"
    return f"{value:+.{metric(name).decimals or decimals(name, value)}f}"


def _ends(name: str, interval: Interval) -> str:
    ends = f"{_signed(name, interval.low)} to {_signed(name, interval.high)}"
    return ends if interval.known else "-"
