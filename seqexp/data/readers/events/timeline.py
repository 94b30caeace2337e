"""Sequences of events, singly and in blocks."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, pairwise
from typing import Any

import numpy as np

from seqexp.data.blocks import Block, common_fields, gathered
from seqexp.data.categorical import Categorical
from seqexp.data.record import Record

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86400}


@dataclass(frozen=True)
class Timeline:
    """One sequence's float64 `times`, which never fall, within its window if that is known.

    Attributes:
        dated: Whether the times were dates, and so are seconds since 1970.
        true_loss: Its loss under the process that made it, where that is known.
        remainders: What each time has beyond its float64 value, where the clock is that fine.
    """

    times: np.ndarray
    marks: list[str] | None = None
    start: float | None = None
    end: float | None = None
    dated: bool = False
    true_loss: float | None = None
    remainders: np.ndarray | None = None

    def gaps(self, date_unit: str | None) -> np.ndarray:
        """The time before each scored event, and lastly the time for which none was seen."""
        return EventBlock.of([Record("", self)]).gaps(date_unit)


@dataclass(frozen=True, kw_only=True)
class EventBlock(Block):
    """The fields are those of `Timeline`. An unknown `start` or `end` is NaN."""

    times: np.ndarray
    remainders: np.ndarray | None
    marks: Categorical | None
    start: np.ndarray
    end: np.ndarray
    dated: bool
    true_loss: np.ndarray | None = None

    of_rows = ("times", "remainders", "marks")
    of_sequences = ("start", "end", "true_loss")

    @classmethod
    def of(cls, records: list[Record]) -> "EventBlock":
        """Their timelines must have the same fields, but for the window."""
        lines: list[Timeline] = [record.data for record in records]
        first = lines[0]
        marks = chain.from_iterable(line.marks or () for line in lines)
        fine = [line.remainders for line in lines if line.remainders is not None]
        return cls(
            **common_fields(records, (len(line.times) for line in lines)),
            times=np.concatenate([line.times for line in lines], dtype=np.float64),
            remainders=np.concatenate(fine) if fine else None,
            marks=None if first.marks is None else Categorical.of(list(marks)),
            start=np.array([line.start for line in lines], float),
            end=np.array([line.end for line in lines], float),
            dated=first.dated,
            true_loss=None if first.true_loss is None else np.array([t.true_loss for t in lines]),
        )

    @classmethod
    def all_of(cls, records: Iterable[Record]) -> Iterator["EventBlock"]:
        def kind(line: Timeline) -> tuple[bool, ...]:
            return line.dated, line.marks is None, line.remainders is None, line.true_loss is None

        return gathered(records, cls.of, kind, lambda line: 4 * len(line.times))

    def records(self) -> Iterator[Record]:
        marks = None if self.marks is None else self.marks.entries().tolist()
        splits = self.splits.entries()
        for index, (first, stop) in enumerate(pairwise(self.offsets)):
            line = Timeline(
                times=self.times[first:stop],
                marks=None if marks is None else marks[first:stop],
                start=_known(self.start[index]),
                end=_known(self.end[index]),
                dated=self.dated,
                true_loss=None if self.true_loss is None else float(self.true_loss[index]),
                remainders=None if self.remainders is None else self.remainders[first:stop],
            )
            group = None if self.groups is None else self.groups[index]
            yield Record(self.ids[index], line, splits[index], group)

    @property
    def tokens(self) -> np.ndarray:
        """How many each sequence has: one for each event, and one for a known start."""
        return self.lengths + ~np.isnan(self.start)

    def by_token(self, of_events: np.ndarray, of_starts: Any) -> np.ndarray:
        """Something of the event, or of the start, that each token holds."""
        begun = ~np.isnan(self.start)
        if not begun.any():
            return of_events
        of_starts = np.broadcast_to(of_starts, len(self))[begun]
        return np.insert(of_events, self.offsets[:-1][begun], of_starts)

    def gaps(self, date_unit: str | None) -> np.ndarray:
        """As `Timeline.gaps`, for each token."""
        points, last = self.by_token(self.times, self.start), self.tokens.cumsum() - 1
        gaps = np.diff(points, append=0)
        if self.remainders is not None:
            gaps += np.diff(self.by_token(self.remainders, 0), append=0)
        gaps[last] = np.where(np.isnan(self.end), 0, self.end - points[last])
        return gaps / SECONDS[date_unit] if date_unit else gaps

    def scored(self) -> np.ndarray:
        """Which tokens are followed by an event, which all but each last one are."""
        scored = np.ones(self.tokens.sum(), bool)
        scored[self.tokens.cumsum() - 1] = False
        return scored


def _known(time: float) -> float | None:
    return None if np.isnan(time) else float(time)
