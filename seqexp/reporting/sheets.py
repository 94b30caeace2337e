"""A report's numbers in full, a row for each arm, run or difference."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from seqexp.reporting.comparison import Arm, Comparison
from seqexp.reporting.intervals import Interval
from seqexp.reporting.keys import assignments, format_value
from seqexp.reporting.loading import Job, Run
from seqexp.reporting.section import Section

Row = dict[str, Any]


def arm_rows(sections: Sequence[Section]) -> Iterator[Row]:
    for comparison in (section.comparison for section in sections):
        for arm in comparison.arms:
            row = _names(comparison, arm) | {"seeds": len(arm.jobs)}
            for name in comparison.metrics:
                row |= _ends(f"test_{name}", arm.score("test", name))
            for own in arm.jobs[0].test_sets:
                for name in comparison.metrics:
                    row |= _ends(f"test/{own}_{name}", arm.on(own).score("test", name))
            for name in comparison.costs[arm.jobs[0]]:
                row |= _ends(name, comparison.cost(arm, name))
            yield row | {
                "goal": comparison.goal,
                "parameters": arm.parameters,
                "stale_gradients": format_value(arm.stale_gradients),
            }


def run_rows(sections: Sequence[Section], jobs: Sequence[Job]) -> Iterator[Row]:
    for comparison in (section.comparison for section in sections):
        for arm in comparison.candidates:
            splits = ("valid", "test") if arm in comparison.arms else ("valid",)
            for job in arm.trainings:
                yield {
                    "job": job.name,
                    "status": job.status,
                    **_names(comparison, arm),
                    **_run(job),
                    **{f"{s}_{name}": job.score(s, name) for s in splits for name in job.metrics},
                    **{
                        f"test/{own}_{name}": run.score("test", name)
                        for own, run in job.test_sets.items()
                        for name in job.metrics
                        if "test" in splits
                    },
                    **comparison.costs[job],
                    "weights_sha256": job.result.weights_sha256,
                    "parameters": job.result.parameters or "",
                    "stale_gradients": format_value(job.stale_gradients),
                }
    for other in jobs:
        if other.status != "finished":
            yield {"job": other.name, "status": other.status, "reason": other.reason}


def difference_rows(sections: Sequence[Section], from_simple: bool = False) -> Iterator[Row]:
    """Those from the baseline arms, or else from the simple baselines."""
    for section in (own for whole in sections for own in (whole, *whole.test_sets)):
        test_set = section.comparison.test_set
        for difference in section.from_simple if from_simple else section.differences:
            base = difference.baseline
            yield {
                **_names(section.comparison, difference.arm),
                "baseline": base.simple or assignments(base.settings, section.comparison.keys),
                **({"test_set": test_set} if test_set else {}),
                "metric": difference.metric,
                "difference": difference.over_seeds.mean,
                "sequences_low": difference.over_sequences.low,
                "sequences_high": difference.over_sequences.high,
                "seeds_low": difference.over_seeds.low,
                "seeds_high": difference.over_seeds.high,
                "verdict": difference.verdict,
                "resampled": section.comparison.sample.unit,
                "stale_gradients": format_value(
                    difference.arm.stale_gradients or (base.stale_gradients and not base.simple)
                ),
            }


def baseline_rows(sections: Sequence[Section]) -> Iterator[Row]:
    for comparison in (section.comparison for section in sections):
        for simple in (own for arm in comparison.arms for own in arm.simple_baselines):
            figures = {f"test_{n}": simple.score("test", n).mean for n in comparison.metrics}
            yield {**_names(comparison, simple), "baseline": simple.simple, **figures}


def fold_rows(sections: Sequence[Section]) -> Iterator[Row]:
    for section in sections:
        comparison = section.comparison
        for own in section.spreads:
            each = zip(comparison.folds, own.folds.tolist(), strict=True)
            yield {
                **_names(comparison, own.arm),
                "baseline": own.arm.simple,
                "metric": own.metric,
                **_ends("pooled", own.pooled),
                "resampled": comparison.sample.unit,
                "mean": own.mean,
                "standard_deviation": own.deviation,
                **{f"fold_{run.fold}": value for run, value in each},
            }


def length_rows(sections: Sequence[Section]) -> Iterator[Row]:
    for comparison in (section.comparison for section in sections):
        for arm in comparison.arms:
            for job, by in product(arm.trainings, ("position", "length")):
                for own in getattr(job.result, f"by_{by}"):
                    yield {**_names(comparison, arm), **_run(job), "by": by, **dict(own)}


def _run(job: Run) -> Row:
    return {"seed": job.seed} | ({"fold": job.fold} if job.fold else {})


def _names(comparison: Comparison, arm: Arm) -> Row:
    values = {key: arm.settings.get(key) for key in [*comparison.data_keys, *comparison.keys]}
    return {
        **{k: v if type(v) in (int, float) else format_value(v) for k, v in values.items()},
        "data": arm.jobs[0].result.data,
        "joined": format_value(arm.jobs[0].joined),
        "reset_every": arm.jobs[0].reset_every or "",
    }


def _ends(name: str, interval: Interval) -> Row:
    return {name: interval.mean, f"{name}_low": interval.low, f"{name}_high": interval.high}
