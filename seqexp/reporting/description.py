"""The sentences with which a report describes a comparison's data."""

from collections.abc import Iterator

from seqexp.errors import counted, some
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.folds import differing_keys
from seqexp.reporting.jobs import Run


def describe_data(comparison: Comparison) -> list[str]:
    lines = []
    for job in comparison.jobs:
        result = job.result
        sizes = ", ".join(f"{split.sequences:,} {name}" for name, split in result.splits.items())
        lines.append(f"Data: {comparison.arms[0].paths.data(job)} ({sizes} sequences).")
        if job.folds:
            lines += _describe_folds(job)
        else:
            for split, how in result.held_out.items():
                lines.append(f"The files have no {split} split: it is {how}.")
        for where, counts in result.notes.items():
            listed = "; ".join(counted(count, what) for what, count in counts.items())
            lines.append(f"In {'the files' if where == 'files' else where}: {listed}.")
    sample = comparison.sample
    if sample.groups is not None:
        lines.append(
            f"The test sequences come from {sample.count:,} {sample.unit}s, and the bootstrap "
            "draws those whole."
        )
    test_sets = comparison.jobs[0].result.test_sets
    if test_sets:
        sizes = ", ".join(f"{name} ({each.sequences:,})" for name, each in test_sets.items())
        lines.append(f"The test sets are {sizes}.")
    return list(dict.fromkeys(lines))


def _describe_folds(job: Run) -> Iterator[str]:
    if len(job.folds) == job.settings["dataset.folds"]:
        yield f"Each sequence is tested once, in one of {len(job.folds)} folds."
    how = job.folds[0].result.held_out
    if how.keys() >= {"test", "valid"}:
        yield f"The first run tests {how['test']}, and validates on {how['valid']}."
    keys = differing_keys(job)
    if keys:
        yield f"The folds differ in {some(keys, 8)}."
