"""Direct forecasts of several rows from every origin, as points or as quantiles.

An origin is the last row that a forecast has seen. Forecasts are (N, H, K, Q): for each origin,
step ahead, column and quantile. A point forecast has Q = 1.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Gt, Lt
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import summarise
from seqexp.settings import Count
from seqexp.tasks.baselines.seasonal import find_season, seasonal_errors, seasonal_naive
from seqexp.tasks.heads.forecast import ForecastHead
from seqexp.tasks.heads.labelled import no_history
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.horizon import draw_bands, draw_steps
from seqexp.tasks.protocols import Baseline

log = logging.getLogger(__name__)

Guess = Callable[[Corpus, int], np.ndarray]
"""A simple model's (N, K) forecasts of one step ahead, which counts from 1."""


class HorizonLayer(nn.Linear):
    """Gives (N, H, K, Q) changes from the last value.

    Each quantile lies a positive gap from the next one towards the median, so none can cross.
    The buffers keep, with the weights, what scoring needs of the training split.
    """

    levels: Tensor
    seasons: Tensor
    """That of MASE, and that of the seasonal naive baseline. 1 is none."""
    naive_error: Tensor
    """(K,) the scale of MASE over all training sequences together."""

    def __init__(self, size: int, horizon: int, columns: int, levels: list[float]) -> None:
        super().__init__(size, horizon * columns * len(levels))
        self.shape, self.wanted = (horizon, columns, len(levels)), levels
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
    if not np.allclose(stored := layer.levels.tolist(), layer.wanted, rtol=1e-6, atol=0):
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
        return cls if any(map(settings.get, cls.target_keys)) else ForecastHead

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
        self.horizon, self.season, self.has_quantiles = horizon or 1, season, bool(quantiles)
        self.levels = sorted(set(quantiles or [0.5]))
        super().__init__(target, size)

    def make_layer(self, size: int, columns: int) -> nn.Linear:
        return HorizonLayer(size, self.horizon, columns, self.levels)

    def fit_scoring(self, train: Corpus) -> None:
        if (longest := int(train.lengths.max())) <= self.horizon:
            raise SeqexpError(
                f"task.horizon={self.horizon} needs a training sequence of more rows than that, "
                f"and the longest has {longest:,}. Lower it."
            )
        naive_season = self.season or 1
        if naive_season == 1:
            naive_season = find_season(train, self.last_values(train), train.tokens["next"]) or 1
        season = self.season or naive_season
        sums, counts = seasonal_errors(train, self._observed(train), season)
        self.output.seasons.copy_(torch.tensor([season, naive_season]))
        self.output.naive_error.copy_(torch.tensor(sums.sum(axis=0) / counts.sum(axis=0).clip(1)))
        how = "task.season" if self.season else "from the training split; task.season sets it"
        log.info("MASE has a season of %s row(s) (%s).", f"{season:,}", how)

    def presented(self, corpus: Corpus) -> Corpus:
        """With `ahead` (N, H, K), which is NaN where a value is no target.

        A training sequence ends at the cut-off, so its targets do too.
        """
        following, origins = corpus.tokens["next"], np.flatnonzero(self._is_origin(corpus))
        ends = corpus.offsets[1:].repeat(corpus.lengths)
        ahead = np.full((corpus.size, self.horizon, following.shape[1]), np.nan, np.float32)
        for step in range(self.horizon):
            origins = origins[origins + step < ends[origins]]
            ahead[origins, step] = following[origins + step]
        counts = (~np.isnan(ahead)).sum(axis=(1, 2), dtype=np.int32)
        return replace(corpus, tokens=corpus.tokens | {"ahead": ahead, "next_count": counts})

    def _observed(self, corpus: Corpus) -> np.ndarray:
        """(N, K) each row's own values, with NaN where one is missing."""
        tokens, target = corpus.tokens, self.target
        missing = tokens["missing"][:, target.places] if target.is_input else tokens["past"][:, 1:]
        return np.where(missing, np.nan, self.last_values(corpus))

    def _history(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the values that are known and never scored: those of earlier splits, and a
        sequence's first."""
        unscored = np.isnan(np.roll(corpus.tokens["next"], 1, axis=0))
        unscored[corpus.offsets[:-1]] = True
        return np.where(unscored, self._observed(corpus), np.nan)

    def _is_origin(self, corpus: Corpus) -> np.ndarray:
        """(N,) From an origin further back, the model would have trained on what came next."""
        token = np.arange(corpus.size)
        known = np.where(np.isnan(self._history(corpus)).all(axis=1), 0, token)
        return token >= np.maximum.reduceat(known, corpus.offsets[:-1]).repeat(corpus.lengths)

    def _scales(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        """(S, K) each series' scale for MASE, and whether that is its own."""
        sums, counts = seasonal_errors(corpus, self._history(corpus), int(self.output.seasons[0]))
        pooled = self.output.naive_error.cpu().numpy()
        return np.where(counts > 0, sums / counts.clip(1), pooled), counts > 0

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        if self.season not in (None, stored := int(self.output.seasons[0])):
            raise SeqexpError(
                f"This run's MASE has a season of {stored}, and another needs its training data. "
                "Leave task.season as it was."
            )
        if split == "train":
            return Counter()
        scales, own = self._scales(corpus)
        scored = np.logical_or.reduceat(~np.isnan(corpus.tokens["next"]), corpus.offsets[:-1])
        kinds = {
            "series with too few earlier rows, whose MASE takes the training split's scale": (
                ~own & (scales > 0)
            ),
            "series left out of MASE, whose scale is zero or unknown": scales == 0,
        }
        return +Counter({what: int((which & scored).sum()) for what, which in kinds.items()})

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        last = batch.real(self.source).index_select(1, self.columns)
        standard = last[:, None, :, None] + self.output(torch.cat([y, last], dim=1))
        true = batch.real("ahead")[..., None]
        losses = self._losses(true.nan_to_num() - standard, self.output.levels) * ~true.isnan()
        return {"loss": losses.mean(dim=3).sum(dim=(1, 2)), "standard": standard}

    def _losses(self, errors: Any, levels: Any) -> Any:
        """The pinball loss, or the squared error, of tensors or arrays of true less forecast."""
        return abs(errors) / 2 + (levels - 0.5) * errors if self.has_quantiles else errors**2

    def _steps(
        self, corpus: Corpus, forecast: Callable[[int], np.ndarray]
    ) -> Iterator[dict[str, np.ndarray]]:
        """For each step in turn, each sequence's sums. `forecast` gives a step's (N, K, Q)."""
        owner = np.arange(len(corpus)).repeat(corpus.lengths)
        scales, unit = self._scales(corpus)[0], self.unit
        for step in range(self.horizon):
            true = corpus.tokens["ahead"][:, step]
            origin, column = np.nonzero(~np.isnan(true))
            own, scale = owner[origin], scales[owner[origin], column]
            errors = true[origin, column, None].astype(float) - forecast(step)[origin, column]
            absolute = np.abs(errors[:, self.output.median])
            terms = {
                "targets": np.ones(len(own)),
                "loss": self._losses(errors, np.array(self.levels)).mean(axis=1),
                "absolute_error": absolute * unit,
                "squared_error": (absolute * unit) ** 2,
                "scaled_error": absolute / np.where(scale > 0, scale, np.inf),
                "scaled_targets": scale > 0,
            }
            if self.has_quantiles:
                terms["pinball"] = terms["loss"] * unit
            if len(self.levels) > 1:
                terms["covered"] = (errors[:, 0] >= 0) & (errors[:, -1] <= 0)
            yield {name: np.bincount(own, term, len(corpus)) for name, term in terms.items()}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        sums: dict[str, Any] = {}
        for step in self._steps(corpus, lambda step: scores["standard"][:, step]):
            sums = {name: sums.get(name, 0) + step[name] for name in step if name != "targets"}
        return sums

    def breakdowns(self, corpus: Corpus, scores: Scores) -> dict[str, list[dict[str, float]]]:
        steps = enumerate(self._steps(corpus, lambda step: scores["standard"][:, step]), 1)
        return {"by_step_ahead": [{"step": n, **summarise(self.metrics, own)} for n, own in steps]}

    def _guesses(self) -> dict[str, Guess]:
        guesses: dict[str, Guess] = {
            "last value": lambda own, _: self.last_values(own),
            "training mean": lambda own, _: np.zeros_like(own.tokens["next"]),
        }
        if (season := int(self.output.seasons[1])) > 1:
            guesses["seasonal naive"] = lambda own, step: seasonal_naive(
                own, self.last_values(own), season, step
            )
        return guesses

    def _with_quantiles(self, guess: Guess, train: Corpus, corpus: Corpus) -> np.ndarray:
        """The guess is the median. The rest add quantiles of its training errors at that step."""
        forecasts = np.empty((corpus.size, *self.output.shape), np.float32)
        side = np.sign(np.array(self.levels) - 0.5)
        for step in range(self.horizon):
            forecasts[:, step] = guess(corpus, step + 1)[..., None]
            if not side.any():
                continue
            for column, errors in enumerate(
                (train.tokens["ahead"][:, step] - guess(train, step + 1)).T
            ):
                if len(known := errors[~np.isnan(errors)]):
                    gaps = (side * np.quantile(known, self.levels)).clip(0)
                    forecasts[:, step, column] += side * gaps
        return forecasts

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        standard = self._with_quantiles(self._guesses()["last value"], train, corpus)
        return "last value", self.outputs(corpus, {"standard": standard})

    def baselines(self, data: Data) -> Iterator[Baseline]:
        season = int(self.output.seasons[1])
        how = "is task.season" if season == self.season else "was found in the training split"
        notes = {"seasonal naive": [f"The season of {season:,} rows {how}."]}
        for name, guess in list(self._guesses().items())[1:]:
            standard = self._with_quantiles(guess, data.splits["train"], data.splits["test"])
            yield Baseline(name, {"standard": standard}, notes.get(name, ()))

    def _by_quantile(self, forecasts: np.ndarray) -> np.ndarray:
        """From (..., K, Q) to (..., Q, K), in the data's units."""
        return self.in_units(forecasts.swapaxes(-1, -2))

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence, standard = int(self.targets(corpus).argmax()), scores["standard"]
        true, counts, forecasts = (
            corpus.by_sequence(values)[sequence]
            for values in (self._observed(corpus), corpus.tokens["next_count"], standard)
        )
        draw_bands(
            self.in_units(true),
            lambda origin: self._by_quantile(forecasts[origin]),
            np.flatnonzero(counts),
            self.levels if self.has_quantiles else [],
            self.target.names,
            corpus.name(sequence),
            folder / "forecasts.png",
        )
        if self.horizon == 1:
            return

        def errors(forecast: Callable[[int], np.ndarray]) -> list[dict[str, float]]:
            return [summarise(self.metrics, own) for own in self._steps(corpus, forecast)]

        def point(guess: Guess) -> Callable[[int], np.ndarray]:
            return lambda step: guess(corpus, step + 1)[..., None].repeat(len(self.levels), 2)

        baselines = {name: errors(point(guess)) for name, guess in self._guesses().items()}
        model, names = errors(lambda step: standard[:, step]), self.target.names
        unit = names[0] if len(names) == 1 else "training deviations"
        draw_steps(model, baselines, self.levels[-1] - self.levels[0], unit, folder / "steps.png")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """Lists of the values that follow each sequence's last token."""
        forecasts = self._by_quantile(score()["standard"][corpus.offsets[1:] - 1])
        observed, names = corpus.by_sequence(self._observed(corpus)), self.target.names
        for sequence, own in enumerate(forecasts):
            if not self.target.is_input and np.isnan(observed[sequence]).all():
                yield no_history(corpus, sequence, names[0])
                continue
            each = [dict(zip(names, q, strict=True)) for q in own.transpose(1, 2, 0).tolist()]
            line: dict[str, Any] = {"prediction": each[self.output.median]}
            if self.has_quantiles:
                line["quantiles"] = dict(zip(map(str, self.levels), each, strict=True))
            yield line
