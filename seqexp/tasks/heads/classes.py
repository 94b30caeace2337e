"""Heads for a class: that of a sequence, of each token, or of the next token."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Target
from seqexp.data.labels import UNLABELLED, UNSEEN, Key
from seqexp.data.targets import Class, NextClass, TokenClass
from seqexp.errors import some
from seqexp.tasks.baselines.markov import Markov
from seqexp.tasks.heads.class_scoring import UNSEEN_NOTE, ClassScorer, Name, Weights
from seqexp.tasks.heads.confusion import draw_confusion
from seqexp.tasks.heads.head import PooledHead, TokenHead, lacks_past, places_of
from seqexp.tasks.heads.spans import marks_spans, span_counts, stray_tags
from seqexp.tasks.task import Scores

log = logging.getLogger(__name__)


class Softmax(nn.Module):
    """From a vector to each class's log-probability. It starts from the training split's shares."""

    def __init__(self, size: int, counts: Sequence[float]) -> None:
        super().__init__()
        self.logits = nn.Linear(size, len(counts))
        prior = torch.tensor(counts).log()
        self.logits.bias = nn.Parameter(prior - prior.mean())

    def forward(self, x: Tensor) -> Tensor:
        return self.logits(x).log_softmax(dim=-1)


class ClassHead(PooledHead):
    """The settings are described in `conf/task/classification.yaml`."""

    predicts = Class
    inline = True
    metrics: ClassVar[tuple[str, ...]] = ("accuracy", "macro_f1", "auroc", "auprc", "brier", "qwk")
    loss_keys = ("task.class_weights",)
    items = "sequences"

    def __init__(
        self, target: Class, size: int, class_weights: Weights = None, positive: Name | None = None
    ) -> None:
        super().__init__(size)
        self.target, self.scorer = target, ClassScorer(target, class_weights, positive)
        self.add_layers(size)

    def add_layers(self, size: int) -> None:
        self.head: nn.Module = Softmax(self.pooled_size, self.scorer.prior)

    def initialise(self) -> None:
        if "auroc" in self.metrics:
            log.info("%s", self.scorer.describe())

    def loss(self, y: Tensor, lengths: Tensor, batch: Batch) -> Tensor:
        return self.scorer.loss(self.head(self.vector(y, lengths, batch)), batch["label"])

    def score(self, y: Tensor, lengths: Tensor, batch: Batch) -> dict[str, Any]:
        return self.scorer.score(self.head(self.vector(y, lengths, batch)), batch["label"])

    def targets(self, corpus: Corpus) -> np.ndarray:
        return (corpus.sequences["label"] >= 0).astype(np.int64)

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        return _left_out(corpus.sequences["label"], "sequences without a label, not scored")

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true, chosen = corpus.sequences["label"].copy(), self.scorer.chosen(scores)
        references, unseen = self.scorer.names(true), dict[Key, int]()
        # Where their spellings are known, unseen labels are classes that follow the known ones.
        for place in np.flatnonzero(true == UNSEEN) if "reference" in corpus.texts else ():
            references[place] = corpus.text("reference", int(place))
            number = unseen.setdefault(self.target.key(references[place]), len(unseen))
            true[place] = len(self.target.classes) + number
        each, ranked = np.arange(len(corpus)), "auroc" in self.metrics
        outputs = {
            "reference": references,
            "prediction": self.scorer.names(chosen),
            **self.scorer.probabilities(scores),
            **self.scorer.columns(true, scores, each, len(corpus), ranked),
            "true_class": self.scorer.numbered(true),
            "predicted_class": chosen,
        }
        if self.target.ranks is not None:
            outputs["true_rank"] = corpus.sequences["rank"]
            outputs["predicted_rank"] = np.array(self.target.ranks)[chosen]
        return outputs

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        scores = self.scorer.majority(corpus.sequences["label"])
        return "majority class", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        true, outputs = corpus.sequences["label"], self.outputs(corpus, scores)
        labelled = {name: np.asarray(own)[true != UNLABELLED] for name, own in outputs.items()}
        draw_confusion(labelled, folder / "confusion.png", self.items)
        self.scorer.draw_calibration(true, scores, folder / "calibration.png", self.items)

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        return iter(self.scorer.predictions(score()))


class TagHead(TokenHead):
    """The settings are described in `conf/task/tagging.yaml`."""

    predicts: ClassVar[type[Target]] = TokenClass
    inline = True
    metrics: ClassVar[tuple[str, ...]] = (
        "accuracy",
        "span_f1",
        "macro_f1",
        "auroc",
        "auprc",
        "brier",
    )
    loss_keys = ("task.class_weights",)
    counted = "tagged"
    field = "tag"
    """Holds each token's target."""

    def __init__(
        self,
        target: TokenClass,
        size: int,
        class_weights: Weights = None,
        positive: Name | None = None,
    ) -> None:
        super().__init__()
        self.target, self.scorer = target, ClassScorer(target, class_weights, positive)
        self.head = Softmax(size, self.scorer.prior)

    def initialise(self) -> None:
        log.info("%s", self.scorer.describe())
        if "span_f1" in self.metrics and (stray := stray_tags(self.target.classes)):
            log.warning("There is no span_f1, since these tags mark no span: %s.", some(stray))

    def loss(self, y: Tensor, batch: Batch) -> Tensor:
        return self.scorer.loss(self.head(y), batch.real(self.field))

    def score(self, y: Tensor, batch: Batch) -> dict[str, Any]:
        return self.scorer.score(self.head(y), batch.real(self.field))

    def inspect(self, corpus: Corpus, split: str) -> Counter[str]:
        return _left_out(corpus.tokens[self.field], "tokens with no label to predict, not scored")

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        true, count = corpus.tokens[self.field], len(corpus)
        references, predictions = (
            [own.tolist() for own in np.split(names, corpus.offsets[1:-1])]
            for names in (self._references(corpus), self.scorer.names(self.scorer.chosen(scores)))
        )
        spans = "span_f1" in self.metrics and marks_spans(self.target.classes)
        return {
            "reference": references,
            "prediction": predictions,
            **self.scorer.probabilities(scores, corpus.offsets),
            **self.scorer.columns(true, scores, np.repeat(np.arange(count), corpus.lengths), count),
            **(span_counts(references, predictions) if spans else {}),
        }

    def _references(self, corpus: Corpus) -> np.ndarray:
        true = corpus.tokens[self.field]
        names = self.scorer.names(true)
        for sequence, text in enumerate(
            corpus.all_texts("unseen") if "unseen" in corpus.texts else ()
        ):
            unseen = corpus.by_sequence(true)[sequence] == UNSEEN
            corpus.by_sequence(names)[sequence][unseen] = text.split("\n")[: unseen.sum()]
        return names

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        scores = self.scorer.majority(corpus.tokens[self.field])
        return "majority class", self.outputs(corpus, scores)

    def draw(self, corpus: Corpus, scores: Scores, folder: Path) -> None:
        labelled = corpus.tokens[self.field] != UNLABELLED
        true, chosen = corpus.tokens[self.field][labelled], self.scorer.chosen(scores)[labelled]
        pairs = {
            "reference": self.scorer.names(true),
            "prediction": self.scorer.names(chosen),
            "true_class": self.scorer.numbered(true),
            "predicted_class": chosen,
        }
        draw_confusion(pairs, folder / "confusion.png", "tokens")
        every = corpus.tokens[self.field]
        self.scorer.draw_calibration(every, scores, folder / "calibration.png", "tokens")

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """Lists in order of time."""
        every = self.scorer.predictions(score())
        for sequence in range(len(corpus)):
            each = every[slice(*corpus.offsets[sequence : sequence + 2])]
            yield places_of(corpus, sequence) | {k: [one[k] for one in each] for k in each[0]}


class NextTagHead(TagHead):
    """A token's own label is known by then, so its embedding is an input."""

    predicts = NextClass
    metrics = ("accuracy", "macro_f1", "auroc", "auprc", "brier")
    counted = "next_tagged"
    field = "next_tag"

    def __init__(
        self,
        target: NextClass,
        size: int,
        embedding_size: int,
        class_weights: Weights,
        positive: Name | None,
    ) -> None:
        super().__init__(target, size, class_weights, positive)
        # It lies under `head`, so that the two are replaced together where the labels change.
        self.head.past = nn.Embedding(1 + len(target.classes), embedding_size, padding_idx=0)

    def feedback(self, batch: Batch) -> list[Tensor]:
        return [self.head.get_submodule("past")((batch["past_tag"] + 1).clamp(min=0))]

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Labels tend to repeat, so copying the last one would beat the majority class."""
        unknown = len(self.scorer.classes)

        def pairs(own: Corpus) -> tuple[np.ndarray, np.ndarray]:
            past = own.tokens["past_tag"]
            return np.where(past < 0, unknown, past), own.tokens[self.field]

        before, after = pairs(train)
        chain = Markov(before[after >= 0], after[after >= 0], unknown + 1)
        return "Markov chain", self.outputs(corpus, self.scorer.markov(chain, *pairs(corpus)))

    def predict(self, corpus: Corpus, score: Callable[[], Scores]) -> Iterator[dict[str, Any]]:
        """The label that follows each sequence's last token."""
        last = {name: values[corpus.offsets[1:] - 1] for name, values in score().items()}
        past = corpus.by_sequence(corpus.tokens["past_tag"])
        for sequence, prediction in enumerate(self.scorer.predictions(last)):
            unknown = (past[sequence] == UNLABELLED).all()
            yield lacks_past(corpus, sequence, self.target.name) if unknown else prediction


def _left_out(true: np.ndarray, unlabelled: str) -> Counter[str]:
    counts = {unlabelled: (true == UNLABELLED).sum(), UNSEEN_NOTE: (true == UNSEEN).sum()}
    return +Counter({note: int(count) for note, count in counts.items()})
