"""The calendar of a regular series, so that lags and horizons count time and not rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from seqexp.data.io.times import format_time
from seqexp.data.labels import masked
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.errors import SeqexpError

_DAY = 86_400
_JITTER = 0.2
"""How far, in steps, a gap may be from a whole number of them, as a month or a late reading is."""
_REGULAR = 0.8
"""The share of gaps that must be so near. Of random ones, 40% are."""
_MOST_ABSENT = 50
"""For each row that is there."""
_ANY_ABSENT = 100_000
"""This many rows may be absent from however few."""


@dataclass(frozen=True)
class Grid:
    """The times at which a series has a row. The fields are plain JSON values.

    Attributes:
        origin: Where some step begins. Its row lies in the middle of it.
        closed: Times that recur without rows, such as nights and weekends. Each entry has a
            slot's length, the number of slots in a cycle, and then the closed slots.
    """

    step: float
    origin: float
    closed: list[list[float]]

    @classmethod
    def find(cls, batches: Sequence[SeriesBatch]) -> Self | None:
        """The grid of batches that have times, or None if they are irregular."""
        step = _step(np.concatenate([batch.gaps() for batch in batches]), batches[0].dated)
        if step is None:
            return None
        present = np.unique(np.concatenate([np.unique(batch.clock) for batch in batches]))
        grid = cls(step, float(present[0] - step / 2), [])
        absent = np.concatenate([np.unique(grid._absent(batch)[1]) for batch in batches])
        for length, count in _cycles(step, batches[0].dated):
            slots = _closed_slots(grid._slots(present, length), grid._slots(absent, length), count)
            if slots:
                grid = replace(grid, closed=[*grid.closed, [length, count, *slots]])
                absent = absent[grid._is_open(absent)]
        return grid

    def filled(self, batch: SeriesBatch) -> SeriesBatch:
        """The batch with a row of missing numbers at each absent time. Categories carry on."""
        if batch.times is None:
            return batch
        before, times = self._absent(batch)
        if not len(before):
            return batch
        copies = np.bincount(before, minlength=len(batch.values)) + 1
        rows = np.arange(len(copies)).repeat(copies)
        given = np.diff(rows, prepend=-1) > 0
        offsets = np.append(0, copies.cumsum())
        starts = offsets[batch.offsets]
        filled = batch.at_rows(rows, np.diff(starts))
        filled.values[~given] = np.nan
        filled.clock[~given] = times
        context = offsets[batch.offsets[:-1] + batch.context] - starts[:-1]
        return replace(filled, tags=masked(filled.tags, given), context=context)

    def _absent(self, batch: SeriesBatch) -> tuple[np.ndarray, np.ndarray]:
        """For each absent time, the row before it and the time."""
        gaps = np.nan_to_num(np.roll(batch.gaps(), -1))
        counts = (np.rint(gaps / self.step) - 1).clip(0)
        if counts.sum() > _MOST_ABSENT * len(counts) + _ANY_ABSENT:
            row = int(counts.argmax())
            raise SeqexpError(
                f"{batch.name(batch.sequence_at(row))} has no row for {counts[row]:,.0f} steps "
                f"after {format_time(batch.clock[row], batch.dated)}, which are too many to fill "
                "in. Fix its times, or train with dataset.fill_gaps=false to count rows."
            )
        counts = counts.astype(np.int64)
        before = np.arange(len(counts)).repeat(counts)
        number = np.arange(len(before)) - (counts.cumsum() - counts)[before] + 1
        times = batch.clock[before] + number * self.step
        is_open = self._is_open(times)
        return before[is_open], times[is_open]

    def _slots(self, times: np.ndarray, length: float) -> np.ndarray:
        # A slot of several steps is a day, which begins at midnight.
        origin = self.origin if length < 1.5 * self.step else 0
        return ((times - origin) // length).astype(np.int64)

    def _is_open(self, times: np.ndarray) -> np.ndarray:
        is_open = np.ones(len(times), bool)
        for length, count, *slots in self.closed:
            is_open &= ~np.isin(self._slots(times, length) % count, slots)
        return is_open


def _step(gaps: np.ndarray, dated: bool) -> float | None:
    """The commonest gap, if nearly all are multiples of it."""
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return None
    octaves = np.log2(gaps)
    sizes, counts = np.unique(np.rint(4 * octaves) / 4, return_counts=True)
    near = gaps[np.abs(octaves - sizes[counts.argmax()]) < 0.45]
    step = float(near.mean())
    if dated and 1 <= step < 8 * _DAY:
        # A cycle has a whole number of steps, whatever daylight saving does to a few.
        step = float(np.median(near))
        unit = max(unit for unit in (1e-3, 1, 60, 3600, _DAY) if unit < 1.02 * step)
        if abs(round(step / unit) * unit / step - 1) < 0.02:
            step = round(step / unit) * unit
    steps = gaps / step
    return step if (np.abs(steps - steps.round().clip(1)) <= _JITTER).mean() >= _REGULAR else None


def _cycles(step: float, dated: bool) -> list[tuple[float, int]]:
    """The length and number of slots of each cycle in which some may be closed."""
    if not dated:
        # A numbered day's week, and the years of numbers such as 20241 and 202452.
        return [(1, 7), (1, 10), (1, 100)] if step == 1 else []
    day = [(step, round(_DAY / step))] if 1 <= step < _DAY else []
    return [*day, (_DAY, 7)] if step <= _DAY else []


def _closed_slots(present: np.ndarray, absent: np.ndarray, count: int) -> list[int]:
    """The slots of a cycle that have a row far less often than the others, and not by chance."""
    seen = np.bincount(np.unique(present) % count, minlength=count)
    due = np.bincount(np.union1d(present, absent) % count, minlength=count)
    rate = np.quantile(seen[seen > 0] / due[seen > 0], 0.75)
    return np.flatnonzero((rate * due >= 3) & (seen < 0.2 * rate * due)).tolist()
