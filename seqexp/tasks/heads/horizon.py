"""Direct forecasts of several rows from every origin, as points or as quantiles.

An origin is the last row that a forecast has seen. Forecasts are (N, H, K, Q): for each origin,
step ahead, column and quantile. A point forecast has Q = 1.
"""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Gt, Lt
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import summarise
from seqexp.settings import Count
from seqexp.tasks.baselines.seasonal import seasonal_errors
from seqexp.tasks.heads.forecast import ForecastHead
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.horizon import draw_bands, draw_steps
from seqexp.utils.declarations import declares

log = logging.getLogger(__name__)


class HorizonLayer(nn.Linear):
    """Predicts (N, H, K, Q) changes from the last value.

    Each quantile lies a positive gap from the next one towards the median, so none can cross.
    The buffers keep, with the weights, what scoring needs of the training split.
    """

    levels: Tensor
    seasons: Tensor
    """The seasons of MASE and of the seasonal naive baseline. 1 is none."""
    naive_error: Tensor
    """(K,) the scale of MASE over all training sequences together."""

    def __init__(self, size: int, horizon: int, columns: int, levels: list[float]) -> None:
        super().__init__(size, horizon * columns * len(levels))
        self.shape = (horizon, columns, len(levels))
        self.wanted = levels
        self.median = levels.index(0.5)
        self.register_buffer("levels", torch.tensor(levels))
        self.register_buffer("seasons", torch.ones(2, dtype=torch.int64))
        self.register_buffer("naive_error", torch.ones(columns))
        self.register_load_state_dict_post_hook(_require_same_levels)

    def forward(self, x: Tensor) -> Tensor:
        raw = super().forward(x).to(self.weight.dtype).unflatten(1, self.shape)
        if len(self.wanted) == 1:
            return raw
        below, median, above = raw.tensor_split([self.median, self.median + 1], dim=-1)
        # The gaps start in the proportions of a normal distribution's, however many there are.
        usual = torch.special.ndtri(self.levels).diff()
        gaps = nn.functional.softplus(torch.cat([below, above], dim=-1)) * usual
        quantiles = [median]
        for gap in gaps.split(1, dim=-1)[self.median :]:
            quantiles.append(quantiles[-1] + gap)
        for gap in gaps.split(1, dim=-1)[: self.median][::-1]:
            quantiles.insert(0, quantiles[0] - gap)
        return torch.cat(quantiles, dim=-1)


def _require_same_levels(layer: HorizonLayer, _: Any) -> None:
    """Weights for other quantiles fit if they are as many, and would be given the wrong names."""
    stored = layer.levels.tolist()
    if not np.allclose(stored, layer.wanted, rtol=1e-6, atol=0):
        levels = ",".join(f"{level:g}" for level in stored)
        raise SeqexpError(f"These weights were trained for task.quantiles=[{levels}]. Keep those.")


class HorizonHead(ForecastHead):
    """A target is one known value, at one step from one origin.

    The settings are described in `conf/task/forecasting.yaml`.
    """

    metrics = ("rmse", "mae", "mase", "pinball", "coverage")
    loss_keys = ("task.horizon", "task.quantiles")
    tokenwise = True
    output: HorizonLayer

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[ForecastHead]:
        """Without any of its settings, the next row alone is forecast."""
        # To replace a subclass that defines methods would lose them.
        if declares(cls, "variant") and not any(map(settings.get, cls.target_keys)):
            return ForecastHead
        return cls

    def __init__(
        self,
        target: NextNumbers,
        size: int,
        horizon: Count | None = None,
        quantiles: list[Annotated[float, Gt(0), Lt(1)]] | None = None,
        season: Count | None = None,
    ) -> None:
        if quantiles and 0.5 not in quantiles:
            raise SeqexpError("task.quantiles needs 0.5, which is the point forecast. Add it.")
        self.horizon = horizon or 1
        self.season = season
        self.has_quantiles = bool(quantiles)
        self.levels = sorted(set(quantiles or [0.5]))
        super().__init__(target, size)

    def make_layer(self, size: int, columns: int) -> nn.Linear:
        return HorizonLayer(size, self.horizon, columns, self.levels)

    def fit_scoring(self, train: Corpus) -> None:
        longest = int(train.lengths.max())
        if longest <= self.horizon:
            raise SeqexpError(
                f"task.horizon={self.horizon} needs a training sequence of more rows than that, "
                f"and the longest has {longest:,}. Lower it."
            )
        naive_season = self.season or 1
        if naive_season == 1:
            naive_season = super().naive_season(train)
        season = self.season or naive_season
        sums, counts = seasonal_errors(train, self.observed(train), season)
        self.output.seasons.copy_(torch.tensor([season, naive_season]))
        self.output.naive_error.copy_(torch.tensor(sums.sum(axis=0) / counts.sum(axis=0).clip(1)))
        how = "task.season" if self.season else "from the training split; task.season sets it"
        log.info("MASE has a season of %s row(s) (%s).", f"{season:,}", how)

    def presented(self, corpus: Corpus) -> Corpus:
        """Add the field `ahead` (N, H, K), which is NaN where a value is no target.

        A training sequence ends at the cut-off, so its targets do too.
        """
        following = corpus.tokens["next"]
        origins = np.flatnonzero(self._is_origin(corpus))
        ends = corpus.offsets[1:].repeat(corpus.lengths)
        ahead = np.full((corpus.size, self.horizon, following.shape[1]), np.nan, np.float32)
        for step in range(self.horizon):
            origins = origins[origins + step < ends[origins]]
            ahead[origins, step] = following[origins + step]
        counts = (~np.isnan(ahead)).sum(axis=(1, 2), dtype=np.int32)
        return replace(corpus, tokens=corpus.tokens | {"ahead": ahead, "next_count": counts})

    def _history(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the known values that are never scored: earlier splits', and each first row."""
        unscored = np.isnan(np.roll(corpus.tokens["next"], 1, axis=0))
        unscored[corpus.offsets[:-1]] = True
        return np.where(unscored, self.observed(corpus), np.nan)

    def _is_origin(self, corpus: Corpus) -> np.ndarray:
        """(N,) true from the history's last row on. An earlier origin's future was trained on."""
        token = np.arange(corpus.size)
        known = np.where(np.isnan(self._history(corpus)).all(axis=1), 0, token)
        return token >= np.maximum.reduceat(known, corpus.offsets[:-1]).repeat(corpus.lengths)

    def _scales(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """(S, K) each series' scale for MASE, and whether its history gave that."""
        sums, counts = seasonal_errors(corpus, self._history(corpus), int(self.output.seasons[0]))
        pooled = self.output.naive_error.cpu().numpy()
        return np.where(counts > 0, sums / counts.clip(1), pooled), counts > 0

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        stored = int(self.output.seasons[0])
        if self.season not in (None, stored):
            raise SeqexpError(
                f"This run's MASE has a season of {stored}, and another needs its training data. "
                "Leave task.season as it was."
            )
        if split == "train":
            return Counter()
        scales, from_history = self._scales(corpus)
        scored = np.logical_or.reduceat(~np.isnan(corpus.tokens["next"]), corpus.offsets[:-1])
        pooled = "series with too few earlier rows, whose MASE takes the training split's scale"
        left_out = "series left out of MASE, whose scale is zero or unknown"
        masks = {pooled: ~from_history & (scales > 0), left_out: scales == 0}
        return +Counter({note: int((mask & scored).sum()) for note, mask in masks.items()})

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        last = batch.real(self.history_field).index_select(1, self.columns)
        standard = last[:, None, :, None] + self.output(torch.cat([y, last], dim=1))
        true = batch.real("ahead")[..., None]
        losses = self._losses(true.nan_to_num() - standard, self.output.levels) * ~true.isnan()
        return {"loss": losses.mean(dim=3).sum(dim=(1, 2)), "standard": standard}

    def _losses(self, errors: Any, levels: Any) -> Any:
        """The pinball loss, or the squared error, of tensors or arrays of true minus forecast."""
        return abs(errors) / 2 + (levels - 0.5) * errors if self.has_quantiles else errors**2

    def _sums_by_step(self, corpus: Corpus, forecasts: np.ndarray) -> Iterator[Scores]:
        """For each step ahead in turn, each sequence's sums."""
        sequence_of = np.arange(len(corpus)).repeat(corpus.lengths)
        scales, _ = self._scales(corpus)
        for step in range(self.horizon):
            true = corpus.tokens["ahead"][:, step]
            origin, column = np.nonzero(~np.isnan(true))
            sequence = sequence_of[origin]
            scale = scales[sequence, column]
            errors = true[origin, column, None].astype(float) - forecasts[origin, step, column]
            absolute = np.abs(errors[:, self.output.median])
            terms = {
                "targets": np.ones(len(origin)),
                "loss": self._losses(errors, np.array(self.levels)).mean(axis=1),
                "absolute_error": absolute * self.unit,
                "squared_error": (absolute * self.unit) ** 2,
                "scaled_error": absolute / np.where(scale > 0, scale, np.inf),
                "scaled_targets": scale > 0,
            }
            if self.has_quantiles:
                terms["pinball"] = terms["loss"] * self.unit
            if len(self.levels) > 1:
                terms["covered"] = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
            yield {name: np.bincount(sequence, term, len(corpus)) for name, term in terms.items()}

    def _metrics_by_step(self, corpus: Corpus, forecasts: np.ndarray) -> list[dict[str, float]]:
        return [summarise(self.metrics, sums) for sums in self._sums_by_step(corpus, forecasts)]

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        sums: dict[str, Any] = {}
        for step in self._sums_by_step(corpus, scores["standard"]):
            sums = {name: sums.get(name, 0) + step[name] for name in step if name != "targets"}
        return sums

    def breakdowns(self, corpus: Corpus, scores: Scores) -> dict[str, list[dict[str, float]]]:
        steps = self._metrics_by_step(corpus, scores["standard"])
        return {"by_step_ahead": [{"step": n, **metrics} for n, metrics in enumerate(steps, 1)]}

    def naive_season(self, train: Corpus) -> int:
        return int(self.output.seasons[1])

    def _naive_points(self, corpus: Corpus, season: int | None) -> np.ndarray:
        """(N, H, K, Q) with the naive forecast at every quantile."""
        forecasts = np.empty((corpus.size, *self.output.shape), np.float32)
        for step in range(self.horizon):
            forecasts[:, step] = self.naive(corpus, season, step + 1)[..., None]
        return forecasts

    def naive_scores(self, train: Corpus, corpus: Corpus, season: int | None) -> Scores:
        """The naive forecast is the median. The others add quantiles of its training errors."""
        forecasts = self._naive_points(corpus, season)
        if len(self.levels) == 1:
            return {"standard": forecasts}
        side = np.sign(np.array(self.levels) - 0.5)
        for step in range(self.horizon):
            by_column = (train.tokens["ahead"][:, step] - self.naive(train, season, step + 1)).T
            for column, errors in enumerate(by_column):
                known = errors[~np.isnan(errors)]
                if len(known):
                    gaps = (side * np.quantile(known, self.levels)).clip(0)
                    forecasts[:, step, column] += side * gaps
        return {"standard": forecasts}

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        names = self.target.names
        sequence = int(self.targets(corpus).argmax())
        forecasts = corpus.by_sequence(scores["standard"])[sequence]
        draw_bands(
            self.in_units(corpus.by_sequence(self.observed(corpus))[sequence]),
            lambda origin: self.in_units(forecasts[origin].swapaxes(-1, -2)),
            np.flatnonzero(corpus.by_sequence(corpus.tokens["next_count"])[sequence]),
            self.levels if self.has_quantiles else [],
            names,
            corpus.name(sequence),
            folder / "forecasts.png",
        )
        if self.horizon == 1:
            return

        seasons = {"last value": 1, "training mean": None}
        if self.output.seasons[1] > 1:
            seasons["seasonal naive"] = int(self.output.seasons[1])
        curves = {"model": self._metrics_by_step(corpus, scores["standard"])}
        for name, season in seasons.items():
            curves[name] = self._metrics_by_step(corpus, self._naive_points(corpus, season))
        unit = names[0] if len(names) == 1 else "training deviations"
        draw_steps(curves, self.levels[-1] - self.levels[0], unit, folder / "steps.png")

    def prediction(self, forecast: np.ndarray) -> dict[str, Any]:
        """From (H, K, Q), a list of H values for each column."""
        quantiles = [self.by_column(forecast[..., q]) for q in range(len(self.levels))]
        line: dict[str, Any] = {"prediction": quantiles[self.output.median]}
        if self.has_quantiles:
            line["quantiles"] = dict(zip(map(str, self.levels), quantiles, strict=True))
        return line
