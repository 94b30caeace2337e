"""Where a head's labels lie: one for a sequence, for each token, or for each next token.

The kind of label is the other axis, which a `Scorer` holds. A concrete head names one of each.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from seqexp.batching.batch import Batch, HostWork, real_indices
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Sentences, TableRows
from seqexp.models.backbone import FeatureMap
from seqexp.tasks.baselines.convolutions import RandomConvolutions, RocketBaseline
from seqexp.tasks.baselines.features import features_of
from seqexp.tasks.baselines.linear import LinearBaseline
from seqexp.tasks.heads.head import Head, SequenceHead, TokenHead, Upstream
from seqexp.tasks.heads.scorer import Items, Scorer
from seqexp.tasks.objective import Scores
from seqexp.tasks.pooling import TableSummary, mean_and_last
from seqexp.tasks.protocols import Baseline

_WORDS_IN_A_SENTENCE = 20


class LabelHead(Head):
    label_parts: ClassVar[tuple[str, ...]] = ("output",)

    def __init__(self, scorer: Scorer, size: int) -> None:
        super().__init__()
        self.scorer = scorer
        self.output = scorer.make_layer(size)

    @abstractmethod
    def items(self, corpus: Corpus) -> Items: ...

    def labels(self, corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        return self.scorer.labels(self.items(corpus))

    def initialise(self) -> None:
        self.scorer.announce()

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        return self.scorer.left_out(self.items(corpus))

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        return self.scorer.outputs(self.items(corpus), scores)

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        labels, known = self.scorer.labels(self.items(train))
        scores = self.scorer.trivial_scores(self.items(corpus), labels[known])
        return self.scorer.trivial_name, self.outputs(corpus, scores)

    def baselines(self, data: Data) -> Iterator[Baseline]:
        """Linear models, on the features that suit the input."""
        if self.predicts_next:
            return
        per_token = self.scorer.target.per_token
        for candidates in features_of(data.codec.declare_input(), per_token):
            for learner in self.scorer.learners(candidates[0].sparse):
                yield self._scored(
                    LinearBaseline(candidates, learner, self.labels, per_token), data
                )

    def _scored(self, model: LinearBaseline, data: Data) -> Baseline:
        predicted, notes = model.predict(data)
        scores = self.scorer.baseline_scores(self.items(data.splits["test"]), predicted)
        return Baseline(model.name, scores, notes)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        self.scorer.draw(self.items(corpus), scores, folder)


class SequenceLabelHead(LabelHead, SequenceHead):
    """Predicts from one vector for each sequence.

    Args:
        size: The size of what `pool` gives.
        shortcut: Whether the encoder's linear path is added to that vector, if it has one.
    """

    optional_parts = ("shortcut",)
    noun = "sequences"

    def __init__(self, scorer: Scorer, size: int, upstream: Upstream, shortcut: bool) -> None:
        pooling, source = upstream.pooling, upstream.source
        emphasis, summary = np.ones(size), None
        if isinstance(pooling, FeatureMap):
            emphasis = pooling.emphasis
            # A solved head leaves the embeddings random, which blurs a column of many values.
            if isinstance(source, TableRows) and source.categories and self.has_closed_form():
                summary = TableSummary(source)
                size += summary.size
        super().__init__(scorer, size)
        self.emphasis, self.summary = emphasis, summary
        self._is_rocket = isinstance(pooling, FeatureMap)
        self._pool = mean_and_last if pooling is None else pooling.pool
        is_usual = self.has_closed_form() and type(self).score is SequenceLabelHead.score
        self.reads_mean_and_last = is_usual and pooling is None
        self.shortcut = upstream.make_shortcut(size) if shortcut else None
        self._sentence = 1 if isinstance(source, Sentences) else _WORDS_IN_A_SENTENCE
        self.member_masks: Tensor
        masks = _member_masks(pooling.members if pooling else [size], size)
        self.register_buffer("member_masks", masks, persistent=False)

    @classmethod
    def has_closed_form(cls) -> bool:
        """Whether ridge regression can stand in for training: its pooling and loss are these."""
        usual = (cls.pool, cls.vector, cls.loss)
        return usual == (SequenceLabelHead.pool, SequenceLabelHead.vector, SequenceLabelHead.loss)

    def pool(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        """(B, T, H) to (B, 2H), or to the statistics of a backbone that has its own."""
        return self._pool(y, lengths)

    def baselines(self, data: Data) -> Iterator[Baseline]:
        """Series also get random convolutions, unless those are the model."""
        yield from super().baselines(data)
        source = data.codec.declare_input()
        if isinstance(source, TableRows) and source.size and not self._is_rocket:
            learner = self.scorer.learners(False)[0]
            model = RocketBaseline([RandomConvolutions(source)], learner, self.labels, False)
            yield self._scored(model, data)

    def items(self, corpus: Corpus) -> Items:
        return Items(corpus, corpus.sequences, np.arange(len(corpus) + 1), self.noun)

    def vector(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        """(B, size) what the output layer reads."""
        pooled = self.pool(y, lengths, batch)
        if self.summary is not None:
            pooled = torch.cat([pooled, self.summary(batch)], dim=1)
        if len(self.member_masks) > 1 and not self.training:
            pooled = pooled * self._member_weights(lengths)
        if self.shortcut is None:
            return pooled
        if self.training:
            pooled = pooled * batch.derived(_backbone_kept)["kept"]
        return pooled + self.shortcut(batch)

    def _member_weights(self, lengths: Tensor) -> Tensor:
        """(B, size) under which the first member, a bag of words, has more say in a longer text.

        Of n sentences it gets sqrt(n) votes and any other member one, since a maximum tells less
        of a text the longer that is.
        """
        sentences = (lengths[:, None] / self._sentence).clamp(min=1)
        votes = pad(sentences.sqrt(), (0, len(self.member_masks) - 1), value=1.0)
        return (votes / votes.sum(dim=1, keepdim=True)) @ self.member_masks

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        vector = self.vector(y, lengths, batch)
        if not self.training or len(self.member_masks) == 1:
            return self.scorer.loss(self.output(vector), batch.__getitem__)
        outputs = [self.output(vector * mask) for mask in self.member_masks]
        return torch.stack([self.scorer.loss(each, batch.__getitem__) for each in outputs]).mean(0)

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        return self.scorer.score(self.output(self.vector(y, lengths, batch)), batch.__getitem__)

    def loss_host_work(self) -> list[HostWork]:
        return [] if self.shortcut is None else [real_indices, _backbone_kept]

    def targets(self, corpus: Corpus) -> np.ndarray:
        _, is_target = self.scorer.labels(self.items(corpus))
        return is_target.astype(np.int64)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        return iter(self.scorer.predictions(score()))


def _member_masks(members: Sequence[int], size: int) -> Tensor:
    """(M, size) factors that leave one member each, and any features beyond them. Their mean is 1.

    Under a joint loss, the member that fits the training labels first would stop the others.
    """
    own = torch.block_diag(*map(torch.ones, members)) * len(members)
    return pad(own, (0, size - sum(members)), value=1.0)


def _backbone_kept(batch: Batch) -> dict[str, np.ndarray]:
    """(B, 1) is 0 for a random half of the sequences, which train the shortcut alone.

    Otherwise the shortcut would stop learning once the backbone had memorised the training labels.
    Unlike in stochastic depth nothing is rescaled, so evaluation sees what the other half saw.
    """
    return {"kept": (batch.random("shortcut", np.zeros(1, np.int64)) % 2).astype(np.float32)}


class TokenLabelHead(LabelHead, TokenHead):
    """Predicts a label from each token's output."""

    def items(self, corpus: Corpus) -> Items:
        return Items(corpus, corpus.tokens, corpus.offsets, "tokens")

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.scorer.loss(self.output(y), batch.real)

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        return self.scorer.score(self.output(y), batch.real)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """For each sequence, lists in order of time."""
        predictions = self.scorer.predictions(score())
        for sequence, (start, stop) in enumerate(pairwise(corpus.offsets)):
            tokens = predictions[start:stop]
            columns = {name: [token[name] for token in tokens] for name in tokens[0]}
            yield _token_names(corpus, sequence) | columns


def _token_names(corpus: Corpus, sequence: int) -> dict[str, list[Any]]:
    """What tells a user which token a prediction is for: its row in a table, or its word."""
    if "row" in corpus.tokens:
        return {"rows": corpus.by_sequence(corpus.tokens["row"])[sequence].tolist()}
    if "words" in corpus.texts:
        return {"words": corpus.text("words", sequence).split("\n")}
    return {}


class NextLabelHead(TokenLabelHead):
    """Predicts the next token's label. A sequence's first label is given, and is not scored."""

    @abstractmethod
    def has_history(self, corpus: Corpus, sequence: int) -> bool:
        """Whether the sequence has any labels from which to predict."""

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The label that follows each sequence's last token."""
        last = {name: values[corpus.offsets[1:] - 1] for name, values in score().items()}
        for sequence, prediction in enumerate(self.scorer.predictions(last)):
            if self.has_history(corpus, sequence):
                yield prediction
            else:
                yield no_history(corpus, sequence, self.scorer.target.name)


def no_history(corpus: Corpus, sequence: int, name: str) -> dict[str, str]:
    """What stands in place of the next label, where the input has none of the earlier ones."""
    return {
        "error": f"Sequence {corpus.name(sequence)} has no {name}, and this run predicts the next "
        "from those so far. Add them."
    }
