"""Tagging each token with the label of the next one."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.labels import UNLABELLED
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.models.backbone import BackboneFactory
from seqexp.settings import Count
from seqexp.tasks.classes import Name, Weights
from seqexp.tasks.markov import Markov
from seqexp.tasks.tagging import Tagging
from seqexp.tasks.task import Scores


class NextTag(Tagging):
    """A token's own label is known by then, so it is an input."""

    predicts_next = True
    counted = "next_tagged"
    field = "next_tag"

    def __init__(
        self,
        codec: SeriesCodec,
        backbone: BackboneFactory,
        embedding_size: Count = 16,
        class_weights: Weights = None,
        positive: Name | None = None,
    ) -> None:
        super().__init__(codec, backbone, embedding_size, class_weights, positive)
        # It lies under `head`, so that the two are replaced together where the labels change.
        self.head.past = nn.Embedding(1 + len(codec.tag.classes), embedding_size, padding_idx=0)

    def inputs(self, batch: Batch) -> list[Tensor]:
        past = self.head.get_submodule("past")((batch["past_tag"] + 1).clamp(min=0))
        return [*super().inputs(batch), past]

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Labels tend to repeat, so copying the last one would beat the majority class."""
        unknown = len(self.judge.classes)

        def pairs(own: Corpus) -> tuple[np.ndarray, np.ndarray]:
            past = own.tokens["past_tag"]
            return np.where(past < 0, unknown, past), own.tokens[self.field]

        before, after = pairs(train)
        chain = Markov(before[after >= 0], after[after >= 0], unknown + 1)
        return "Markov chain", self.outputs(corpus, self.judge.markov(chain, *pairs(corpus)))

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The label that follows each sequence's last token."""
        scores, past = score(), corpus.by_sequence(corpus.tokens["past_tag"])
        for sequence, stop in enumerate(corpus.offsets[1:]):
            if (past[sequence] == UNLABELLED).all():
                yield self.lacks_past(corpus, sequence)
            else:
                yield self.judge.prediction(scores, stop - 1)
