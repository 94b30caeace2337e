"""Events to gaps and marks. Each token holds one event, and has the next as its target."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NoReturn

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Events, NextEvent, Target
from seqexp.data.moments import moments
from seqexp.data.record import Record
from seqexp.data.vocabulary import Vocabulary, rank_symbols
from seqexp.errors import SeqexpError

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}

_GAPS_COMPARED = 1_000_000
_ROUNDING = 2e-14
"""The relative error of a difference of two gaps, from times that were saved with 15 digits."""


@dataclass(frozen=True)
class Timeline:
    """One sequence's float64 `times`, which never fall, within its window if that is known.

    Attributes:
        dated: Whether the times were dates, and so are seconds since 1970.
        true_loss: Its loss under the process that made it, where that is known.
    """

    times: np.ndarray
    marks: list[str] | None = None
    start: float | None = None
    end: float | None = None
    dated: bool = False
    true_loss: float | None = None

    def gaps(self, date_unit: str | None) -> np.ndarray:
        """The time before each scored event, and lastly the time for which none was seen."""
        points = self.times if self.start is None else np.append(self.start, self.times)
        gaps = np.diff(points, append=points[-1] if self.end is None else self.end)
        return gaps / SECONDS[date_unit] if date_unit else gaps


@dataclass(frozen=True, kw_only=True)
class EventCodec(Codec):
    """A sequence with n scored events has n + 1 tokens.

    Where `event` is 1, the next event came after a gap between `low` and `low + width`, with
    `mark`. In the last token it is 0: no event came for the time `low`, which is 0 if the
    window's end is unknown. The inputs are `previous` (T, 2), the standardised log of the gap
    before and a flag for there being none, and `previous_mark`.

    Attributes:
        date_unit: The unit of gaps between dates. None where times are numbers.
        resolution: The clock's tick. A gap stands for all those within half a tick of it.
        tie: A tie stands for all gaps below this.
        mean_gap: The time observed in training, over the number of events.
        symbols: The marks. Empty where there are none.
    """

    date_unit: str | None
    resolution: float
    tie: float
    mean_gap: float
    log_mean: float
    log_deviation: float
    symbols: list[str]

    input_kind = Events
    target_kinds = (NextEvent,)

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return Vocabulary(self.symbols)

    def declare_input(self) -> Events:
        return Events(len(self.symbols))

    def declare_target(self, kind: type[Target]) -> NextEvent:
        scales = self.mean_gap, self.tie, self.log_mean, self.log_deviation
        return NextEvent(self.symbols, *scales, self.date_unit)

    def describe(self) -> dict[str, float]:
        unit = f" in {self.date_unit}" if self.date_unit else ""
        clock = {f"resolution{unit}": self.resolution, "ties below": self.tie}
        marks = {"marks": len(self.symbols) - 1} if self.symbols else {}
        return {**marks, **{name: float(f"{time:.3g}") for name, time in clock.items()}}

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        line: Timeline = record.data
        self._check_kind(record)
        gaps = line.gaps(self.date_unit)
        event = np.arange(len(gaps)) < len(gaps) - 1
        tied = event & (gaps < self.tie)
        notes["tied events"] += int((tied & (gaps == 0)).sum())
        notes["gaps so short that they are scored as ties"] += int((tied & (gaps > 0)).sum())
        notes["sequences with no event to score"] += int(len(gaps) == 1)

        previous = np.zeros((len(gaps), 2), np.float32)
        previous[0, 1] = 1
        previous[1:, 0] = (np.log(gaps[:-1].clip(self.tie)) - self.log_mean) / self.log_deviation
        tokens = {
            "previous": previous,
            "low": np.where(tied, 0, gaps - event * self.resolution / 2),
            "width": np.where(tied, self.tie, self.resolution),
            "event": event.astype(np.uint8),
        }
        if self.symbols:
            ids = self.vocabulary.encode(line.marks or [], notes, "marks")
            ids = np.pad(ids, (int(line.start is not None), 1))
            tokens |= {"previous_mark": ids[:-1], "mark": ids[1:]}
        elif line.marks:
            notes["marks ignored, since the training data has none"] += len(line.marks)

        seen_until = line.times[-1] if len(line.times) else line.start
        static = {"until": np.array(seen_until if line.end is None else line.end, np.float64)}
        if line.true_loss is not None:
            static["true_loss"] = np.array(line.true_loss)
        return Example(tokens={**tokens}, static={**static})

    def accept(self, value: Any) -> NoReturn:
        # Only the reader knows the window, and how times are spelled.
        raise SeqexpError("Give events in a file, as a pathlib.Path.")

    def _check_kind(self, record: Record) -> None:
        line: Timeline = record.data
        if line.dated != bool(self.date_unit):
            kinds = ["numbers", "dates"]
            raise SeqexpError(
                f"The times of {record.id} are {kinds[line.dated]}, but in the training data they "
                f"are {kinds[not line.dated]}. Give the same kind."
            )
        if self.symbols and line.marks is None and len(line.times):
            raise SeqexpError(
                f"{record.id} has no marks, but the training data has. Add them, or train with "
                "dataset.marked=false."
            )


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
