"""A comparison's tables, as text for people to read."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from seqexp.errors import SeqexpError, alternatives
from seqexp.metrics.definitions import metric
from seqexp.reporting import columns
from seqexp.reporting.candidates import PICKED, candidates, first_stage
from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.differences import Difference, Leaders, judged, leaders
from seqexp.reporting.intervals import RESAMPLES
from seqexp.reporting.jobs import Job, number
from seqexp.reporting.keys import assignments, varied_keys
from seqexp.reporting.paths import ShortPaths
from seqexp.reporting.spread import Spread

Cells = dict[str, list[str]]
"""Each column's cells, under its heading."""

_COSTS: dict[str, tuple[str, float, str]] = {
    "flops": ("flops_per_token", 1, "{:,.0f}"),
    "padding": ("padding", 1, "{:.1%}"),
    "steps": ("steps", 1, "{:,.0f}"),
    "tokens/step": ("tokens_per_step", 1, "{:,.0f}"),
    "tokens/s": ("tokens_per_second", 1, "{:,.0f}"),
    "memory": ("peak_memory_bytes", 1e6, "{:,.0f} MB"),
    "process_memory": ("process_memory_bytes", 1e6, "{:,.0f} MB"),
    "time": ("train_seconds", 1, "{:,.1f} s"),
    "refit_time": ("refit_seconds", 1, "{:,.1f} s"),
    "time_to_goal": ("seconds_to_goal", 1, "{:,.1f} s"),
}
"""For each name that `--columns` takes: the cost, its unit and its format."""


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
    arms: Sequence[Arm], cells: Cells, names: int = 1, labels: Sequence[str] = (),
) -> Table:  # fmt: skip
    """A row for each of `arms`, with its label and then the `cells` that are not all empty."""
    cells = {heading: column for heading, column in cells.items() if set(column) - {"-", ""}}
    labels = labels or [arm.label for arm in arms]
    rows = [list(row) for row in zip(labels, *cells.values(), strict=True)]
    header = [comparison.varied, *map(arms[0].names, cells)]
    return Table(title, " ".join(notes), header, rows, names, arms)


def _pop_shared(cells: Cells, headings: Iterable[str]) -> list[str]:
    """Take out those of these columns whose rows all agree. Returns a sentence in their place."""
    alike = [h for h in headings if len(cells[h]) > 1 and len(set(cells[h])) == 1]
    shared = ", ".join(f"{heading} = {cells.pop(heading)[0]}" for heading in alike)
    return [f"The same in all rows: {shared}."] if shared else []


def _scores(arms: Sequence[Arm], name: str, best: Leaders) -> list[str]:
    """A simple baseline has one figure, whatever the seed."""
    seeds = [[a.score("test", name).mean] if a.simple else a.scores("test", name) for a in arms]
    leads = [arm in best.get(name, ()) for arm in arms]
    return columns.with_bold(columns.estimates(name, seeds), leads)


def _column_names(metrics: Iterable[str]) -> list[str]:
    return ["seeds", *metrics, "without_repeats", "parameters", *_COSTS]


def validate_columns(chosen: Sequence[str], comparisons: Sequence[Comparison]) -> None:
    known = _column_names({name for comparison in comparisons for name in comparison.metrics})
    for name in chosen:
        if comparisons and name not in known:
            raise SeqexpError(f"--columns: there is no {name}. {alternatives(name, known)}")


def main_table(comparison: Comparison, chosen: Sequence[str], bold: bool) -> Table:
    """The `chosen` columns, or else all that tell arms apart."""
    names = chosen or _column_names(comparison.main_metrics)
    metrics = [name for name in names if name in comparison.metrics]
    sets = comparison.test_sets or [comparison]
    best = {each.test_set: leaders(each, each.arms) if bold else {} for each in sets}
    cells: Cells = {}
    scores: Cells = {}
    notes = []
    if count := max(job.result.repeats.sequences for job in comparison.jobs):
        notes.append(f"{count:,} test sequences are repeats, which also occur in training.")
    for name in names:
        if name in metrics:
            found = {
                f"{each.test_set or 'test'} {name}": _scores(each.arms, name, best[each.test_set])
                for each in sets
            }
            if name == metrics[-1] and "without_repeats" in names:
                found |= _without_repeats(sets, name)
            scores |= found
            cells |= found
            continue
        found, note = _cost_column(comparison, name)
        # A goal that every run reached only at its end repeats the time.
        if found and (chosen or name != "time_to_goal" or cells.get("time") not in found.values()):
            cells |= found
            notes.append(note)
    if comparison.folds:
        notes.append("The test metrics pool the folds, and the costs are those of one fold.")
    if not chosen:
        notes += _pop_shared(cells, [heading for heading in cells if heading not in scores])
    notes = [*columns.explain(scores.values()), *dict.fromkeys(filter(None, notes))]
    table = _table(comparison, "Quality and cost", notes, comparison.arms, cells)
    sizes = ("seeds", *scores, "parameters", "FLOPs/token")
    return replace(table, split_at=0 if chosen else 1 + sum(size in cells for size in sizes))


def _without_repeats(sets: Sequence[Comparison], name: str) -> Cells:
    cells = {}
    for tested in sets:
        figures = [[job.result.repeats.test for job in arm.jobs] for arm in tested.arms]
        if any(each for arm in figures for each in arm):
            seeds = [[number(each.get(name)) for each in arm] for arm in figures]
            heading = f"{tested.test_set} {name} without repeats".lstrip()
            cells[heading] = columns.estimates(name, seeds)
    return cells


def _cost_column(comparison: Comparison, name: str) -> tuple[Cells, str]:
    """The column unless no arm has a figure for it, and the note that it needs."""
    arms = comparison.arms
    if name == "seeds":
        return {name: [str(len(arm.jobs)) for arm in arms]}, ""
    if name == "parameters":
        return {name: [f"{arm.parameters:,.0f}" for arm in arms]}, ""
    if name not in _COSTS:  # Such as a metric of another comparison.
        return {}, ""
    cost, unit, form = _COSTS[name]
    means = [comparison.cost(arm, cost).mean / unit for arm in arms]
    if not np.isfinite(means).any():
        return {}, ""
    (goal,) = columns.cells(comparison.monitor, [comparison.goal])
    lengths = sorted({run.result.flops_length for run in comparison.trainings} - {0})
    headings = {"flops": "FLOPs/token", "time_to_goal": f"time to {goal}"}
    notes = {
        "flops": "FLOPs are those of a forward pass over "
        f"{' or '.join(f'{length:,}' for length in lengths)} tokens.",
        **dict.fromkeys(["tokens/step", "tokens/s"], "Tokens exclude padding."),
        "memory": "Memory is the peak that training adds to the process.",
        "time": "Times exclude evaluation and compiling.",
        "refit_time": "The other costs, validation figures and curves are from before the refit.",
        "time_to_goal": f"A validation {comparison.monitor} of {goal} is the best that every run "
        "reached.",
    }
    column = [form.format(mean) if np.isfinite(mean) else "-" for mean in means]
    return {headings.get(name, name.replace("_", " ")): column}, notes.get(name, "")


def all_metrics(comparison: Comparison, bold: bool) -> Table:
    arms = [*comparison.arms, *comparison.simple_baselines]
    best = leaders(comparison, arms) if bold else {}
    cells = {name: _scores(arms, name, best) for name in comparison.metrics}

    notes = columns.explain(cells.values())
    notes.append("Each run is tested at its best checkpoint by validation.")
    if any(run.result.refit for run in comparison.trainings):
        notes[-1] = "Each run is tested after any refit on its training and validation data."
    for word, direction in {"Higher": True, "Lower": False}.items():
        such = [name for name in judged(comparison) if metric(name).higher_is_better is direction]
        notes += [f"{word} is better for {', '.join(such)}."] if such else []
    notes += [f"The {n} is best at its nominal level." for n in cells if metric(n).has_nominal]
    first, *others = comparison.trainings
    where = ", in the first run" if others else ""
    for name, sentences in first.result.baseline_notes.items():
        notes.append(f'Baseline "{name}"{where}: {" ".join(sentences)}')
    return _table(comparison, f"Test metrics{_on(comparison)}", notes, arms, cells)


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
    subject = _pop_metric(cells)
    title = f"Cross-validation{subject and f' of {subject}'}{', in percent' if style.rate else ''}"
    return _table(comparison, title, notes, [s.arm for s in spreads], cells, 1 if subject else 2)


def _pop_metric(cells: Cells) -> str:
    """Take out the column of metrics if it names only one, and return that for the title."""
    return cells.pop("metric")[0] if len(set(cells["metric"])) == 1 else ""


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
    notes += _pop_shared(cells, ["seed", "best step", "parameters"])
    return _table(comparison, title, notes, arms, cells)


def selection(comparison: Comparison) -> Table:
    monitor = comparison.monitor
    tried = [candidate for each in candidates(comparison).values() for candidate in each]
    scores = columns.estimates(monitor, [c.valid for c in tried])
    cells = {
        "seeds": [str(len(c.valid)) for c in tried],
        f"after {first_stage(tried)}": columns.cells(monitor, [c.early for c in tried]),
        f"valid {monitor}": scores,
        "choice": [c.choice for c in tried],
    }
    notes = [*columns.explain([scores]), *_pop_shared(cells, ["seeds"])]
    notes.append("The test results of the settings that were not picked are shown nowhere.")
    title = f"Picking {', '.join(map(comparison.arms[0].names, comparison.selected))} on validation"
    labels = [c.arm.label_of(c.job) for c in tried]
    # Only the arms of the comparison have a pen, so the others' rows get a copy.
    arms = [c.arm if c.choice == PICKED else replace(c.arm) for c in tried]
    return _table(comparison, title, notes, arms, cells, labels=labels)


def against_baseline(comparison: Comparison, differences: Sequence[Difference]) -> Table:
    """Differences with their intervals and verdicts. The metrics must be all rates or all not."""
    restated = {d.metric: d.restates.metric for d in differences if d.restates}
    differences = [d for d in differences if not d.restates]
    style = _style(differences)
    sample = comparison.sample
    first = differences[0].baseline
    against = f'the baseline "{first.simple}"' if first.simple else first.label
    cells = {}
    if any(d.baseline.label != first.label for d in differences):
        against = "the best simple baselines" if first.simple else "the baselines"
        cells["baseline"] = [d.baseline.simple or d.baseline.label for d in differences]
    cells["metric"] = [d.metric for d in differences]
    subject = _pop_metric(cells)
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
    for original in dict.fromkeys(restated.values()):
        others = " and ".join(name for name in restated if restated[name] == original)
        notes.append(f"The verdict on {original} holds for {others} too.")
    title = f"Differences{subject and f' in {subject}'} from {against}{_on(comparison)}"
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
    rows = []
    for job in jobs:
        if job.status not in ("finished", "lost"):
            given = assignments(paths.settings(job), keys) if job.settings else ""
            rows.append([job.name, given or " ".join(job.overrides), job.status, job.reason])
    rows.sort(key=lambda row: (row[2:], row[1]))
    header = ["job", "settings", "status", "reason"]
    return Table("Jobs that did not finish", "They count in no mean or curve.", header, rows, 4)


def _on(comparison: Comparison) -> str:
    if comparison.test_sets:
        return " on all test sets together"
    if comparison.folds:
        return ", pooled over the folds"
    return f" on {comparison.test_set}" if comparison.test_set else ""
