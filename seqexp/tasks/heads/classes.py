"""Heads for the class of a sequence, of each token, or of the next token.

Their settings are described in `conf/task/classification.yaml`.
"""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
from torch import Tensor, nn

from seqexp.batching.batch import Batch
from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Symbols, Words
from seqexp.data.labels import UNLABELLED
from seqexp.data.span_tags import notation_of, stray_tags
from seqexp.data.targets import Class, NextClass, TokenClass
from seqexp.errors import some
from seqexp.settings import Count
from seqexp.tasks.baselines.markov import Markov
from seqexp.tasks.baselines.word_tags import WordTags
from seqexp.tasks.heads.class_scoring import POSITIVE_NAMES, ClassScorer, Name, Weights
from seqexp.tasks.heads.head import Upstream
from seqexp.tasks.heads.labelled import NextLabelHead, SequenceLabelHead, TokenLabelHead
from seqexp.tasks.heads.spans import span_counts
from seqexp.tasks.objective import Scores
from seqexp.tasks.protocols import Baseline

log = logging.getLogger(__name__)

_RANKED = ("macro_f1", "auroc", "auprc", "brier")


class ClassHead(SequenceLabelHead):
    predicts = Class
    metrics = ("accuracy", *_RANKED, "qwk")
    loss_keys = ("task.class_weights",)

    def __init__(
        self,
        target: Class,
        size: int,
        upstream: Upstream,
        class_weights: Weights = None,
        positive: Name | None = None,
        positive_names: Sequence[str] | None = POSITIVE_NAMES,
        shortcut: bool = False,
    ) -> None:
        scorer = ClassScorer(target, "label", class_weights, positive, positive_names)
        super().__init__(scorer, upstream.pooled_size(size), upstream, shortcut)


class TagHead(TokenLabelHead):
    predicts = TokenClass
    metrics = ("accuracy", "span_f1", *_RANKED)
    loss_keys = ("task.class_weights",)
    counted = "tagged"
    scorer: ClassScorer

    def __init__(
        self,
        target: TokenClass,
        size: int,
        class_weights: Weights = None,
        positive: Name | None = None,
        positive_names: Sequence[str] | None = POSITIVE_NAMES,
    ) -> None:
        super().__init__(ClassScorer(target, "tag", class_weights, positive, positive_names), size)

    def initialise(self) -> None:
        super().initialise()
        stray = stray_tags(self.scorer.classes)
        if stray:
            log.warning("There is no span_f1, since these tags mark no span: %s.", some(stray))

    def outputs(self, corpus: Corpus, scores: Scores) -> dict[str, Any]:
        outputs = super().outputs(corpus, scores)
        notation = notation_of(self.scorer.classes)
        if notation:
            outputs |= span_counts(outputs["reference"], outputs["prediction"], notation)
        return outputs

    def baselines(self, data: Data) -> Iterator[Baseline]:
        train, test = data.splits["train"], data.splits["test"]
        source = data.codec.declare_input()
        if isinstance(source, Symbols):
            words = WordTags(train, test, self.scorer.shares)
            name = f"each {'word' if isinstance(source, Words) else 'symbol'}'s commonest tag"
            yield Baseline(name, self.scorer.scores_in_blocks(self.items(test), words.probs))
        yield from super().baselines(data)


class NextTagHead(NextLabelHead):
    """Each token's label is known by then, so its embedding is an input."""

    predicts = NextClass
    metrics = ("accuracy", *_RANKED)
    loss_keys = ("task.class_weights",)
    counted = "next_tagged"
    label_parts: ClassVar[tuple[str, ...]] = ("output", "past")
    tokenwise = True
    scorer: ClassScorer

    def __init__(
        self,
        target: NextClass,
        size: int,
        label_size: Count = 16,
        class_weights: Weights = None,
        positive: Name | None = None,
        positive_names: Sequence[str] | None = POSITIVE_NAMES,
    ) -> None:
        scorer = ClassScorer(target, "next_tag", class_weights, positive, positive_names)
        super().__init__(scorer, size)
        self.past = nn.Embedding(1 + len(target.classes), label_size, padding_idx=0)

    @classmethod
    def feedback_size(cls, target: NextClass, label_size: int = 16) -> int:
        return label_size

    def feedback(self, batch: Batch) -> list[Tensor]:
        return [self.past((batch["past_tag"] + 1).clamp(min=0))]

    def has_history(self, corpus: Corpus, sequence: int) -> bool:
        return bool((corpus.by_sequence(corpus.tokens["past_tag"])[sequence] != UNLABELLED).any())

    def baseline(self, train: Corpus, corpus: Corpus) -> tuple[str, dict[str, Any]]:
        """Labels tend to repeat, so copying the last one would beat the majority class."""
        unknown = len(self.scorer.classes)

        def transitions(split: Corpus) -> tuple[np.ndarray, np.ndarray]:
            past = split.tokens["past_tag"]
            return np.where(past < 0, unknown, past), split.tokens["next_tag"]

        before, after = transitions(train)
        chain = Markov(before[after >= 0], after[after >= 0], unknown + 1)
        scores = self.scorer.markov_scores(chain, *transitions(corpus))
        return "Markov chain", self.outputs(corpus, scores)

    def baselines(self, data: Data) -> Iterator[Baseline]:
        """The last label, mixed with the classes' shares by how often a label repeats."""
        train, test = data.splits["train"], data.splits["test"]
        after = train.tokens["next_tag"]
        repeats = ((self._last_labels(train) == after).sum() + 1) / ((after >= 0).sum() + 2)
        last = self._last_labels(test)

        def probs(tokens: slice) -> np.ndarray:
            same = last[tokens, None] == np.arange(len(self.scorer.classes))
            return repeats * same + (1 - repeats) * self.scorer.shares

        scores = self.scorer.scores_in_blocks(self.items(test), probs)
        scores["top_ids"][:, 0] = last
        yield Baseline("last label", scores)

    def _last_labels(self, corpus: Corpus) -> np.ndarray:
        """Each token's last known label. Before a sequence has any, it is the commonest class."""
        past = corpus.tokens["past_tag"]
        latest = np.maximum.accumulate(np.where(past >= 0, np.arange(corpus.size), -1))
        in_sequence = latest >= np.repeat(corpus.offsets[:-1], corpus.lengths)
        return np.where(in_sequence, past[latest], self.scorer.shares.argmax())
