"""A report's numbers in full, as CSV files with a row for each arm, run or difference."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import product
from typing import Any

from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.formats import csv_sheet
from seqexp.reporting.intervals import Interval
from seqexp.reporting.jobs import Job, Run
from seqexp.reporting.keys import assignments, format_value, is_number
from seqexp.reporting.section import Section

Row = dict[str, Any]


def csv_files(sections: Sequence[Section], jobs: Sequence[Job]) -> dict[str, str]:
    """The text of each file, by its name."""
    makers: dict[str, Callable[[Section], Iterator[Row]]] = {
        "arms": _arms,
        "runs": _runs,
        "differences": _differences,
        "baseline_differences": partial(_differences, from_simple=True),
        "baselines": _baselines,
        "lengths": _lengths,
        "folds": _folds,
    }
    sheets = {name: [row for s in sections for row in make(s)] for name, make in makers.items()}
    keys = [key for s in sections for key in (*s.comparison.data_keys, *s.comparison.keys)]
    for job in jobs:
        if job.status != "finished":
            row: Row = {"job": job.name, "status": job.status, "reason": job.reason}
            row |= _values(job.settings, [*keys, "seed"] if job.settings else [])
            if job.trial:
                row[f"valid_{job.trial.monitor or 'loss'}"] = job.trial.valid
            sheets["runs"].append(row)
    if not sheets["folds"]:
        del sheets["folds"]
    return {f"{name}.csv": csv_sheet(rows) for name, rows in sheets.items()}


def _arms(section: Section) -> Iterator[Row]:
    comparison = section.comparison
    for arm in comparison.arms:
        row = _names(comparison, arm) | {"seeds": len(arm.jobs)}
        tested = {"test": arm} | {f"test/{name}": arm.on(name) for name in arm.jobs[0].test_sets}
        for where, name in product(tested, comparison.metrics):
            row |= _ends(f"{where}_{name}", tested[where].score("test", name))
        for name in comparison.costs(arm.jobs[0]):
            row |= _ends(name, comparison.cost(arm, name))
        yield row | {
            "goal": comparison.goal,
            "parameters": arm.parameters,
            "stale_gradients": format_value(arm.stale_gradients),
        }


def _runs(section: Section) -> Iterator[Row]:
    comparison = section.comparison
    for arm in comparison.candidates:
        for run in arm.trainings:
            scores = {f"valid_{name}": run.score("valid", name) for name in run.metrics}
            if arm in comparison.arms:
                scores |= {f"test_{name}": run.score("test", name) for name in run.metrics}
                for test_set, name in product(run.test_sets, run.metrics):
                    scores[f"test/{test_set}_{name}"] = run.test_sets[test_set].score("test", name)
            yield {
                "job": run.name,
                "status": run.status,
                **_names(comparison, arm),
                **_seed_and_fold(run),
                **scores,
                **comparison.costs(run),
                "weights_sha256": run.result.weights_sha256,
                "parameters": run.result.parameters,
                "stale_gradients": format_value(run.result.stale_gradients),
            }


def _differences(section: Section, from_simple: bool = False) -> Iterator[Row]:
    comparison = section.comparison
    for difference in section.from_simple if from_simple else section.differences:
        arm, base = difference.arm, difference.baseline
        row = _names(comparison, arm)
        row["baseline"] = base.simple or assignments(base.settings, comparison.keys)
        if comparison.test_set:
            row["test_set"] = comparison.test_set
        stale = arm.stale_gradients or (base.stale_gradients and not base.simple)
        yield row | {
            "metric": difference.metric,
            "difference": difference.over_seeds.mean,
            "sequences_low": difference.over_sequences.low,
            "sequences_high": difference.over_sequences.high,
            "seeds_low": difference.over_seeds.low,
            "seeds_high": difference.over_seeds.high,
            "verdict": difference.verdict,
            "restates": difference.restates and difference.restates.metric,
            "resampled": comparison.sample.unit,
            "stale_gradients": format_value(stale),
        }
    for test_set in section.test_sets:
        yield from _differences(test_set, from_simple)


def _baselines(section: Section) -> Iterator[Row]:
    comparison = section.comparison
    for arm in comparison.arms:
        for baseline in arm.simple_baselines:
            scores = {f"test_{n}": baseline.score("test", n).mean for n in comparison.metrics}
            yield {**_names(comparison, baseline), "baseline": baseline.simple, **scores}


def _lengths(section: Section) -> Iterator[Row]:
    for arm in section.comparison.arms:
        names = _names(section.comparison, arm)
        for run, by in product(arm.trainings, ("position", "length")):
            for bin_ in getattr(run.result, f"by_{by}"):
                yield {**names, **_seed_and_fold(run), "by": by, **dict(bin_)}


def _folds(section: Section) -> Iterator[Row]:
    comparison = section.comparison
    for spread in section.spreads:
        each_fold = zip(comparison.folds, spread.folds.tolist(), strict=True)
        yield {
            **_names(comparison, spread.arm),
            "baseline": spread.arm.simple,
            "metric": spread.metric,
            **_ends("pooled", spread.pooled),
            "resampled": comparison.sample.unit,
            "mean": spread.mean,
            "standard_deviation": spread.deviation,
            **{f"fold_{run.fold}": value for run, value in each_fold},
        }


def _seed_and_fold(run: Run) -> Row:
    return {"seed": run.seed, "fold": run.fold} if run.fold else {"seed": run.seed}


def _values(settings: Mapping[str, Any], keys: Sequence[str]) -> Row:
    values = {key: settings.get(key) for key in keys}
    return {key: v if is_number(v) else format_value(v) for key, v in values.items()}


def _names(comparison: Comparison, arm: Arm) -> Row:
    return {
        **({"arm": arm.label} if arm.names.new else {}),
        **_values(arm.settings, [*comparison.data_keys, *comparison.keys]),
        "data": arm.jobs[0].result.data,
        "joined": format_value(arm.jobs[0].joined),
        "reset_every": arm.jobs[0].reset_every or "",
    }


def _ends(name: str, interval: Interval) -> Row:
    return {name: interval.mean, f"{name}_low": interval.low, f"{name}_high": interval.high}
