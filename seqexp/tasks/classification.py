"""A class for each sequence of a table or of arrays."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.labels import UNSEEN
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.classes import UNSEEN_NOTE, Judge, Name, Weights
from seqexp.tasks.heads import Classes
from seqexp.tasks.series import LabelTask
from seqexp.tasks.task import Scores

log = logging.getLogger(__name__)


class Classification(LabelTask):
    """The settings are described in `conf/task/classification.yaml`."""

    metrics = ("accuracy", "macro_f1", "auroc", "auprc")

    def __init__(
        self,
        codec: SeriesCodec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        class_weights: Weights = None,
        positive: Name | None = None,
    ) -> None:
        super().__init__(codec, backbone, embedding_size)
        self.judge = Judge(codec.label, class_weights, positive)
        self.head = Classes(self.pooled_size, self.judge.prior)

    def initialise(self) -> None:
        log.info("%s", self.judge.describe())

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return self.judge.loss(self.head(self.pool(y, lengths)), batch["label"])

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        return self.judge.score(self.head(self.pool(y, lengths)), batch["label"])

    def targets(self, corpus: Corpus) -> np.ndarray:
        return (corpus.sequences["label"] >= 0).astype(np.int64)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        unseen = int((corpus.sequences["label"] == UNSEEN).sum())
        return super().inspect(corpus, split) + Counter({UNSEEN_NOTE: unseen})

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true, chosen = corpus.sequences["label"], scores["likeliest"][:, 0]
        return {
            "reference": self.judge.names(true),
            "prediction": self.judge.names(chosen),
            **self.judge.columns(true, scores, np.arange(len(corpus)), len(corpus)),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        scores = self.judge.majority(corpus.sequences["label"])
        return "majority class", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        self.judge.draw(corpus.sequences["label"], scores, folder / "confusion.png", "sequences")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        scores = score()
        return (self.judge.prediction(scores, sequence) for sequence in range(len(corpus)))
