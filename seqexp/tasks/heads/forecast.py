"""The head for the next row's numbers.

An origin is the last row that a forecast has seen. A forecast is a change from the last known
value, in the data's unit, so that float32 holds it precisely whatever the size of the series.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.data.scaling import FEATURES, LEAST_SEASONAL_SHARE, SEASONAL_FEATURES, RunningScale
from seqexp.errors import some
from seqexp.tasks.baselines.naive import NaiveForecast
from seqexp.tasks.baselines.seasonal import find_season, seasonal_errors
from seqexp.tasks.heads.anchor import SeasonalAnchor
from seqexp.tasks.heads.head import TokenHead
from seqexp.tasks.heads.known import KnownAhead
from seqexp.tasks.heads.labelled import no_history
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.horizon import draw_bands
from seqexp.tasks.protocols import Baseline

log = logging.getLogger(__name__)

_RELATIVE = FEATURES + SEASONAL_FEATURES
_MOST_DIRECT = 16
"""The head reads the features of at most so many columns directly. Its weights for them grow with
the square of their number, and would swamp the forecast with noise."""


class ForecastHead(TokenHead):
    """A target is one known value, at one step from one origin. The loss is its squared error.

    The score `change` is (N, H, K, Q): for each origin, step ahead, column and quantile. Here H
    and Q are 1. The metrics are in standard deviations, unless there is only one column.
    """

    predicts = NextNumbers
    metrics: tuple[str, ...] = ("rmse", "mae")
    counted = "next_count"
    tokenwise = True
    optional_parts = ("known",)
    target_keys = ("horizon", "quantiles", "season")
    horizon = 1
    season: int | None = None
    period = 1
    """The season that the model uses, which may have been found in the training split."""
    has_quantiles = False
    levels: Sequence[float] = (0.5,)
    columns: Tensor

    def __init__(self, target: NextNumbers, size: int) -> None:
        super().__init__()
        self.target = target
        self.history_field = "values" if target.is_input else "past"
        self.mean, self.deviation = target.scale
        if target.own_scale:
            self.loss_keys = (*self.loss_keys, "dataset.own_scale")
        self.mean_name = "mean so far" if target.own_scale else "training mean"
        count = len(target.columns)
        self.metric_unit = self.deviation if count > 1 else np.ones(1)
        self.direct = count * _RELATIVE if count <= _MOST_DIRECT else 0
        width = size + (self.direct if target.own_scale else count)
        self.output = self.make_layer(width, count)
        self.anchor = SeasonalAnchor(width, count, self.horizon) if target.own_scale else None
        self.known = KnownAhead(target, width, self.horizon)
        self.register_buffer("columns", torch.tensor(target.columns), persistent=False)

    def make_layer(self, size: int, columns: int) -> nn.Linear:
        return nn.Linear(size, columns)

    def initialise(self) -> None:
        unit = "its own unit" if len(self.target.columns) == 1 else "training deviations"
        scale = "each series on its own scale" if self.target.own_scale else "on a shared scale"
        log.info("Forecasting %s, %s, with errors in %s.", some(self.target.names, 12), scale, unit)

    @classmethod
    def feedback_size(cls, target: NextNumbers) -> int:
        return 0 if target.is_input else 2 + _RELATIVE * target.own_scale

    def feedback(self, batch: Batch) -> list[Tensor]:
        if self.target.is_input:
            return []
        return [batch["past"], batch["relative"]] if self.target.own_scale else [batch["past"]]

    def presenter(self) -> Callable[[Corpus], Corpus]:
        return partial(self.presented, scale=RunningScale(self.period))

    def presented(self, corpus: Corpus, scale: RunningScale | None = None) -> Corpus:
        """Add `ahead` (N, H, K), the true changes, with NaN where a value is no target.

        The layer's output is in units of `spread` (N, K), which only the past decides. The loss
        is in units of `unit` (N, K), which is one for a whole series and never moves a forecast.
        """
        last = self.target.last_values(corpus)
        following = corpus.tokens["next"] * self.deviation + self.mean
        if self.target.own_scale:
            following = np.where(np.isnan(following), np.nan, np.roll(last, -1, axis=0))
            following[corpus.offsets[1:] - 1] = np.nan  # A truncated sequence has a next value.
        origins = np.flatnonzero(self.is_origin(corpus))
        ends = corpus.offsets[1:].repeat(corpus.lengths)
        ahead = np.full((corpus.size, self.horizon, len(self.mean)), np.nan, np.float32)
        for step in range(self.horizon):
            origins = origins[origins + step < ends[origins]]
            ahead[origins, step] = following[origins + step] - last[origins]
        counts = (~np.isnan(ahead)).sum(axis=(1, 2), dtype=np.int32)

        unit = self._units(corpus, self.period).astype(np.float32).repeat(corpus.lengths, axis=0)
        fields = {"ahead": ahead, "next_count": counts, "unit": unit, "spread": unit}
        fields |= self.known.fields(corpus)
        if self.anchor is not None:
            fields |= self._on_own_scale(corpus, scale or RunningScale(self.period))
            fields |= self.anchor.fields(corpus, last, self.period)
        return replace(corpus, tokens=corpus.tokens | fields)

    def _on_own_scale(self, corpus: Corpus, scale: RunningScale) -> dict[str, Any]:
        spread, relative = scale(self.target.observed(corpus), corpus.offsets)
        inputs = corpus.tokens[self.history_field].copy()
        # Without the level, a series of a size that training never had is nothing new.
        inputs[:, self.target.columns] = 0
        for column, slots in self.target.seasonal_slots.items():
            inputs[:, slots] = relative[:, column, FEATURES:]
        relative = relative.reshape(corpus.size, -1)
        return {self.history_field: inputs, "spread": spread, "relative": relative}

    def _units(self, corpus: Corpus, season: int) -> np.ndarray:
        """(S, K) each whole series' mean absolute change over a season, or else over a step."""
        units = np.tile(self.deviation, (len(corpus), 1))
        if not self.target.own_scale:
            return units
        observed = self.target.observed(corpus)
        sums, _ = seasonal_errors(corpus, self.target.last_values(corpus), 1)
        changes = np.add.reduceat(~np.isnan(observed), corpus.offsets[:-1], dtype=np.int64) - 1
        units = np.where(sums > 0, sums / changes.clip(1), units)
        sums, counts = seasonal_errors(corpus, observed, season)
        seasonal = (sums / counts.clip(1)).clip(LEAST_SEASONAL_SHARE * units)
        return np.where((counts > 0) & (season > 1), seasonal, units)

    def history(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the known values that are never scored: earlier splits', and each first row."""
        unscored = np.isnan(np.roll(corpus.tokens["next"], 1, axis=0))
        unscored[corpus.offsets[:-1]] = True
        return np.where(unscored, self.target.observed(corpus), np.nan)

    def is_origin(self, corpus: Corpus) -> np.ndarray:
        """(N,) true from the history's last row on. An earlier origin's future was trained on."""
        token = np.arange(corpus.size)
        known = np.where(np.isnan(self.history(corpus)).all(axis=1), 0, token)
        return token >= np.maximum.reduceat(known, corpus.offsets[:-1]).repeat(corpus.lengths)

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        if self.target.own_scale:
            latest = batch.real("relative")[:, : self.direct]
        else:
            latest = batch.real(self.history_field).index_select(1, self.columns)
        x = torch.cat([y, latest], dim=1)
        output = self.output(x)
        if output.ndim == 2:
            output = output[:, None, :, None]
        spread = batch.real("spread")[:, None, :, None]
        if self.anchor is not None:
            anchor = self.anchor(x, batch, self.period)[..., None]
            output = output + anchor / spread.where(spread > 0, torch.inf)
        change = self.known(x, output, batch) * spread
        true = batch.real("ahead")[..., None]
        errors = (true.nan_to_num() - change) / batch.real("unit")[:, None, :, None]
        losses = self.losses(errors * ~true.isnan())
        return {"loss": losses.mean(dim=3).sum(dim=(1, 2)), "change": change}

    def losses(self, errors: Any) -> Any:
        """From a tensor or an array (..., Q) of true minus forecast."""
        return errors**2

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true = corpus.tokens["ahead"][:, 0].astype(float)
        errors = np.where(np.isnan(true), 0, true - scores["change"][:, 0, :, 0])
        terms = {
            "loss": (errors / corpus.tokens["unit"]) ** 2,
            "absolute_error": np.abs(errors / self.metric_unit),
            "squared_error": (errors / self.metric_unit) ** 2,
        }
        return {name: corpus.by_sequence(term.sum(axis=1)).sums() for name, term in terms.items()}

    def in_units(self, corpus: Corpus, changes: np.ndarray, origins: np.ndarray) -> np.ndarray:
        """(n, H, Q, K) the forecasts from some origins. Without a value they are the mean."""
        last = np.nan_to_num(self.target.last_values(corpus)[origins], nan=self.mean)
        return last[:, None, None] + changes[origins].swapaxes(2, 3)

    def naive_scores(self, train: Corpus, corpus: Corpus, season: int | None) -> Scores:
        return NaiveForecast(self.target, self.horizon, season).scores(corpus, train, self.levels)

    def naive_season(self, train: Corpus) -> int:
        """The season of the seasonal naive forecast, or 1 if there is none."""
        units = self._units(train, 1).repeat(train.lengths, axis=0)
        following = np.roll(self.target.observed(train), -1, axis=0)
        following[train.offsets[1:] - 1] = np.nan
        return find_season(train, self.target.last_values(train) / units, following / units) or 1

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "last value", self.outputs(corpus, self.naive_scores(train, corpus, 1))

    def baselines(self, data: Data) -> Iterator[Baseline]:
        train, test = data.splits["train"], data.splits["test"]
        yield Baseline(self.mean_name, self.naive_scores(train, test, None))
        season = self.naive_season(train)
        if season > 1:
            how = "is task.season" if season == self.season else "was found in the training split"
            note = f"The season of {season:,} steps {how}."
            yield Baseline("seasonal naive", self.naive_scores(train, test, season), [note])

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        rows = np.arange(*corpus.offsets[sequence : sequence + 2])
        draw_bands(
            self.target.observed(corpus)[rows],
            self.in_units(corpus, scores["change"], rows),
            np.flatnonzero(corpus.tokens["next_count"][rows]),
            self.levels if self.has_quantiles else [],
            self.target,
            corpus.tokens["time"][rows] if self.target.calendar else None,
            corpus.name(sequence),
            folder / "forecasts.png",
        )

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The values that follow each sequence's origin."""
        observed = corpus.by_sequence(self.target.observed(corpus))
        origins, times = self.known.origins(corpus, observed.values)
        forecasts = self.in_units(corpus, score()["change"], origins)
        for sequence, forecast in enumerate(forecasts):
            values = observed[sequence]
            if (self.target.known or not self.target.is_input) and np.isnan(values).all():
                yield no_history(corpus, sequence, self.target.names[0])
            elif self.target.known and (error := self.known.shortfall(corpus, sequence, values)):
                yield {"error": error}
            else:
                yield self.prediction(forecast, times[sequence])

    def prediction(self, forecast: np.ndarray, times: list[Any]) -> dict[str, Any]:
        """From (H, Q, K) values, and their H times if they have any."""
        line = {"time": times[0]} if times else {}
        return line | {"prediction": self.by_column(forecast[0, 0])}

    def by_column(self, values: np.ndarray) -> dict[str, Any]:
        """(..., K) values under their columns' names."""
        return dict(zip(self.target.names, values.T.tolist(), strict=True))
