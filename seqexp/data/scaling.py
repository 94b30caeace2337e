"""Each series on the scale of its own past, so that neither its unit nor its level matters."""

from typing import NamedTuple

import numpy as np

FEATURES = 2
"""The columns of `Scaled.relative` for each series."""
SEASONAL_FEATURES = 4
"""The further columns that a season adds."""
LEAST_SEASONAL_SHARE = 0.01
"""A change over a season counts as at least this share of a change over one step. A series that
repeats exactly would otherwise be scaled by its rounding errors."""
_DECAY = 1 - 1 / 64
"""The weight of a row, relative to that of the next."""


class Scaled(NamedTuple):
    """What is known of K series at each of N rows, from that row and those before it.

    Attributes:
        spread: (N, K) the mean absolute change between known values, or 0 before the first change.
            With a season, it is the change over a season, once a series has one.
        relative: (N, K, features) the distance from the running mean and the latest change, each
            over its own mean absolute size. A season adds the change over it in that form, the
            logarithms of two ratios between those three sizes, and how new the series is.
            Large values are compressed.
    """

    spread: np.ndarray
    relative: np.ndarray


class RunningScale:
    """Scales a batch, or one sequence piece by piece, of which it keeps what the next needs."""

    def __init__(self, season: int | None = None) -> None:
        self._season = season
        self._last_season: np.ndarray | None = None
        self._last: np.ndarray | float = np.nan
        self._sums: dict[str, np.ndarray] = {}

    def __call__(self, values: np.ndarray, offsets: np.ndarray) -> Scaled:
        """`values` are (N, K) float64, with NaN where one is missing."""
        positions = np.arange(len(values)) - offsets[:-1].repeat(np.diff(offsets))
        known = ~np.isnan(values)
        last = filled_forward(values.copy(), offsets, self._last)
        change = values - np.where(positions[:, None] > 0, np.roll(last, 1, axis=0), self._last)
        self._last = last[-1]
        changes = self._sum("changes", ~np.isnan(change), positions)
        change = np.nan_to_num(change)
        spread = _ratio(self._sum("spread", np.abs(change), positions), changes)

        # Summing changes, and not values, gives exactly 0 while a series is constant.
        count = self._sum("count", known, positions)
        distance = _ratio(self._sum("distance", change * (count - 1), positions), count)
        deviation = _ratio(self._sum("deviation", np.abs(distance) * known, positions), count)
        features = [_ratio(distance, deviation), _ratio(change, spread)]
        if self._season:
            seasonal = values - self._a_season_before(values, positions, self._season)
            pairs = self._sum("pairs", ~np.isnan(seasonal), positions)
            seasonal = np.nan_to_num(seasonal)
            usual = _ratio(self._sum("seasonal", np.abs(seasonal), positions), pairs)
            usual = np.where(pairs > 0, usual.clip(LEAST_SEASONAL_SHARE * spread), spread)
            sizes = [np.log(_ratio(size, spread) + 0.01) / 2 for size in (usual, deviation)]
            features += [_ratio(seasonal, usual), *sizes, 4 / (count + 3)]
            spread = usual
        relative = 2 * np.arcsinh(np.stack(features, axis=-1, dtype=np.float32) / 2)
        return Scaled(spread.astype(np.float32), relative)

    def _a_season_before(
        self, values: np.ndarray, positions: np.ndarray, season: int
    ) -> np.ndarray:
        earlier = self._last_season
        if earlier is None:
            earlier = np.full((season, values.shape[1]), np.nan)
        joined = np.vstack([earlier, values])
        self._last_season = joined[-season:]
        is_own = (positions >= season) | (positions == np.arange(len(values)))
        return np.where(is_own[:, None], joined[:-season], np.nan)

    def _sum(self, name: str, terms: np.ndarray, positions: np.ndarray) -> np.ndarray:
        """The decayed sum of each sequence's terms so far.

        It is a scan by doubling. In one cumulative sum, a large series would swamp the next.
        """
        sums = terms.astype(np.float64)
        sums[0] += _DECAY * self._sums.get(name, 0)
        for shift in 2 ** np.arange(int(positions.max()).bit_length()):
            sums[shift:] += sums[:-shift] * (_DECAY**shift * (positions[shift:, None] >= shift))
        self._sums[name] = sums[-1]
        return sums


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.where(denominator > 0, denominator, np.inf)


def filled_forward(
    values: np.ndarray, offsets: np.ndarray, before: np.ndarray | float
) -> np.ndarray:
    """In place, each NaN of (N, K) values becomes its sequence's last value, or else `before`."""
    starts = offsets[:-1]
    missing = np.isnan(values)
    values[starts] = np.where(missing[starts], before, values[starts])
    missing[starts] = False
    for index in np.flatnonzero(missing.any(axis=0)):
        gaps = np.flatnonzero(missing[:, index])
        # A run of gaps repeats the row before its first.
        run_starts = np.maximum.accumulate(gaps * (np.diff(gaps, prepend=-1) > 1))
        values[gaps, index] = values[run_starts - 1, index]
    return values
