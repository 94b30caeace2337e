"""The calendar of a regular series, so that lags and horizons count time and not rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.io.times import format_time
from seqexp.data.labels import masked
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.errors import SeqexpError

DAY = 86_400
_YEAR = 365.2425 * DAY
_MONTHLY_RULES = ("day of month", "last day", "first weekday", "last weekday")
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
        origin: Where some step begins, in local time. Its row lies in the middle of it.
        closed: Times that recur without rows, such as nights and weekends. Each entry has a
            slot's length, the number of slots in a cycle, and then the closed slots.
        zone: The time zone, if the files' dates have one.
        rule: A step is "elapsed" time, "local" time, or months by one of `_MONTHLY_RULES`.
        periods: Of the waves that tell a forecast the time of day, of the week and of the year.
    """

    step: float
    origin: float
    closed: list[list[float]]
    dated: bool
    zone: str | None
    periods: list[float]
    rule: str = "elapsed"

    @classmethod
    def find(cls, batches: Sequence[SeriesBatch], zone: str | None = None) -> Self | None:
        """The grid of batches that have times, or None if they are irregular."""
        dated = batches[0].dated
        gaps = np.concatenate([batch.gaps() for batch in batches])
        step = _step(gaps, dated)
        if step is None:
            return None
        times = np.concatenate([batch.clock for batch in batches])
        present = np.unique(times)
        grid = cls(step, 0, [], dated, zone, _periods(step, np.ptp(present)) if dated else [])
        grid = replace(grid, origin=float(grid._local(present[:1])[0] - step / 2))
        if dated and step > 3600:
            # The best rule most often leads to a row's time from that of the row before.
            times, gaps = times[gaps > 0][:100_000], gaps[gaps > 0][:100_000]
            steps = np.rint(gaps / step).astype(np.int64)
            rules = ("local", "elapsed", *(_MONTHLY_RULES if step > 27 * DAY else ()))
            grids = [replace(grid, rule=rule) for rule in rules]
            grid = max(grids, key=lambda each: (each._later(times - gaps, steps) == times).sum())
        absent = np.concatenate([np.unique(grid._absent(batch)[1]) for batch in batches])
        for length, count in _cycles(step, dated):
            slots = _closed_slots(grid._slots(present, length), grid._slots(absent, length), count)
            if slots:
                grid = replace(grid, closed=[*grid.closed, [length, count, *slots]])
                absent = absent[grid._is_open(absent)]
        return grid

    def filled(self, batch: SeriesBatch, known: Sequence[str] = ()) -> SeriesBatch:
        """The batch with an empty row at each absent time. Categories not `known` carry on."""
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
        blanked: Any = {n: masked(c, given) for n, c in filled.categories.items() if n in known}
        filled.categories.update(blanked)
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
        times = self._later(batch.clock[before], number)
        is_open = self._is_open(times)
        return before[is_open], times[is_open]

    def _local(self, times: np.ndarray) -> np.ndarray:
        """What the zone's clocks show."""
        if self.zone is None:
            return times
        dates = self._dates(times)
        ahead = dates.tz_localize(None) - dates.tz_convert(None)
        return times + ahead.total_seconds().to_numpy().reshape(times.shape)

    def _later(self, times: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """The times after so many steps, open or closed."""
        if self.rule == "elapsed":
            return times + steps * self.step
        local = self._local(times)
        if self.rule == "local":
            local = local + steps * self.step
        else:
            local = _months_later(local, steps * round(12 * self.step / _YEAR), self.rule)
        near = 2 * local - self._local(local)
        times = local - self._local(near) + near
        # A time that the clocks skip becomes the one after it.
        return times + (local - self._local(times)).clip(0)

    def _slots(self, times: np.ndarray, length: float) -> np.ndarray:
        # A slot of several steps is a day, which begins at midnight.
        origin = self.origin if length < 1.5 * self.step else 0
        return ((self._local(times) - origin) // length).astype(np.int64)

    def _is_open(self, times: np.ndarray) -> np.ndarray:
        is_open = np.ones(times.shape, bool)
        for length, count, *slots in self.closed:
            is_open &= ~np.isin(self._slots(times, length) % count, slots)
        return is_open

    def extended(self, corpus: Corpus, horizon: int) -> np.ndarray:
        """Each sequence's times, and then the next `horizon` that are open."""
        times = corpus.tokens["time"]
        ends, inverse = np.unique(times[corpus.offsets[1:] - 1], return_inverse=True)
        later = self._later(ends[:, None], np.arange(horizon) + 1)
        while self._is_open(later).sum(axis=1).min() < horizon:
            later = self._later(ends[:, None], np.arange(2 * later.shape[1]) + 1)
        is_open = self._is_open(later)
        later = later[is_open & (is_open.cumsum(axis=1) <= horizon)].reshape(-1, horizon)
        return np.insert(times, corpus.offsets[1:].repeat(horizon), later[inverse].ravel())

    def waves(self, times: np.ndarray) -> np.ndarray:
        """(N, 2 * periods) sines and cosines."""
        angles = (2 * np.pi * (self._local(times)[:, None] / self.periods % 1)).astype(np.float32)
        return np.hstack([np.sin(angles), np.cos(angles)])

    def written(self, times: np.ndarray) -> np.ndarray:
        """Numbers, or dates as in ISO 8601."""
        if not self.dated:
            times = times.round(max(0, 6 - int(np.log10(self.step))))
            return times if (times % 1).any() else times.astype(np.int64)
        dates = self._dates(times)
        return np.array(dates.astype(str) if self.step >= DAY else dates.map(str))

    def _dates(self, times: np.ndarray) -> Any:
        import pandas as pd

        dates = pd.DatetimeIndex(np.rint(1e6 * times.ravel()).astype("datetime64[us]"))
        return dates.tz_localize("UTC").tz_convert(self.zone)


def _months_later(times: np.ndarray, months: np.ndarray, rule: str) -> np.ndarray:
    day = (times // DAY).astype("datetime64[D]")
    month = day.astype("datetime64[M]")
    first = (month + months).astype(day.dtype)
    last = (month + months + 1).astype(day.dtype) - 1
    days = np.minimum(first + (day - month), last), last
    weekdays = np.busday_offset(first, 0, "forward"), np.busday_offset(last, 0, "backward")
    return (*days, *weekdays)[_MONTHLY_RULES.index(rule)].astype(float) * DAY + times % DAY


def _periods(step: float, span: float) -> list[float]:
    """Harmonics of the day, the week and the year, if the rows can show them."""
    year = [_YEAR / n for n in range(1, min(int(span / _YEAR), 7))]  # Few years fit noise.
    periods = [DAY, DAY / 2, 7 * DAY, 7 * DAY / 2, 7 * DAY / 3, *year]
    return [period for period in periods if period > 1.9 * step]


def _step(gaps: np.ndarray, dated: bool) -> float | None:
    """The commonest gap, if nearly all are multiples of it."""
    gaps = gaps[gaps > 0]
    if not len(gaps):
        return None
    octaves = np.log2(gaps)
    sizes, counts = np.unique(np.rint(4 * octaves) / 4, return_counts=True)
    near = gaps[np.abs(octaves - sizes[counts.argmax()]) < 0.45]
    step = float(near.mean())
    if dated and 1 <= step < 8 * DAY:
        # A cycle has a whole number of steps, whatever daylight saving does to a few.
        step = float(np.median(near))
        unit = max(unit for unit in (1e-3, 1, 60, 3600, DAY) if unit < 1.02 * step)
        if abs(round(step / unit) * unit / step - 1) < 0.02:
            step = round(step / unit) * unit
    steps = gaps / step
    return step if (np.abs(steps - steps.round().clip(1)) <= _JITTER).mean() >= _REGULAR else None


def _cycles(step: float, dated: bool) -> list[tuple[float, int]]:
    """The length and number of slots of each cycle in which some may be closed."""
    if not dated:
        # A numbered day's week, and the years of numbers such as 20241 and 202452.
        return [(1, 7), (1, 10), (1, 100)] if step == 1 else []
    day = [(step, round(DAY / step))] if 1 <= step < DAY else []
    return [*day, (DAY, 7)] if step <= DAY else []


def _closed_slots(present: np.ndarray, absent: np.ndarray, count: int) -> list[int]:
    """The slots of a cycle that have a row far less often than the others, and not by chance."""
    seen = np.bincount(np.unique(present) % count, minlength=count)
    due = np.bincount(np.union1d(present, absent) % count, minlength=count)
    rate = np.quantile(seen[seen > 0] / due[seen > 0], 0.75)
    return np.flatnonzero((rate * due >= 3) & (seen < 0.2 * rate * due)).tolist()
