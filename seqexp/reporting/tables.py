"""A comparison's tables, as text for people to read."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from seqexp.metrics.definitions import metric
from seqexp.reporting import columns
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference
from seqexp.reporting.intervals import RESAMPLES
from seqexp.reporting.keys import assignments, varied_keys
from seqexp.reporting.loading import Job, number
from seqexp.reporting.paths import ShortPaths
from seqexp.reporting.spread import Spread

_COSTS: dict[str, tuple[str, Callable[[float], str]]] = {
    "padding": ("padding", "{:.1%}".format),
    "steps": ("steps", "{:,.0f}".format),
    "tokens_per_step": ("tokens/step", "{:,.0f}".format),
    "tokens_per_second": ("tokens/s", "{:,.0f}".format),
    "peak_memory_bytes": ("memory", lambda size: f"{size / 1e6:,.0f} MB"),
    "process_memory_bytes": ("process memory", lambda size: f"{size / 1e6:,.0f} MB"),
    "train_seconds": ("time", "{:,.1f} s".format),
    "refit_seconds": ("refit time", "{:,.1f} s".format),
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
    arms: Sequence[Arm] = ()
    differences: Sequence[Difference] = ()
    """Each row's difference, if the table is one of differences."""
    split_at: int = 0
    """The column that should begin a new block, if the table is too wide for one."""


def _table(
    comparison: Comparison, title: str, notes: Sequence[str],
    arms: Sequence[Arm], cells: Mapping[str, Sequence[str]], names: int = 1,
) -> Table:  # fmt: skip
    """A row for each of `arms`, with its label and then the `cells` under each heading."""
    rows = [[arm.label, *row] for arm, *row in zip(arms, *cells.values(), strict=True)]
    return Table(title, " ".join(notes), [comparison.varied, *cells], rows, names, arms)


def main_table(comparison: Comparison) -> Table:
    arms = comparison.arms
    scores = {}
    for name, tested in product(comparison.main_metrics, comparison.test_sets or [comparison]):
        seeds = [arm.scores("test", name) for arm in tested.arms]
        scores[f"{tested.test_set or 'test'} {name}"] = columns.estimates(name, seeds)
    name = comparison.main_metrics[-1]
    for tested in comparison.test_sets or [comparison]:
        figures = [[job.result.repeats.test for job in arm.jobs] for arm in tested.arms]
        if any(each for arm in figures for each in arm):
            seeds = [[number(each.get(name)) for each in arm] for arm in figures]
            heading = f"{tested.test_set} {name} without repeats".lstrip()
            scores[heading] = columns.estimates(name, seeds)
    cells = {
        "seeds": [str(len(arm.jobs)) for arm in arms],
        **scores,
        "parameters": [f"{arm.parameters:,.0f}" for arm in arms],
    }
    split_at = 1 + len(cells)
    (goal,) = columns.cells(comparison.monitor, [comparison.goal])
    for name, (heading, show) in _COSTS.items():
        means = [comparison.cost(arm, name).mean for arm in arms]
        if np.isfinite(means).any():
            cells[heading.format(goal=goal)] = [show(x) if np.isfinite(x) else "-" for x in means]

    notes = columns.explain(scores.values())
    notes.append("Tokens exclude padding, and times exclude evaluation and compiling.")
    if "refit time" in cells:
        notes.append("The other costs, validation figures and curves are from before the refit.")
    repeats = max(job.result.repeats.sequences for job in comparison.jobs)
    if repeats:
        notes.append(f"Repeats are the {repeats:,} test sequences that also occur in training.")
    if comparison.folds:
        notes.append("The test metrics pool the folds, and the costs are those of one fold.")
    if "memory" in cells:
        notes.append("Memory is the peak that training adds to the process.")
    if f"time to {goal}" in cells:
        notes.append(
            f"The last column is the time until a validation {comparison.monitor} of {goal}, the "
            "best that every run reached."
        )
    return replace(_table(comparison, "Quality and cost", notes, arms, cells), split_at=split_at)


def all_metrics(comparison: Comparison) -> Table:
    arms, simple = comparison.arms, comparison.simple_baselines
    cells = {}
    for name in comparison.metrics:
        seeds = [arm.scores("test", name) for arm in arms]
        means = [[baseline.score("test", name).mean] for baseline in simple]
        cells[name] = columns.estimates(name, seeds + means)

    higher = ", ".join(name for name in cells if metric(name).higher_is_better)
    notes = columns.explain(cells.values())
    notes.append("Each run is tested at its best checkpoint by validation.")
    if any(run.result.refit for run in comparison.trainings):
        notes[-1] = "Each run is tested after any refit on its training and validation data."
    notes.append(f"Lower is better, except for {higher}." if higher else "Lower is better.")
    notes += [f"The {n} is best at its nominal level." for n in cells if metric(n).has_nominal]
    first, *others = comparison.trainings
    where = ", in the first run" if others else ""
    for name, sentences in first.result.baseline_notes.items():
        notes.append(f'Baseline "{name}"{where}: {" ".join(sentences)}')
    return _table(comparison, f"Test metrics{_on(comparison)}", notes, [*arms, *simple], cells)


def over_folds(comparison: Comparison, spreads: Sequence[Spread]) -> Table:
    """Pooled metrics beside those of the folds. They must be all rates or all not."""
    style = columns.Style.of((s.metric, x) for s in spreads for x in (s.pooled.mean, s.mean))
    sample = comparison.sample
    cells = {
        "metric": [s.metric for s in spreads],
        "pooled": [style.cell(s.pooled.mean) for s in spreads],
        f"95% over {sample.unit}s": [style.span(s.pooled.low, s.pooled.high) for s in spreads],
        "mean of folds": [style.cell(s.mean) for s in spreads],
        "s.d.": [style.cell(s.deviation) for s in spreads],
        "range of folds": [style.span(*s.range) for s in spreads],
    }
    notes = [
        "A pooled value is worked out from the test outputs of all folds at once. Its interval "
        f"is a bootstrap of the {sample.count:,} {sample.unit}s ({RESAMPLES:,} draws). The folds "
        "share training data, so their standard deviation (s.d.) gives no interval."
    ]
    if any(len(arm.jobs) > 1 for arm in comparison.arms):
        notes.append("All are means over seeds.")
    title = "Cross-validation, in percent" if style.rate else "Cross-validation"
    return _table(comparison, title, notes, [s.arm for s in spreads], cells, names=2)


def each_seed(comparison: Comparison) -> Table:
    rows = [(arm, run) for arm in comparison.arms for j in arm.jobs for run in (*j.folds, j)]
    arms, runs = zip(*rows, strict=True)
    title = f"Each seed{_on(comparison)}"
    notes = []
    cells = {"seed": [str(run.seed) for run in runs]}
    if comparison.folds:
        title = "Each seed and fold"
        notes.append("Only the test metrics are pooled. The others in those rows are means.")
        cells["fold"] = [str(run.fold or "pooled") for run in runs]
    for split, name in [("valid", comparison.monitor), *product(["test"], comparison.metrics)]:
        cells[f"{split} {name}"] = columns.cells(name, [run.score(split, name) for run in runs])
    cells["best step"] = [f"{run.result.best_step:,}" for run in runs]
    cells["parameters"] = [f"{run.result.parameters:,}" for run in runs]
    return _table(comparison, title, notes, arms, cells)


def selection(comparison: Comparison) -> Table:
    arms, monitor = comparison.candidates, comparison.monitor
    scores = columns.estimates(monitor, [arm.scores("valid", monitor) for arm in arms])
    cells = {
        "seeds": [str(len(arm.jobs)) for arm in arms],
        f"valid {monitor}": scores,
        "choice": ["picked" if arm in comparison.arms else "" for arm in arms],
    }
    notes = columns.explain([scores])
    notes.append("The test results of the settings that were not picked are shown nowhere.")
    title = f"Picking {', '.join(comparison.selected)} on validation"
    return _table(comparison, title, notes, arms, cells)


def against_baseline(comparison: Comparison, differences: Sequence[Difference]) -> Table:
    """Differences with their intervals and verdicts. The metrics must be all rates or all not."""
    style = _style(differences)
    sample = comparison.sample
    first = differences[0].baseline
    against = f'the baseline "{first.simple}"' if first.simple else first.label
    cells = {}
    if any(d.baseline.label != first.label for d in differences):
        against = "the best simple baselines" if first.simple else "the baselines"
        cells["baseline"] = [d.baseline.simple or d.baseline.label for d in differences]
    cells["metric"] = [d.metric for d in differences]
    names = 1 + len(cells)
    listed = [d.over_seeds.known and not d.shown_over_seeds.known for d in differences]
    bootstraps = [d.over_sequences for d in differences]
    cells |= {
        "difference": [style.cell(d.over_seeds.mean) for d in differences],
        f"95% over {sample.unit}s": [style.span(each.low, each.high) for each in bootstraps],
        "each seed" if all(listed) else "95% over seeds": [_seeds(d, style) for d in differences],
        "verdict": [d.verdict for d in differences],
    }

    notes = [
        f"Over {sample.unit}s: a paired bootstrap of the {sample.count:,} test {sample.unit}s "
        f"({RESAMPLES:,} draws). Over seeds: Student's t. A verdict needs both to exclude zero."
    ]
    if any(listed):
        notes.append(
            "Where the seeds are too few for a useful interval, it is not shown. Brackets then "
            "hold each seed's difference, if the seeds are paired."
        )
    if first.simple:
        notes.append("The baseline is the one with the best test result for that metric.")
    title = f"Differences from {against}{_on(comparison)}"
    if style.rate:
        title += ", in percentage points"
    table = _table(comparison, title, notes, [d.arm for d in differences], cells, names)
    return replace(table, differences=differences)


def _style(differences: Sequence[Difference]) -> columns.Style:
    """The style for each metric's largest number, since an end may lie at any distance from 0."""
    largest: dict[str, float] = {}
    for d in differences:
        sizes = np.abs([d.over_seeds.mean, d.over_sequences.low, d.over_sequences.high])
        largest[d.metric] = np.nanmax([*sizes, largest.get(d.metric, 0)])
    return columns.Style.of(largest.items(), signed=True)


def _seeds(difference: Difference, style: columns.Style) -> str:
    interval = difference.shown_over_seeds
    if difference.over_seeds.known and not interval.known and difference.each_seed:
        return style.seeds(difference.each_seed)
    return style.span(interval.low, interval.high)


def unfinished(jobs: Sequence[Job]) -> Table:
    """The table of the jobs that are not finished, each with its reason."""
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
