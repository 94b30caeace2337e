"""The next value of a table's or an array's numeric columns."""

import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.errors import SeqexpError, some
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.amounts import error_columns, squared_error
from seqexp.tasks.fits import draw_forecasts
from seqexp.tasks.series import SeriesTask
from seqexp.tasks.task import Scores, TokenTask

log = logging.getLogger(__name__)


class Forecasting(SeriesTask, TokenTask):
    """The head gives the change from the last known value, and a target is one known next value.

    The loss is the squared error in training deviations. So are the metrics, unless there is only
    one column, whose unit they then have.
    """

    predicts_next = True
    metrics = ("rmse", "mae")
    counted = "next_count"

    def __init__(
        self, codec: SeriesCodec, backbone: BackboneFactory, embedding_size: Count = 16
    ) -> None:
        if not codec.forecast:
            raise SeqexpError(_nothing_to_forecast(codec))
        super().__init__(codec, backbone, embedding_size, extra=2 * codec.forecasts_label)
        self.source = "past" if codec.forecasts_label else "values"
        self.places: Tensor
        self.register_buffer("places", torch.tensor(codec.forecast_places), persistent=False)
        self.head = nn.Linear(self.backbone.output_size + len(self.places), len(self.places))

    def initialise(self) -> None:
        unit = "its own unit" if len(self.places) == 1 else "training deviations"
        log.info("Forecasting %s, with errors in %s.", some(self.codec.forecast, 12), unit)

    def inputs(self, batch: Batch) -> list[Tensor]:
        return super().inputs(batch) + ([batch["past"]] if self.codec.forecasts_label else [])

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        last, true = batch.real(self.source).index_select(1, self.places), batch.real("next")
        standard = last + self.head(torch.cat([y, last], dim=1))
        return {"loss": squared_error(standard, true).sum(dim=1), "standard": standard}

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        unit = self.codec.forecast_scale[1, 0] if len(self.places) == 1 else 1.0
        return error_columns(scores["standard"], corpus.tokens["next"], corpus.offsets, unit)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Whichever of two guesses is better on the training split."""

        def guesses(own: Corpus) -> dict[str, dict[str, Any]]:
            last = own.tokens[self.source][:, self.codec.forecast_places]
            both = {"last value": last, "training mean": np.zeros_like(last)}
            return {name: self.outputs(own, {"standard": guess}) for name, guess in both.items()}

        name, _ = min(guesses(train).items(), key=lambda guess: guess[1]["loss"].sum())
        return name, guesses(corpus)[name]

    def _restored(self, standard: np.ndarray) -> np.ndarray:
        mean, deviation = self.codec.forecast_scale
        return standard * deviation + mean

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        sequence = int(self.targets(corpus).argmax())
        true, predicted = (
            self._restored(corpus.by_sequence(values)[sequence])
            for values in (corpus.tokens["next"], scores["standard"])
        )
        name, path = corpus.name(sequence), folder / "forecasts.png"
        draw_forecasts(true, predicted, self.codec.forecast, name, path)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The values that follow each sequence's last token."""
        forecasts = self._restored(score()["standard"][corpus.offsets[1:] - 1])
        past = corpus.by_sequence(corpus.tokens[self.source])
        for sequence, values in enumerate(forecasts.tolist()):
            if self.codec.forecasts_label and past[sequence][:, 1].all():
                yield self.lacks_past(corpus, sequence)
            else:
                yield {"prediction": dict(zip(self.codec.forecast, values, strict=True))}


def _nothing_to_forecast(codec: SeriesCodec) -> str:
    other = "name numeric columns with dataset.forecast=[NAME,...]"
    if codec.label_column is None:
        return f"No numeric column changes within a training sequence. Add one, or {other}."
    if codec.tag.scale is None:
        return (
            f"task=forecasting needs numbers, and {codec.label_column} holds "
            f"{codec.tag.words() or 'nothing'}. Use task=next_tag for the next class, or {other}."
        )
    return (
        f"{codec.label_column} never changes within a training sequence, so it has no next value "
        f"to forecast. Use task=regression, or {other}."
    )
