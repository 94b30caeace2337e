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
    """Gives the change from the last known value. A target is one known next value.

    The metrics are in standard deviations too, unless there is only one column.
    """

    predicts = NextNumbers
    metrics: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    counted = "next_count"
    tokenwise = True
    target_keys = ("horizon", "quantiles", "season")
    columns: Tensor

    def __init__(self, target: NextNumbers, size: int) -> None:
        super().__init__()
        self.target, self.source = target, "values" if target.is_input else "past"
        self.unit = target.scale[1, 0] if len(target.places) == 1 else 1.0
        self.output = self.make_layer(size + len(target.places), len(target.places))
        self.register_buffer("columns", torch.tensor(target.places), persistent=False)

    def make_layer(self, size: int, columns: int) -> nn.Linear:
        return nn.Linear(size, columns)

    def initialise(self) -> None:
        unit = "its own unit" if len(self.target.places) == 1 else "training deviations"
        log.info("Forecasting %s, with errors in %s.", some(self.target.names, 12), unit)

    @classmethod
    def feedback_size(cls, target: NextNumbers) -> int:
        return 0 if target.is_input else 2

    def feedback(self, batch: Batch) -> list[Tensor]:
        return [] if self.target.is_input else [batch["past"]]

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        last = batch.real(self.source).index_select(1, self.columns)
        standard = last + self.output(torch.cat([y, last], dim=1))
        return {
            "loss": squared_error(standard, batch.real("next")).sum(dim=1),
            "standard": standard,
        }

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return error_sums(scores["standard"], corpus.tokens["next"], corpus.offsets, self.unit)

    def last_values(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the last known value of each forecast column, at each token."""
        return corpus.tokens[self.source][:, self.target.places]

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Whichever of two guesses is better on the training split."""

        def guesses(split: Corpus) -> dict[str, dict[str, Any]]:
            last = self.last_values(split)
            both = {"last value": last, "training mean": np.zeros_like(last)}
            return {name: self.outputs(split, {"standard": guess}) for name, guess in both.items()}

        name, _ = min(guesses(train).items(), key=lambda guess: guess[1]["loss"].sum())
        return name, guesses(corpus)[name]

    def baselines(self, data: Data) -> Iterator[Baseline]:
        train, test = data.splits["train"], data.splits["test"]
        last = self.last_values(test)
        yield Baseline("last value", {"standard": last})
        yield Baseline("training mean", {"standard": np.zeros_like(last)})
        season = find_season(train, self.last_values(train), train.tokens["next"])
        if season:
            note = f"The season of {season:,} rows was found in the training split."
            yield Baseline(
                "seasonal naive", {"standard": seasonal_naive(test, last, season)}, [note]
            )

    def in_units(self, standard: np.ndarray) -> np.ndarray:
        mean, deviation = self.target.scale
        return standard * deviation + mean

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        true, predicted = (
            self.in_units(corpus.by_sequence(values)[sequence])
            for values in (corpus.tokens["next"], scores["standard"])
        )
        name, path = corpus.name(sequence), folder / "forecasts.png"
        draw_forecasts(true, predicted, self.target.names, name, path)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The values that follow each sequence's last token."""
        forecasts = self.in_units(score()["standard"][corpus.offsets[1:] - 1])
        past = corpus.by_sequence(corpus.tokens[self.source])
        for sequence, values in enumerate(forecasts.tolist()):
            if not self.target.is_input and past[sequence][:, 1].all():
                yield no_history(corpus, sequence, self.target.names[0])
            else:
                yield {"prediction": dict(zip(self.target.names, values, strict=True))}
