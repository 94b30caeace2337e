"""The head for the next row's numbers. Its loss is the squared error, in training deviations."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextNumbers
from seqexp.errors import some
from seqexp.tasks.baselines.seasonal import find_season, seasonal_naive
from seqexp.tasks.heads.head import TokenHead
from seqexp.tasks.heads.labelled import no_history
from seqexp.tasks.heads.numbers import error_sums, squared_error
from seqexp.tasks.objective import Scores
from seqexp.tasks.plots.numbers import draw_forecasts
from seqexp.tasks.protocols import Baseline

log = logging.getLogger(__name__)


class ForecastHead(TokenHead):
    """Predicts the change from the last known value. A target is one known next value.

    The metrics are in standard deviations too, unless there is only one column.
    """

    predicts = NextNumbers
    metrics: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    counted = "next_count"
    tokenwise = True
    target_keys = ("horizon", "quantiles", "season")
    season: int | None = None
    columns: Tensor

    def __init__(self, target: NextNumbers, size: int) -> None:
        super().__init__()
        self.target = target
        self.history_field = "values" if target.is_input else "past"
        self.unit = target.scale[1, 0] if len(target.columns) == 1 else 1.0
        self.output = self.make_layer(size + len(target.columns), len(target.columns))
        self.register_buffer("columns", torch.tensor(target.columns), persistent=False)

    def make_layer(self, size: int, columns: int) -> nn.Linear:
        return nn.Linear(size, columns)

    def initialise(self) -> None:
        unit = "its own unit" if len(self.target.columns) == 1 else "training deviations"
        log.info("Forecasting %s, with errors in %s.", some(self.target.names, 12), unit)

    @classmethod
    def feedback_size(cls, target: NextNumbers) -> int:
        return 0 if target.is_input else 2

    def feedback(self, batch: Batch) -> list[Tensor]:
        return [] if self.target.is_input else [batch["past"]]

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        last = batch.real(self.history_field).index_select(1, self.columns)
        standard = last + self.output(torch.cat([y, last], dim=1))
        losses = squared_error(standard, batch.real("next")).sum(dim=1)
        return {"loss": losses, "standard": standard}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return error_sums(scores["standard"], corpus.tokens["next"], corpus.offsets, self.unit)

    def last_values(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the last known value of each forecast column, at each token."""
        return corpus.tokens[self.history_field][:, self.target.columns]

    def observed(self, corpus: Corpus) -> np.ndarray:
        """(N, K) each row's values, with NaN where one is missing."""
        tokens, target = corpus.tokens, self.target
        missing = tokens["missing"][:, target.columns] if target.is_input else tokens["past"][:, 1:]
        return np.where(missing, np.nan, self.last_values(corpus))

    def naive(self, corpus: Corpus, season: int | None, step: int = 1) -> np.ndarray:
        """(N, K) the values a season before that step ahead, or with None the training mean."""
        last = self.last_values(corpus)
        return seasonal_naive(corpus, last, season, step) if season else np.zeros_like(last)

    def naive_scores(self, train: Corpus, corpus: Corpus, season: int | None) -> Scores:
        return {"standard": self.naive(corpus, season)}

    def naive_season(self, train: Corpus) -> int:
        """The season of the seasonal naive forecast, or 1 if there is none."""
        return find_season(train, self.last_values(train), train.tokens["next"]) or 1

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "last value", self.outputs(corpus, self.naive_scores(train, corpus, 1))

    def baselines(self, data: Data) -> Iterator[Baseline]:
        train, test = data.splits["train"], data.splits["test"]
        yield Baseline("training mean", self.naive_scores(train, test, None))
        season = self.naive_season(train)
        if season > 1:
            how = "is task.season" if season == self.season else "was found in the training split"
            note = f"The season of {season:,} rows {how}."
            yield Baseline("seasonal naive", self.naive_scores(train, test, season), [note])

    def in_units(self, standard: np.ndarray) -> np.ndarray:
        mean, deviation = self.target.scale
        return standard * deviation + mean

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        true = self.in_units(corpus.by_sequence(corpus.tokens["next"])[sequence])
        predicted = self.in_units(corpus.by_sequence(scores["standard"])[sequence])
        path = folder / "forecasts.png"
        draw_forecasts(true, predicted, self.target.names, corpus.name(sequence), path)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The values that follow each sequence's last token."""
        observed = corpus.by_sequence(self.observed(corpus))
        for sequence, forecast in enumerate(score()["standard"][corpus.offsets[1:] - 1]):
            if not self.target.is_input and np.isnan(observed[sequence]).all():
                yield no_history(corpus, sequence, self.target.names[0])
            else:
                yield self.prediction(forecast)

    def prediction(self, forecast: np.ndarray) -> dict[str, Any]:
        return {"prediction": self.by_column(forecast)}

    def by_column(self, standard: np.ndarray) -> dict[str, Any]:
        """(..., K) values in the data's units, under their columns' names."""
        return dict(zip(self.target.names, self.in_units(standard).T.tolist(), strict=True))
