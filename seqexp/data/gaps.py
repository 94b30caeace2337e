"""What the training split's events fix: the clock's resolution, the gaps' scale and the marks."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np

from seqexp.data.codec import Record
from seqexp.data.codecs.events import SECONDS, EventCodec, Timeline
from seqexp.data.moments import moments
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError

_GAPS_COMPARED = 1_000_000
_ROUNDING = 2e-14
"""The relative error of a difference of two gaps, from times that were saved with 15 digits."""


def fit_events(train: Iterable[Record], date_unit: str, resolution: float | None) -> EventCodec:
    unit = date_unit if next(iter(train)).data.dated else None
    marks: Counter[str] = Counter()
    observed, events, largest, shortest, sample = 0.0, 0, 0.0, np.inf, []
    for record in train:
        line: Timeline = record.data
        gaps = line.gaps(unit)
        if events < _GAPS_COMPARED:
            sample.append(gaps[:-1])
        marks.update(line.marks or ())
        observed, events = observed + gaps.sum(), events + len(gaps) - 1
        size = np.abs(line.times).max(initial=0) / SECONDS[unit or "seconds"]
        apart = gaps[:-1] > 2 * np.spacing(size)
        largest, shortest = max(largest, size), gaps[:-1].min(initial=shortest, where=apart)
    if shortest == np.inf:
        raise SeqexpError(
            "No training sequence has two events at different times. Check dataset.columns.id and "
            "dataset.columns.time, or give a window with dataset.start and dataset.end."
        )
    if resolution is None:
        resolution = min(shortest, _tick(np.concatenate(sample), largest))
        tie = shortest / 2
    else:
        tie = resolution / 2

    def log_gaps() -> Iterator[np.ndarray]:
        return (np.log(record.data.gaps(unit)[:-1, None].clip(tie)) for record in train)

    (mean,), (deviation,) = moments(log_gaps())
    return EventCodec(
        date_unit=unit,
        resolution=float(resolution),
        tie=float(tie),
        mean_gap=float(observed / events),
        log_mean=mean,
        # Evenly spaced events differ by rounding alone, which must not be magnified.
        log_deviation=max(deviation, 0.01),
        symbols=rank_symbols(marks) if marks else [],
    )


def _tick(gaps: np.ndarray, largest_time: float) -> float:
    """The least difference between two gaps that is more than the times' rounding error."""
    steps = np.diff(np.unique(gaps))
    return steps.min(initial=np.inf, where=steps > _ROUNDING * largest_time)
