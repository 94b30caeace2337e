"""Direct forecasts of several steps from every origin, as points or as quantiles."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
from annotated_types import Gt, Lt
from torch import Tensor, nn

from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import summarise
from seqexp.settings import AUTO, Count
from seqexp.tasks.baselines.naive import NaiveForecast
from seqexp.tasks.baselines.seasonal import seasonal_errors
from seqexp.tasks.heads.forecast import ForecastHead
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.horizon import draw_steps
from seqexp.utils.declarations import declares

log = logging.getLogger(__name__)


class HorizonLayer(nn.Linear):
    """Predicts (N, H, K, Q) changes. A point forecast has Q = 1.

    Each quantile lies a positive gap from the next one towards the median, so none can cross.
    The buffers keep, with the weights, what scoring needs of the training split.
    """

    levels: Tensor
    seasons: Tensor
    """The season of MASE, and that of the model and the seasonal naive baseline. 1 is none."""
    naive_error: Tensor
    """(K,) the scale of MASE over all training sequences together, in their deviations."""

    def __init__(self, size: int, horizon: int, columns: int, levels: Sequence[float]) -> None:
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
    """The settings are described in `conf/task/forecasting.yaml`."""

    metrics = ("rmse", "mae", "mase", "smape", "pinball", "coverage")
    loss_keys = ("task.horizon", "task.quantiles", "task.origins")
    tokenwise = True
    output: HorizonLayer

    @classmethod
    def variant(cls, settings: Mapping[str, Any]) -> type[ForecastHead]:
        """Without any of its settings, the next row alone is forecast."""
        # To replace a subclass that defines methods would lose them.
        is_plain = all(settings.get(key) in (None, [], AUTO) for key in cls.target_keys)
        if declares(cls, "variant") and is_plain:
            return ForecastHead
        return cls

    def __init__(
        self,
        target: NextNumbers,
        size: int,
        horizon: Count | None = None,
        quantiles: list[Annotated[float, Gt(0), Lt(1)]] | Literal["auto"] | None = "auto",
        season: Count | None = None,
        origins: Literal["last", "all"] | None = None,
    ) -> None:
        if isinstance(quantiles, str):
            quantiles = [0.1, 0.5, 0.9] if horizon else None
        if quantiles and 0.5 not in quantiles:
            raise SeqexpError("task.quantiles needs 0.5, which is the point forecast. Add it.")
        self.horizon = horizon or 1
        self.season = season
        self.origins = origins
        # All series are validated on one stretch of time, which may happen to suit an early model.
        self.margin = 0.05 if horizon and origins != "all" else 0.0
        self.has_quantiles = bool(quantiles)
        self.levels = sorted(set(quantiles or [0.5]))
        super().__init__(target, size)
        self.register_load_state_dict_post_hook(HorizonHead._recall_period)

    def _recall_period(self, *_: Any) -> None:
        """A step must not wait for the device, so the season is kept on the host too."""
        self.period = int(self.output.seasons[1])

    def is_origin(self, corpus: Corpus) -> np.ndarray:
        """A split that follows earlier rows may have one origin for each series.

        It lies a horizon before the series' last target, but never within the history.
        """
        every = super().is_origin(corpus)
        starts, rows = corpus.offsets[:-1], np.arange(corpus.size)
        history_end = starts + np.add.reduceat(~every, starts, dtype=np.int64)
        if self.origins == "all" or (history_end == starts).all():
            return every
        has_target = ~np.isnan(corpus.tokens["next"]).all(axis=1)
        first = np.minimum.reduceat(np.where(has_target, rows, corpus.size), starts)
        last = np.maximum.reduceat(np.where(has_target, rows, 0), starts)
        if self.origins is None and (last - first >= self.horizon).any():
            return every
        return rows == np.maximum(history_end, last + 1 - self.horizon).repeat(corpus.lengths)

    def make_layer(self, size: int, columns: int) -> nn.Linear:
        return HorizonLayer(size, self.horizon, columns, self.levels)

    def fit_scoring(self, train: Corpus) -> None:
        longest = int(train.lengths.max())
        if longest <= self.horizon:
            raise SeqexpError(
                f"task.horizon={self.horizon} needs a training sequence of more rows than that, "
                f"and the longest has {longest:,}. Lower it."
            )
        # A season of 1 is MASE's alone, so the model still looks for one.
        self.period = self.season or 1
        if self.period == 1:
            self.period = super().naive_season(train)
        season = self.season or self.period
        sums, counts = seasonal_errors(train, self.target.observed(train), season)
        self.output.seasons.copy_(torch.tensor([season, self.period]))
        pooled = sums.sum(axis=0) / counts.sum(axis=0).clip(1) / self.deviation
        self.output.naive_error.copy_(torch.tensor(pooled))
        how = "task.season" if self.season else "from the training split; task.season sets it"
        log.info("MASE has a season of %s step(s) (%s).", f"{season:,}", how)

    def _scales(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """(S, K) each series' scale for MASE, and whether its history gave that."""
        season = int(self.output.seasons[0])
        sums, counts = seasonal_errors(corpus, self.history(corpus), season)
        other = self.output.naive_error.cpu().numpy() * self.deviation
        if self.target.own_scale:
            all_sums, all_counts = seasonal_errors(corpus, self.target.observed(corpus), season)
            other = all_sums / all_counts.clip(1)
        return np.where(counts > 0, sums / counts.clip(1), other), counts > 0

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        stored = int(self.output.seasons[0])
        if self.season not in (None, stored):
            raise SeqexpError(
                f"This run's MASE has a season of {stored}, and another needs its training data. "
                "Leave task.season as it was."
            )
        if split == "train":
            return Counter()
        origins = np.add.reduceat(corpus.tokens["next_count"] > 0, corpus.offsets[:-1], dtype=int)
        if self.origins == "last" and origins.max() > 1:
            raise SeqexpError(
                f"task.origins=last needs a split by time, and the {split} split holds whole "
                "series. Set dataset.split_by=time, or task.origins=all."
            )
        scales, from_history = self._scales(corpus)
        scored = np.logical_or.reduceat(~np.isnan(corpus.tokens["next"]), corpus.offsets[:-1])
        source = "all their rows" if self.target.own_scale else "the training split"
        pooled = f"series with too few earlier rows, whose MASE takes the scale of {source}"
        left_out = "series left out of MASE, whose scale is zero or unknown"
        masks = {pooled: ~from_history & (scales > 0), left_out: scales == 0}
        return +Counter({note: int((mask & scored).sum()) for note, mask in masks.items()})

    def losses(self, errors: Any) -> Any:
        """The pinball loss, if there are quantiles."""
        if not self.has_quantiles:
            return errors**2
        levels = self.output.levels if isinstance(errors, Tensor) else np.array(self.levels)
        return abs(errors) / 2 + (levels - 0.5) * errors

    def _sums_by_step(self, corpus: Corpus, changes: np.ndarray) -> Iterator[Scores]:
        """For each step ahead in turn, each sequence's sums. `changes` may have one quantile."""
        sequence_of = np.arange(len(corpus)).repeat(corpus.lengths)
        scales, _ = self._scales(corpus)
        last, origins = self.target.last_values(corpus), np.flatnonzero(corpus.tokens["next_count"])
        for step in range(self.horizon):
            true = corpus.tokens["ahead"][:, step]
            among, column = np.nonzero(~np.isnan(true[origins]))
            origin = origins[among]
            sequence = sequence_of[origin]
            scale = scales[sequence, column]
            unit = corpus.tokens["unit"][origin, column]
            errors = true[origin, column, None].astype(float) - changes[origin, step, column]
            errors = np.broadcast_to(errors, (len(origin), len(self.levels)))
            absolute = np.abs(errors[:, self.output.median])
            value = last[origin, column] + true[origin, column]
            size = (np.abs(value) + np.abs(value - errors[:, self.output.median])) / 2
            terms = {
                "smape": absolute / np.where(size > 0, size, np.inf),
                "targets": np.ones(len(origin)),
                "loss": self.losses(errors / unit[:, None]).mean(axis=1),
                "absolute_error": absolute / self.metric_unit[column],
                "squared_error": (absolute / self.metric_unit[column]) ** 2,
                "scaled_error": absolute / np.where(scale > 0, scale, np.inf),
                "scaled_targets": scale > 0,
            }
            if self.has_quantiles:
                terms["pinball"] = terms["loss"] * unit / self.metric_unit[column]
            if len(self.levels) > 1:
                terms["covered"] = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
            yield {name: np.bincount(sequence, term, len(corpus)) for name, term in terms.items()}

    def _metrics_by_step(self, corpus: Corpus, forecasts: np.ndarray) -> list[dict[str, float]]:
        return [summarise(self.metrics, sums) for sums in self._sums_by_step(corpus, forecasts)]

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        sums: dict[str, Any] = {}
        for step in self._sums_by_step(corpus, scores["change"]):
            sums = {name: sums.get(name, 0) + step[name] for name in step if name != "targets"}
        return sums

    def breakdowns(self, corpus: Corpus, scores: Scores) -> dict[str, list[dict[str, float]]]:
        steps = self._metrics_by_step(corpus, scores["change"])
        return {"by_step_ahead": [{"step": n, **metrics} for n, metrics in enumerate(steps, 1)]}

    def naive_season(self, train: Corpus) -> int:
        return self.period

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        super().draw(corpus, scores, folder)
        if self.horizon == 1:
            return

        seasons = {"last value": 1, self.mean_name: None}
        if self.period > 1:
            seasons["seasonal naive"] = self.period
        curves = {"model": self._metrics_by_step(corpus, scores["change"])}
        for name, season in seasons.items():
            naive = NaiveForecast(self.target, self.horizon, season).scores(corpus, corpus, [0.5])
            curves[name] = self._metrics_by_step(corpus, naive["change"])
        unit = self.target.names[0] if len(self.target.names) == 1 else "training deviations"
        draw_steps(curves, self.levels[-1] - self.levels[0], unit, folder / "steps.png")

    def prediction(self, forecast: np.ndarray, times: list[Any]) -> dict[str, Any]:
        """From (H, Q, K), a list of H values for each column."""
        quantiles = [self.by_column(forecast[:, q]) for q in range(len(self.levels))]
        line: dict[str, Any] = {"time": times} if times else {}
        line["prediction"] = quantiles[self.output.median]
        if self.has_quantiles:
            line["quantiles"] = dict(zip(map(str, self.levels), quantiles, strict=True))
        return line
