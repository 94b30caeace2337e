"""A number for each sequence of a table or of arrays."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.labels import UNLABELLED
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.errors import SeqexpError, some
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.amounts import error_columns, squared_error
from seqexp.tasks.fits import draw_scatter
from seqexp.tasks.series import LabelTask
from seqexp.tasks.task import Scores


class Regression(LabelTask):
    """The loss is the squared error in training deviations. The metrics are in the label's unit."""

    metrics = ("rmse", "mae", "r2")

    def __init__(
        self, codec: SeriesCodec, backbone: BackboneFactory, embedding_size: Count = 16
    ) -> None:
        super().__init__(codec, backbone, embedding_size)
        if codec.label.scale is None:
            raise SeqexpError(
                f"task=regression needs numbers, and the labels include {codec.label.words()}. "
                "Mend them, or use task=classification."
            )
        self.mean, self.deviation = codec.label.scale
        self.head = nn.Linear(self.pooled_size, 1)

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return self.score(y, lengths, batch)["loss"]

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        standard = self.head(self.pool(y, lengths))[:, 0]
        true = ((batch["amount"] - self.mean) / self.deviation).float()
        return {"loss": squared_error(standard, true), "standard": standard}

    def targets(self, corpus: Corpus) -> np.ndarray:
        return (~np.isnan(corpus.sequences["amount"])).astype(np.int64)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        worded = (corpus.sequences["label"] != UNLABELLED) & ~self.targets(corpus).astype(bool)
        if worded.any():
            names = some(map(corpus.name, np.flatnonzero(worded).tolist()))
            raise SeqexpError(f"task=regression needs numbers. Mend the label of {names}.")
        return super().inspect(corpus, split)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true, standard = corpus.sequences["amount"], scores["standard"].astype(np.float64)
        each = np.arange(len(corpus) + 1)
        return {
            "reference": true,
            "prediction": standard * self.deviation + self.mean,
            **error_columns(standard, (true - self.mean) / self.deviation, each, self.deviation),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        return "training mean", self.outputs(corpus, {"standard": np.zeros(len(corpus))})

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        outputs, name = self.outputs(corpus, scores), self.codec.label_column or "label"
        path = folder / "scatter.png"
        draw_scatter(outputs["reference"], outputs["prediction"], name, path, "sequences")
