"""The sentences with which a report describes a comparison's data."""

from collections.abc import Iterator

from seqexp.errors import counted, some
from seqexp.reporting.comparison import Comparison
from seqexp.reporting.folds import differing_keys
from seqexp.reporting.loading import Run


def describe_data(comparison: Comparison) -> list[str]:
    lines = []
    for job in comparison.jobs:
        result, data = job.result, comparison.arms[0].paths.data(job)
        sizes = [f"{split.sequences:,} {name}" for name, split in result.splits.items()]
        lines.append(f"Data: {data} ({', '.join(sizes)} sequences).")
        if job.folds:
            lines += _describe_folds(job)
        else:
            lines += [
                f"The files have no {s} split: it is {h}." for s, h in result.held_out.items()
            ]
        for place, counts in result.notes.items():
            listed = "; ".join(counted(count, what) for what, count in counts.items())
            lines.append(f"In {'the files' if place == 'files' else place}: {listed}.")
    if (sample := comparison.sample).groups is not None:
        lines.append(
            f"The test sequences come from {sample.count:,} {sample.unit}s, and the bootstrap "
            "draws those whole."
        )
    return list(dict.fromkeys(lines))


def _describe_folds(job: Run) -> Iterator[str]:
    if len(job.folds) == job.settings["dataset.folds"]:
        yield f"Each sequence is tested once, in one of {len(job.folds)} folds."
    if (how := job.folds[0].result.held_out).keys() >= {"test", "valid"}:
        yield f"The first run tests {how['test']}, and validates on {how['valid']}."
    if keys := differing_keys(job):
        yield f"The folds differ in {some(keys, 8)}."
