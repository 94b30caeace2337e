"""A class for each token of a table or of arrays."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.labels import UNLABELLED, UNSEEN
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.classes import UNSEEN_NOTE, Judge, Name, Weights
from seqexp.tasks.heads import Classes
from seqexp.tasks.series import SeriesTask, require_tags, rows_of
from seqexp.tasks.task import Scores, TokenTask

log = logging.getLogger(__name__)


class Tagging(SeriesTask, TokenTask):
    """The settings are described in `conf/task/tagging.yaml`."""

    metrics = ("accuracy", "macro_f1", "auroc", "auprc")
    counted = "tagged"
    field = "tag"
    """Holds each token's target."""

    def __init__(
        self,
        codec: SeriesCodec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        class_weights: Weights = None,
        positive: Name | None = None,
    ) -> None:
        require_tags(codec)
        super().__init__(codec, backbone, embedding_size, embedding_size * self.predicts_next)
        self.judge = Judge(codec.tag, class_weights, positive)
        self.head = Classes(self.backbone.output_size, self.judge.prior)

    def initialise(self) -> None:
        log.info("%s", self.judge.describe())

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.judge.loss(self.head(y), batch.real(self.field))

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        return self.judge.score(self.head(y), batch.real(self.field))

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        true = corpus.tokens[self.field]
        counts = {
            "tokens with no label to predict, not scored": int((true == UNLABELLED).sum()),
            UNSEEN_NOTE: int((true == UNSEEN).sum()),
        }
        return +Counter(counts)

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true, count = corpus.tokens[self.field], len(corpus)

        def lists(ids: np.ndarray) -> list[list[str | None]]:
            return [own.tolist() for own in np.split(self.judge.names(ids), corpus.offsets[1:-1])]

        return {
            "reference": lists(true),
            "prediction": lists(scores["likeliest"][:, 0]),
            **self.judge.columns(true, scores, np.repeat(np.arange(count), corpus.lengths), count),
        }

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        scores = self.judge.majority(corpus.tokens[self.field])
        return "majority class", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        self.judge.draw(corpus.tokens[self.field], scores, folder / "confusion.png", "tokens")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """Lists in order of time."""
        scores = score()
        for sequence in range(len(corpus)):
            tokens = range(*corpus.offsets[sequence : sequence + 2])
            each = [self.judge.prediction(scores, token) for token in tokens]
            yield rows_of(corpus, sequence) | {key: [one[key] for one in each] for key in each[0]}
