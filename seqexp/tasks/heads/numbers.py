"""Heads for numbers: that of a sequence, of each token, or the next row's.

The loss is the squared error, in standard deviations of the training split.
"""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus, Ragged
from seqexp.data.kinds import NextNumbers
from seqexp.data.targets import Number, TokenNumber
from seqexp.errors import some
from seqexp.tasks.baselines.seasonal import find_season, seasonal_naive
from seqexp.tasks.heads.head import PooledHead, TokenHead, lacks_past, places_of
from seqexp.tasks.task import Baseline, Scores
from seqexp.utils.pictures import caption, picture

log = logging.getLogger(__name__)

_MOST_COLUMNS = 5
_MOST_TOKENS = 150


class NumberHead(PooledHead):
    """The metrics are in the label's unit."""

    predicts = Number
    inline = True
    metrics = ("rmse", "mae", "r2")

    def __init__(self, target: Number, size: int) -> None:
        super().__init__(size)
        self.name, self.mean, self.deviation = target.name, target.mean, target.deviation
        self.head = nn.Linear(self.pooled_size, 1)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return self.score(y, lengths, batch)["loss"]

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        standard = self.head(self.vector(y, lengths, batch))[:, 0]
        true = ((batch["amount"] - self.mean) / self.deviation).float()
        return {"loss": _squared_error(standard, true), "standard": standard}

    def targets(self, corpus: Corpus) -> np.ndarray:
        return (~np.isnan(corpus.sequences["amount"])).astype(np.int64)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        unlabelled = int(np.isnan(corpus.sequences["amount"]).sum())
        return +Counter({"sequences without a label, not scored": unlabelled})

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true, standard = corpus.sequences["amount"], scores["standard"].astype(np.float64)
        each = np.arange(len(corpus) + 1)
        return {
            "reference": true,
            "prediction": standard * self.deviation + self.mean,
            **_error_columns(standard, (true - self.mean) / self.deviation, each, self.deviation),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "training mean", self.outputs(corpus, {"standard": np.zeros(len(corpus))})

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        outputs, name = self.outputs(corpus, scores), self.name
        path = folder / "scatter.png"
        _draw_scatter(outputs["reference"], outputs["prediction"], name, path, "sequences")


class TokenNumberHead(TokenHead):
    """The metrics are in the label's unit."""

    predicts = TokenNumber
    inline = True
    metrics = ("rmse", "mae")
    counted = "measured"

    def __init__(self, target: TokenNumber, size: int) -> None:
        super().__init__()
        self.name, self.mean, self.deviation = target.name, target.mean, target.deviation
        self.head = nn.Linear(size, 1)

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        standard = self.head(y)[:, 0].float()
        return {"loss": _squared_error(standard, batch.real("measure")), "standard": standard}

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        unmeasured = int((~corpus.tokens["measured"]).sum())
        return +Counter({"tokens with no number to predict, not scored": unmeasured})

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true = corpus.tokens["measure"]
        return _error_columns(scores["standard"], true, corpus.offsets, self.deviation)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "training mean", self.outputs(corpus, {"standard": np.zeros(corpus.size)})

    def _restored(self, standard: np.ndarray) -> np.ndarray:
        return standard.astype(np.float64) * self.deviation + self.mean

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        true, predicted = map(self._restored, (corpus.tokens["measure"], scores["standard"]))
        _draw_scatter(true, predicted, self.name, folder / "scatter.png", "tokens")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """A list in order of time."""
        predicted = corpus.by_sequence(self._restored(score()["standard"]))
        for sequence in range(len(corpus)):
            yield {**places_of(corpus, sequence), "prediction": predicted[sequence].tolist()}


class ForecastHead(TokenHead):
    """Gives the change from the last known value. A target is one known next value.

    The metrics are in standard deviations too, unless there is only one column.
    """

    predicts = NextNumbers
    inline = True
    metrics: ClassVar[tuple[str, ...]] = ("rmse", "mae")
    counted = "next_count"

    def __init__(self, target: NextNumbers, size: int) -> None:
        super().__init__()
        self.target, self.source = target, "values" if target.is_input else "past"
        self.unit = target.scale[1, 0] if len(target.places) == 1 else 1.0
        self.head = self.layer(size + len(target.places), len(target.places))
        self.head.register_buffer("places", torch.tensor(target.places), persistent=False)

    def layer(self, size: int, columns: int) -> nn.Linear:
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
        last, true = (
            batch.real(self.source).index_select(1, self.head.get_buffer("places")),
            batch.real("next"),
        )
        standard = last + self.head(torch.cat([y, last], dim=1))
        return {"loss": _squared_error(standard, true).sum(dim=1), "standard": standard}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return _error_columns(scores["standard"], corpus.tokens["next"], corpus.offsets, self.unit)

    def last_values(self, corpus: Corpus) -> np.ndarray:
        """(N, K) the last known value of each forecast column, at each token."""
        return corpus.tokens[self.source][:, self.target.places]

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Whichever of two guesses is better on the training split."""

        def guesses(own: Corpus) -> dict[str, dict[str, Any]]:
            last = self.last_values(own)
            both = {"last value": last, "training mean": np.zeros_like(last)}
            return {name: self.outputs(own, {"standard": guess}) for name, guess in both.items()}

        name, _ = min(guesses(train).items(), key=lambda guess: guess[1]["loss"].sum())
        return name, guesses(corpus)[name]

    def baselines(self, data: Data) -> Iterator[Baseline]:
        train, test = data.splits["train"], data.splits["test"]
        last = self.last_values(test)
        yield Baseline("last value", {"standard": last})
        yield Baseline("training mean", {"standard": np.zeros_like(last)})
        if season := find_season(train, self.last_values(train), train.tokens["next"]):
            note = f"The season of {season:,} rows was found in the training split."
            yield Baseline(
                "seasonal naive", {"standard": seasonal_naive(test, last, season)}, [note]
            )

    def _restored(self, standard: np.ndarray) -> np.ndarray:
        mean, deviation = self.target.scale
        return standard * deviation + mean

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        true, predicted = (
            self._restored(corpus.by_sequence(values)[sequence])
            for values in (corpus.tokens["next"], scores["standard"])
        )
        name, path = corpus.name(sequence), folder / "forecasts.png"
        _draw_forecasts(true, predicted, self.target.names, name, path)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The values that follow each sequence's last token."""
        forecasts = self._restored(score()["standard"][corpus.offsets[1:] - 1])
        past = corpus.by_sequence(corpus.tokens[self.source])
        for sequence, values in enumerate(forecasts.tolist()):
            if not self.target.is_input and past[sequence][:, 1].all():
                yield lacks_past(corpus, sequence, self.target.names[0])
            else:
                yield {"prediction": dict(zip(self.target.names, values, strict=True))}


def _squared_error(predicted: Tensor, true: Tensor) -> Tensor:
    """A true value of NaN is no target, but a predicted NaN stays one."""
    return (predicted - true.nan_to_num()).square() * ~true.isnan()


def _error_columns(
    predicted: np.ndarray, true: np.ndarray, offsets: np.ndarray, unit: float
) -> dict[str, np.ndarray]:
    """From (N,) or (N, K) values, the sums for the sequences that start at `offsets[:-1]`."""
    errors = np.where(np.isnan(true), 0, predicted.astype(np.float64) - true).reshape(len(true), -1)
    loss, absolute = (Ragged(e.sum(axis=1), offsets).sums() for e in (errors**2, np.abs(errors)))
    return {"loss": loss, "absolute_error": absolute * unit, "squared_error": loss * unit**2}


def _draw_scatter(
    true: np.ndarray, predicted: np.ndarray, name: str, path: Path, noun: str
) -> None:
    with picture(path, (5, 5)) as figure:
        axes, name = figure.subplots(), caption(name, 40)
        axes.scatter(true, predicted, s=14 if len(true) < 2000 else 4, alpha=0.4, linewidths=0)
        axes.axline((float(np.nanmean(true)),) * 2, slope=1, color="grey", linewidth=1)
        title = f"{np.isfinite(true).sum():,} test {noun}"
        axes.set(xlabel=f"true {name}", ylabel=f"predicted {name}", title=title)


def _draw_forecasts(
    true: np.ndarray, predicted: np.ndarray, names: Sequence[str], sequence: str, path: Path
) -> None:
    """The last targets of one sequence. Row t of both (T, K) arrays is about token t + 1."""
    names, targets = names[:_MOST_COLUMNS], np.flatnonzero(~np.isnan(true).all(axis=1))
    shown = np.arange(targets[0], targets[-1] + 1)[-_MOST_TOKENS:]
    with picture(path, (8, 1.2 + 1.5 * len(names))) as figure:
        panels = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
        for column, (axes, name) in enumerate(zip(panels, names, strict=True)):
            axes.plot(shown + 2, true[shown, column], "k.", label="true")
            axes.plot(shown + 2, predicted[shown, column], label="forecast from the tokens before")
            axes.set_ylabel(caption(name, 20))
        panels[0].set_title(f"Test sequence {caption(sequence, 60)}")
        panels[-1].set_xlabel("token")
        figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=2, frameon=False)
