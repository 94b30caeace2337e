"""A number for each token of a table or of arrays, such as a machine's remaining life."""

from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.errors import SeqexpError
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.amounts import error_columns, squared_error
from seqexp.tasks.fits import draw_scatter
from seqexp.tasks.series import SeriesTask, require_tags, rows_of
from seqexp.tasks.task import Scores, TokenTask


class TokenRegression(SeriesTask, TokenTask):
    """The loss is the squared error in training deviations. The metrics are in the label's unit."""

    metrics = ("rmse", "mae")
    counted = "measured"

    def __init__(
        self, codec: SeriesCodec, backbone: BackboneFactory, embedding_size: Count = 16
    ) -> None:
        require_tags(codec)
        if codec.tag.scale is None:
            raise SeqexpError(
                f"task=token_regression needs numbers, and the labels include {codec.tag.words()}. "
                "Mend them, or use task=tagging."
            )
        super().__init__(codec, backbone, embedding_size)
        self.mean, self.deviation = codec.tag.scale
        self.head = nn.Linear(self.backbone.output_size, 1)

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.score(y, batch)["loss"]

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        standard = self.head(y)[:, 0].float()
        return {"loss": squared_error(standard, batch.real("measure")), "standard": standard}

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        unmeasured = int((~corpus.tokens["measured"]).sum())
        return +Counter({"tokens with no number to predict, not scored": unmeasured})

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true = corpus.tokens["measure"]
        return error_columns(scores["standard"], true, corpus.offsets, self.deviation)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "training mean", self.outputs(corpus, {"standard": np.zeros(corpus.size)})

    def _restored(self, standard: np.ndarray) -> np.ndarray:
        return standard.astype(np.float64) * self.deviation + self.mean

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        true, predicted = map(self._restored, (corpus.tokens["measure"], scores["standard"]))
        name = self.codec.label_column or "tag"
        draw_scatter(true, predicted, name, folder / "scatter.png", "tokens")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """A list in order of time."""
        predicted = corpus.by_sequence(self._restored(score()["standard"]))
        for sequence in range(len(corpus)):
            yield {**rows_of(corpus, sequence), "prediction": predicted[sequence].tolist()}
