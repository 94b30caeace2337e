"""A comparison's tables, as text for people to read."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from itertools import product

import numpy as np

from seqexp.metrics.definitions import metric
from seqexp.reporting import columns
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference
from seqexp.reporting.intervals import RESAMPLES
from seqexp.reporting.keys import assignments, varied_keys
from seqexp.reporting.loading import Job
from seqexp.reporting.paths import ShortPaths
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
    """The first `names` columns hold text, and the rest numbers. `arms` has each row's arm."""

    title: str
    note: str
    header: list[str]
    rows: list[list[str]]
    names: int = 1
    arms: Sequence[Arm | None] = field(default_factory=list)
    differences: Sequence[Difference] = field(default_factory=list)
    """Each row's, if the table is one of differences."""
    split_at: int = 0
    """The column that should begin a new block, if the table is too wide for one."""


def main_table(comparison: Comparison) -> Table:
    arms, monitor = comparison.arms, comparison.monitor
    costs = {name: [comparison.cost(arm, name).mean for arm in arms] for name in _COSTS}
    shown = [name for name, means in costs.items() if np.isfinite(means).any()]
    (goal,) = columns.cells(monitor, [comparison.goal])
    tests = list(product(comparison.main_metrics, comparison.test_sets or [comparison]))
    scores = [columns.estimates(m, [arm.scores("test", m) for arm in t.arms]) for m, t in tests]
    sizes = [f"{arm.parameters:,.0f}" if np.isfinite(arm.parameters) else "-" for arm in arms]
    rows = [
        [arm.label, str(len(arm.jobs)), *(column[row] for column in scores), sizes[row]]
        + [_COSTS[n][1](costs[n][row]) if np.isfinite(costs[n][row]) else "-" for n in shown]
        for row, arm in enumerate(arms)
    ]
    header = [comparison.varied, "seeds", *(f"{t.test_set or 'test'} {m}" for m, t in tests)]
    note = columns.explain(scores) + "Tokens exclude padding, and times exclude evaluation."
    if comparison.folds:
        note += " The test metrics pool the folds, and the costs are those of one fold."
    if "peak_memory_bytes" in shown:
        note += " Memory is the GPU's peak, or else the process's, with what earlier jobs left."
    if "seconds_to_goal" in shown:
        note += (
            f" The last column is the time until a validation {monitor} of {goal}, the best that "
            "every run reached."
        )
    header += ["parameters", *(_COSTS[name][0].format(goal=goal) for name in shown)]
    split_at = len(header) - len(shown)
    return Table("Quality and cost", note, header, rows, arms=arms, split_at=split_at)


def all_metrics(comparison: Comparison) -> Table:
    names, arms = comparison.metrics, comparison.arms
    simple, scores = comparison.simple_baselines, []
    for name in names:
        means = [[own.score("test", name).mean] for own in simple]
        scores.append(columns.estimates(name, [arm.scores("test", name) for arm in arms] + means))
    rows = [[arm.label, *cells] for arm, *cells in zip([*arms, *simple], *scores, strict=True)]
    higher = [name for name in names if metric(name).higher_is_better]
    note = columns.explain(scores) + "Each run is tested at its best checkpoint by validation."
    note += " Lower is better"
    note += f", except for {', '.join(higher)}." if higher else "."
    note += "".join(
        f" The {n} is best at its nominal level." for n in names if metric(n).has_nominal
    )
    first, *others = comparison.trainings
    for name, sentences in first.result.baseline_notes.items():
        note += f' Baseline "{name}"{", in the first run" * bool(others)}: {" ".join(sentences)}'
    return Table(
        f"Test metrics{_on(comparison)}", note, [comparison.varied, *names], rows, arms=arms
    )


def over_folds(comparison: Comparison, spreads: Sequence[Spread]) -> Table:
    """The metrics must be all rates or all not."""
    style = columns.Style.of(
        (own.metric, x) for own in spreads for x in (own.pooled.mean, own.mean)
    )
    rows = [
        [
            own.arm.label,
            own.metric,
            style.cell(own.pooled.mean),
            style.span(own.pooled.low, own.pooled.high),
            style.cell(own.mean),
            style.cell(own.deviation),
            style.span(min(own.defined), max(own.defined)) if len(own.defined) else "-",
        ]
        for own in spreads
    ]
    sample = comparison.sample
    header = [comparison.varied, "metric", "pooled", f"95% over {sample.unit}s"]
    header += ["mean of folds", "s.d.", "range of folds"]
    note = (
        "A pooled value is worked out from the test outputs of all folds at once. Its interval "
        f"is a bootstrap of the {sample.count:,} {sample.unit}s ({RESAMPLES:,} draws). The folds "
        "share training data, so their standard deviation (s.d.) gives no interval."
    )
    note += " All are means over seeds." * any(len(arm.jobs) > 1 for arm in comparison.arms)
    title = "Cross-validation" + ", in percent" * style.rate
    return Table(title, note, header, rows, 2, [own.arm for own in spreads])


def each_seed(comparison: Comparison) -> Table:
    names, monitor = comparison.metrics, comparison.monitor
    runs = [(arm, run) for arm in comparison.arms for j in arm.jobs for run in (*j.folds, j)]
    folded = bool(comparison.folds)
    scores = [
        columns.cells(name, [job.score(split, name) for _, job in runs])
        for split, name in [("valid", monitor), *(("test", name) for name in names)]
    ]
    rows = [
        [
            arm.label,
            str(job.seed),
            *[str(job.fold or "pooled")] * folded,
            *cells,
            f"{job.result.best_step:,}",
            f"{job.result.parameters:,}",
        ]
        for (arm, job), *cells in zip(runs, *scores, strict=True)
    ]
    header = [comparison.varied, "seed", *["fold"] * folded, f"valid {monitor}"]
    header += [*(f"test {name}" for name in names), "best step", "parameters"]
    title = "Each seed and fold" if folded else f"Each seed{_on(comparison)}"
    note = "Only the test metrics are pooled. The others in those rows are means." * folded
    return Table(title, note, header, rows, arms=[arm for arm, _ in runs])


def selection(comparison: Comparison) -> Table:
    arms, monitor = comparison.candidates, comparison.monitor
    scores = columns.estimates(monitor, [arm.scores("valid", monitor) for arm in arms])
    rows = [
        [arm.label, str(len(arm.jobs)), score, "picked" if arm in comparison.arms else ""]
        for arm, score in zip(arms, scores, strict=True)
    ]
    title = f"Picking {', '.join(comparison.selected)} on validation"
    note = columns.explain([scores])
    note += "The test results of the settings that were not picked are shown nowhere."
    header = [comparison.varied, "seeds", f"valid {monitor}", "choice"]
    return Table(title, note, header, rows, arms=arms)


def against_baseline(comparison: Comparison, differences: Sequence[Difference]) -> Table:
    """The metrics must be all rates or all not."""
    style, bases = _style(differences), list(dict.fromkeys(d.baseline.label for d in differences))
    several, sample, simple = len(bases) > 1, comparison.sample, differences[0].baseline.simple
    rows = [
        [
            d.arm.label,
            *[d.baseline.simple or d.baseline.label] * several,
            d.metric,
            style.cell(d.over_seeds.mean),
            style.span(d.over_sequences.low, d.over_sequences.high),
            _over_seeds(d, style),
            d.verdict,
        ]
        for d in differences
    ]
    header = [comparison.varied, *["baseline"] * several, "metric", "difference"]
    listed = [d for d in differences if d.over_seeds.known and not d.shown_over_seeds.known]
    seeds = "each seed" if len(listed) == len(differences) else "95% over seeds"
    header += [f"95% over {sample.unit}s", seeds, "verdict"]
    note = (
        f"Over {sample.unit}s: a paired bootstrap of the {sample.count:,} test {sample.unit}s "
        f"({RESAMPLES:,} draws). Over seeds: Student's t. A verdict needs both to exclude zero."
    )
    if listed:
        note += (
            " Where the seeds are too few for a useful interval, it is not shown. Brackets then "
            "hold each seed's difference, if the seeds are paired."
        )
    if simple:
        note += " The baseline is the one with the best test result for that metric."
        against = "the best simple baselines" if several else f'the baseline "{simple}"'
    else:
        against = "the baselines" if several else bases[0]
    title = f"Differences from {against}{_on(comparison)}" + ", in percentage points" * style.rate
    return Table(title, note, header, rows, 2 + several, [d.arm for d in differences], differences)


def _style(differences: Sequence[Difference]) -> columns.Style:
    """Each metric's largest number counts, since an end may lie at any distance from zero."""
    largest: dict[str, float] = {}
    for d in differences:
        own = np.abs([d.over_seeds.mean, d.over_sequences.low, d.over_sequences.high])
        largest[d.metric] = np.nanmax([*own, largest.get(d.metric, 0)])
    return columns.Style.of(largest.items(), signed=True)


def _over_seeds(difference: Difference, style: columns.Style) -> str:
    interval = difference.shown_over_seeds
    if difference.over_seeds.known and not interval.known and difference.each_seed:
        return style.seeds(difference.each_seed)
    return style.span(interval.low, interval.high)


def unfinished(jobs: Sequence[Job]) -> Table:
    """Those of a folder's `jobs` that are not finished."""
    keys = [*varied_keys([job for job in jobs if job.settings]), "seed"]
    paths = ShortPaths.of(jobs)
    rows = [
        [
            job.name,
            assignments(paths.settings(job), keys) if job.settings else " ".join(job.overrides),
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
