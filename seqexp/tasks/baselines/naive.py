"""Forecasts that repeat an earlier value or the mean, with quantiles from their training errors."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.tasks.objective import Scores
from seqexp.utils.randomness import generator

_BLOCK_VALUES = 1 << 25
_MOST_ORIGINS = 20_000
"""The quantiles come from so many training origins."""


@dataclass(frozen=True)
class NaiveForecast:
    """Repeats the value a `season` before, or with None the mean. Its scores are a forecaster's."""

    target: NextNumbers
    horizon: int
    season: int | None

    def scores(self, corpus: Corpus, train: Corpus, levels: Sequence[float]) -> Scores:
        gaps, origins = self._gaps(train, levels), np.flatnonzero(corpus.tokens["next_count"])
        changes = np.zeros((corpus.size, *gaps.shape), np.float32)
        for block in np.array_split(origins, 1 + len(origins) * gaps.size // _BLOCK_VALUES):
            spread = corpus.tokens["spread"][block, None, :, None]
            changes[block] = self._changes(corpus, block)[..., None] + spread * gaps
        return {"change": changes}

    def _changes(self, corpus: Corpus, origins: np.ndarray) -> np.ndarray:
        """(n, H, K) the forecasts from some origins, less the last known values."""
        last = self.target.last_values(corpus)
        if self.season:
            rows = origins[:, None] - (-np.arange(1, self.horizon + 1) % self.season)
            starts = corpus.offsets[:-1].repeat(corpus.lengths)[origins, None]
            # A series that began less than a season before repeats its last value.
            naive = last[np.where(rows >= starts, rows, origins[:, None])]
        else:
            naive = self._means(corpus)[origins, None].repeat(self.horizon, axis=1)
        return np.nan_to_num(naive - last[origins, None])

    def _means(self, corpus: Corpus) -> np.ndarray:
        """(N, K) each series' mean so far, or on a shared scale the training mean."""
        import pandas as pd

        if not self.target.own_scale:
            return np.tile(self.target.scale[0], (corpus.size, 1))
        sequence = np.arange(len(corpus)).repeat(corpus.lengths)
        by_series = pd.DataFrame(self.target.observed(corpus)).groupby(sequence)
        return np.asarray(by_series.expanding().mean())

    def _gaps(self, train: Corpus, levels: Sequence[float]) -> np.ndarray:
        """(H, K, Q) the training errors' quantiles in units of `spread`. None crosses zero."""
        if len(levels) == 1:
            return np.zeros((self.horizon, len(self.target.names), 1))
        origins = np.flatnonzero(train.tokens["next_count"])
        if len(origins) > _MOST_ORIGINS:
            origins = generator(0, 0, "origins").choice(origins, _MOST_ORIGINS, replace=False)
        errors = train.tokens["ahead"][origins] - self._changes(train, origins)
        spread = train.tokens["spread"][origins, None]
        errors /= np.where(spread > 0, spread, np.nan)
        errors[:, np.isnan(errors).all(axis=0)] = 0
        side = np.sign(np.array(levels) - 0.5)
        quantiles = np.moveaxis(np.nanquantile(errors, levels, axis=0), 0, 2)
        return np.asarray(side * (side * quantiles).clip(0))
