"""The literature's split: each series' last horizon is its test, wherever that leaks nothing."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.grid import Grid

_TOGETHER = 0.25
"""Series move together if their changes have a higher mean correlation."""
_USUAL_SEASONS = (1, 7, 12, 24)
_LEAST_PAIRS = 20
"""Fewer pairs of changes at one time say nothing."""


@dataclass(frozen=True)
class LastHorizons:
    """Counts back from each series' last row with a target.

    Attributes:
        targets: Gives a batch's (N, K) values to forecast, with NaN for all others.
        grid: If there is one, an absent row counts as a step.
    """

    horizon: int
    targets: Callable[[SeriesBatch], np.ndarray]
    grid: Grid | None

    def contexts(self, batch: SeriesBatch, splits: Sequence[str]) -> dict[str, np.ndarray]:
        """How many rows of each series come before each split, with the latest split first."""
        steps = self._steps(batch)
        starts = batch.offsets[:-1]
        ends = steps[self._last_rows(batch)] + 1
        return {
            split: (steps.searchsorted(ends - count * self.horizon) - starts).clip(0)
            for count, split in enumerate(splits, 1)
        }

    def ends(self, batch: SeriesBatch) -> np.ndarray:
        """(S,) the step in which each series has its last target."""
        return self._slots(batch)[self._last_rows(batch)]

    def description(self, splits: Sequence[str]) -> dict[str, str]:
        steps = f"{self.horizon:,} step(s) of each series"
        spans = [f"the last {steps}", f"the {steps} before the test"]
        if "test" not in splits:
            spans = [f"{spans[0]} of the training data"]
        return {
            split: f"{span} (task.origins=all holds out more)"
            for split, span in zip(splits, spans, strict=False)
        }

    def leak(self, batches: Sequence[SeriesBatch], season: int) -> str | None:
        """Why series that end apart would give away each other's last horizons, if they would."""
        if batches[0].dated and not self.grid:
            return "the series end apart, and have no common step at which to compare them"
        correlation = self._correlation(batches, season)
        if correlation > _TOGETHER:
            return f"the series end apart and move together (correlation {correlation:.2f})"
        return None

    def _correlation(self, batches: Sequence[SeriesBatch], season: int) -> float:
        """The mean correlation of seasonally differenced changes, among series that end apart.

        A shared season is no leak, so without a given one the least of the usual ones counts.
        """
        if self.grid:
            batches = list(map(self.grid.filled, batches))
        values = np.concatenate(list(map(self.targets, batches)))
        positions = np.concatenate(
            [batch.from_end + batch.lengths.repeat(batch.lengths) for batch in batches]
        )
        times = _codes(np.concatenate(list(map(self._slots, batches))))
        ends = _codes(np.concatenate([self.ends(batch).repeat(batch.lengths) for batch in batches]))
        alike = _codes(times * (ends.max() + 1) + ends)

        def over_pairs(terms: np.ndarray) -> float:
            """The sum of the products of two rows at one time, whose series end apart."""
            return (np.bincount(times, terms) ** 2).sum() - (np.bincount(alike, terms) ** 2).sum()

        def correlation(column: np.ndarray, lag: int) -> float:
            # Signs need no scale, and no outlier sways them.
            change = column - np.roll(column, 1)
            change -= np.roll(change, lag)
            is_real = (positions > lag) & (np.abs(change) > 1e-9 * np.abs(column))
            signs = np.where(is_real, np.sign(change), 0)
            pairs = over_pairs(np.abs(signs))
            if pairs < 2 * _LEAST_PAIRS:
                return np.nan
            return np.sin(np.pi / 2 * over_pairs(signs) / pairs)

        lags = [season] if season > 1 else _USUAL_SEASONS
        found = np.array([[correlation(column, lag) for lag in lags] for column in values.T])
        return float(np.fmax.reduce(np.fmin.reduce(found, axis=1)))

    def _last_rows(self, batch: SeriesBatch) -> np.ndarray:
        """(S,) the last row with a target, or else the first row."""
        known = ~np.isnan(self.targets(batch)).all(axis=1)
        starts = batch.offsets[:-1]
        return np.maximum.reduceat(np.arange(len(known)) * known, starts).clip(starts)

    def _steps(self, batch: SeriesBatch) -> np.ndarray:
        """(N,) each row's index once the absent rows are filled in."""
        rows = np.arange(len(batch.values))
        filled = self.grid.filled(replace(batch, rows=rows)).rows if self.grid else None
        return rows if filled is None else filled.searchsorted(rows)

    def _slots(self, batch: SeriesBatch) -> np.ndarray:
        """(N,) numbers that are equal for the rows of one step, even if some come a little late."""
        return (batch.clock - self.grid.origin) // self.grid.step if self.grid else batch.clock


def _codes(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
