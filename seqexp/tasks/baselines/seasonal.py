"""The errors of repeating the value a season before, and the season at which they dip."""

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.utils.randomness import generator

_LONGEST_SEASON = 1024
_MOST_VALUES = 30_000
_DIP = 0.8
"""A season's error is under this share of some shorter lag's, which a trend's or noise's is not."""
_DEVIATIONS = 3
"""In little data the errors wander by chance, so a dip must be deeper, and more are near."""
_NEAR = 1.1
"""The multiples of a season do about as well as it does, so the shortest near the best wins."""


def seasonal_errors(
    corpus: Corpus, values: np.ndarray, season: int
) -> tuple[np.ndarray, np.ndarray]:
    """(S, K) each sequence's sum and count of absolute changes over a season, as MASE needs.

    Args:
        values: (N, K), with NaN where one is not to be used.
    """
    starts = corpus.offsets[:-1]
    changes = np.abs(values - np.roll(values, season, axis=0))
    positions = np.arange(corpus.size) - starts.repeat(corpus.lengths)
    known = ~np.isnan(changes) & (positions >= season)[:, None]
    sums = np.add.reduceat(np.where(known, changes, 0), starts, dtype=np.float64)
    return sums, np.add.reduceat(known, starts, dtype=np.int64)


def find_season(train: Corpus, last: np.ndarray, following: np.ndarray) -> int | None:
    """The lag, in tokens, at which the squared error of repeating a value dips furthest.

    Args:
        following: (N, K) values after each token, with NaN where there is none.
    """
    count = min(train.size, max(200, _MOST_VALUES // last.shape[1]))
    token = np.sort(generator(0, 0, "season").choice(train.size, count, replace=False))
    token = token[~np.isnan(following[token]).all(axis=1)]
    if not len(token):
        return None
    position = token - train.offsets[train.offsets.searchsorted(token, "right") - 1]
    true = following[token]
    errors, counts = [], []
    # Half of the targets must have a whole season before them.
    for back in range(min(_LONGEST_SEASON, int(np.median(position)) + 1)):
        within = position >= back
        errors.append(np.nanmean((true[within] - last[token[within] - back]) ** 2))
        counts.append(within.sum())
    error = np.array(errors)
    lag = np.arange(1, len(errors) + 1)
    # A random walk has one independent change for each lag's worth of rows.
    spread = np.sqrt((2 + lag * count / train.size) / counts)
    dip = np.minimum(_DIP, np.exp(-_DEVIATIONS * spread))
    lowest_here = error <= np.append(error[1:], np.inf)
    dips = np.flatnonzero(lowest_here & (error < dip * np.maximum.accumulate(error)))
    if not len(dips):
        return None
    best = dips[error[dips].argmin()]
    near = _NEAR * np.exp(_DEVIATIONS * np.sqrt(2 / counts[best]))
    return int(dips[error[dips] <= near * error[best]][0]) + 1
