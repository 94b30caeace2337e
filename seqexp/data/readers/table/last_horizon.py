"""The literature's split: each series' last horizon is its test, wherever that leaks nothing."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.grid import Grid

_TOGETHER = 0.25
"""Series move together if their changes have a higher mean correlation."""
_USUAL_SEASONS = (1, 7, 12, 24)
_LEAST_PAIRS = 40


@dataclass(frozen=True)
class SeriesEnds:
    """`targets` gives the (N, K) values to forecast. On a grid, an absent row counts as a step."""

    batches: list[SeriesBatch]
    targets: Callable[[SeriesBatch], np.ndarray]
    grid: Grid | None

    def steps(self, batch: SeriesBatch) -> np.ndarray:
        """(N,) each row's step in its series, whose last target is at -1."""
        steps = np.arange(len(batch.values))
        filled = self.grid.filled(replace(batch, rows=steps)).rows if self.grid else None
        steps = steps if filled is None else filled.searchsorted(steps)
        return steps - steps[self._last_targets(batch)].repeat(batch.lengths) - 1

    def ends(self) -> np.ndarray:
        """(S,) when each series has its last target."""
        return np.concatenate([self._times(b)[self._last_targets(b)] for b in self.batches])

    def leak(self, season: int) -> str | None:
        """Why the series would give away each other's last horizons, if they would."""
        if not np.ptp(self.ends()):
            return None
        if self.batches[0].dated and not self.grid:
            return "the series end apart, and have no common step at which to compare them"
        # A shared season is no leak, so without a given one the least correlation counts.
        correlation = self._correlation((season,) if season > 1 else _USUAL_SEASONS)
        if correlation > _TOGETHER:
            return f"the series end apart and move together (correlation {correlation:.2f})"
        return None

    def _correlation(self, seasons: tuple[int, ...]) -> float:
        """The mean correlation of seasonally differenced changes, among series that end apart."""
        batches = list(map(self.grid.filled, self.batches)) if self.grid else self.batches
        values = np.concatenate(list(map(self.targets, batches)))
        lengths = np.concatenate([batch.lengths for batch in batches])
        positions = np.arange(len(values)) - (lengths.cumsum() - lengths).repeat(lengths)
        times = _codes(np.concatenate(list(map(self._times, batches))))
        alike = _codes(times * len(lengths) + _codes(self.ends()).repeat(lengths))

        def over_pairs(terms: np.ndarray) -> np.number:
            """The sum of the products of two rows at one time, whose series end apart."""
            return np.sum(np.bincount(times, terms) ** 2) - np.sum(np.bincount(alike, terms) ** 2)

        def correlation(column: np.ndarray, lag: int) -> float:
            # Signs need no scale, and no outlier sways them.
            change = column - np.roll(column, 1)
            change -= np.roll(change, lag)
            is_real = (positions > lag) & (np.abs(change) > 1e-9 * np.abs(column))
            signs = np.where(is_real, np.sign(change), 0)
            pairs = over_pairs(np.abs(signs))
            return np.sin(np.pi / 2 * over_pairs(signs) / pairs) if pairs > _LEAST_PAIRS else np.nan

        found = np.array([[correlation(column, lag) for lag in seasons] for column in values.T])
        return float(np.fmax.reduce(np.fmin.reduce(found, axis=1)))

    def _last_targets(self, batch: SeriesBatch) -> np.ndarray:
        """(S,) the last row with a target, or else the first row."""
        known = ~np.isnan(self.targets(batch)).all(axis=1)
        starts = batch.offsets[:-1]
        return np.maximum.reduceat(np.arange(len(known)) * known, starts).clip(starts)

    def _times(self, batch: SeriesBatch) -> np.ndarray:
        """(N,) numbers that are equal for the rows of one step, even if some come a little late."""
        return (batch.clock - self.grid.origin) // self.grid.step if self.grid else batch.clock


def _codes(keys: np.ndarray) -> np.ndarray:
    return np.unique(keys, return_inverse=True)[1]
