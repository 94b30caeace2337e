"""Sequences of events, singly and in batches."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any, Self

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.record import Record
from seqexp.data.record_batch import RaggedBatch, record_columns

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}


@dataclass(frozen=True)
class Timeline:
    """A record's data for `Events`.

    Attributes:
        times: (N,) float64, which never fall.
        marks: Each event's type, if events have types.
        start: Of the window in which the sequence was observed, if that is known.
        end: Likewise.
        dated: Whether the times were dates, and so are seconds since 1970.
        true_loss: Its loss under the process that made it, where that is known.
        remainders: (N,) what each time has beyond its float64 value, where the clock is that fine.
    """

    times: np.ndarray
    marks: list[str] | None = None
    start: float | None = None
    end: float | None = None
    dated: bool = False
    true_loss: float | None = None
    remainders: np.ndarray | None = None


@dataclass(frozen=True, kw_only=True)
class EventBatch(RaggedBatch):
    """The fields are those of `Timeline`. An unknown `start` or `end` is NaN."""

    times: np.ndarray
    remainders: np.ndarray | None
    marks: Categorical | None
    start: np.ndarray
    end: np.ndarray
    dated: bool
    true_loss: np.ndarray | None = None

    per_row = ("times", "remainders", "marks")
    per_record = ("start", "end", "true_loss")

    @staticmethod
    def layout(record: Record) -> object:
        data = record.data
        return data.dated, data.marks is None, data.remainders is None, data.true_loss is None

    @staticmethod
    def size(record: Record) -> int:
        return 4 * len(record.data.times)

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        lines: list[Timeline] = [record.data for record in records]
        first = lines[0]
        marks = chain.from_iterable(line.marks for line in lines if line.marks is not None)
        remainders = [line.remainders for line in lines if line.remainders is not None]
        return cls(
            **record_columns(records),
            lengths=np.array([len(line.times) for line in lines]),
            times=np.concatenate([line.times for line in lines], dtype=np.float64),
            remainders=np.concatenate(remainders) if remainders else None,
            marks=None if first.marks is None else Categorical.of(marks),
            start=np.array([line.start for line in lines], float),
            end=np.array([line.end for line in lines], float),
            dated=first.dated,
            true_loss=None if first.true_loss is None else np.array([t.true_loss for t in lines]),
        )

    def __iter__(self) -> Iterator[Record]:
        marks = None if self.marks is None else list(self.marks)
        for index, (first, stop) in enumerate(pairwise(self.offsets)):
            line = Timeline(
                times=self.times[first:stop],
                marks=None if marks is None else marks[first:stop],
                start=_unless_nan(self.start[index]),
                end=_unless_nan(self.end[index]),
                dated=self.dated,
                true_loss=None if self.true_loss is None else float(self.true_loss[index]),
                remainders=None if self.remainders is None else self.remainders[first:stop],
            )
            yield self._record(index, line)

    @property
    def token_counts(self) -> np.ndarray:
        """(B,) a sequence has a token for each event, and one for a known start."""
        return self.lengths + ~np.isnan(self.start)

    def by_token(self, of_events: np.ndarray, of_starts: Any) -> np.ndarray:
        """Merge a value for each event and one for each known start into one for each token."""
        has_start = ~np.isnan(self.start)
        if not has_start.any():
            return of_events
        of_starts = np.broadcast_to(of_starts, len(self))[has_start]
        return np.insert(of_events, self.offsets[:-1][has_start], of_starts)

    def gaps(self, date_unit: str | None) -> np.ndarray:
        """For each token, the time to the next event, or else to the end of the window."""
        times = self.by_token(self.times, self.start)
        gaps = np.diff(times, append=0)
        if self.remainders is not None:
            gaps += np.diff(self.by_token(self.remainders, 0), append=0)
        last = self.token_counts.cumsum() - 1
        gaps[last] = np.where(np.isnan(self.end), 0, self.end - times[last])
        return gaps / SECONDS[date_unit] if date_unit else gaps

    def scored(self) -> np.ndarray:
        """Which tokens are followed by an event, which all but each last one are."""
        scored = np.ones(self.token_counts.sum(), bool)
        scored[self.token_counts.cumsum() - 1] = False
        return scored


def _unless_nan(time: float) -> float | None:
    return None if np.isnan(time) else float(time)
