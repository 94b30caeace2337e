"""The baselines that a reviewer would ask for, by the kind of input and the head's target.

A head knows no input, so it has only the trivial baseline. These may read the input too.
"""

from collections.abc import Callable, Iterator
from functools import singledispatch

import numpy as np
import torch

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Input, Symbols, Words
from seqexp.tasks.baselines.features import sequence_features, token_features
from seqexp.tasks.baselines.learners import Classes, LabelSets, Learner, Numbers, Ordinal
from seqexp.tasks.baselines.linear import Labels, LinearBaseline
from seqexp.tasks.baselines.poisson import median_gap_and_last_mark
from seqexp.tasks.baselines.word_tags import WordTags
from seqexp.tasks.heads.class_scoring import ClassScorer
from seqexp.tasks.heads.classes import ClassHead, NextTagHead, TagHead
from seqexp.tasks.heads.events import EventHead
from seqexp.tasks.heads.head import Head, TokenHead
from seqexp.tasks.heads.label_sets import MultilabelHead, TokenMultilabelHead
from seqexp.tasks.heads.numbers import NumberHead, TokenNumberHead
from seqexp.tasks.task import Baseline, Scores

_BLOCK_VALUES = 1 << 22


@singledispatch
def standard_baselines(head: Head, source: Input, data: Data) -> Iterator[Baseline]:
    yield from ()


@standard_baselines.register
def _classes(head: ClassHead, source: Input, data: Data) -> Iterator[Baseline]:
    def labels(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        return corpus.sequences["label"], corpus.sequences["label"] >= 0

    def learners(sparse: bool) -> list[Learner]:
        ordinal = [] if head.target.ranks is None else [Ordinal(sparse, head.target.ranks)]
        return [Classes(sparse, head.scorer.host_weights.tolist()), *ordinal]

    true = data.splits["test"].sequences["label"]
    for name, p, notes in _linear(head, source, data, labels, learners):
        yield Baseline(name, _class_scores(head.scorer, p.__getitem__, true), notes)


@standard_baselines.register
def _tags(head: TagHead, source: Input, data: Data) -> Iterator[Baseline]:
    def labels(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        return corpus.tokens[head.field], corpus.tokens[head.field] >= 0

    def learners(sparse: bool) -> list[Learner]:
        return [Classes(sparse, scorer.host_weights.tolist())]

    train, test, scorer = data.splits["train"], data.splits["test"], head.scorer
    true = test.tokens[head.field]
    if isinstance(source, Symbols):
        words = WordTags(train, test, train.tokens[head.field], scorer.shares)
        name = f"each {'word' if isinstance(source, Words) else 'symbol'}'s commonest tag"
        yield Baseline(name, _class_scores(scorer, words.chances, true))
    for name, p, notes in _linear(head, source, data, labels, learners):
        yield Baseline(name, _class_scores(scorer, p.__getitem__, true), notes)


@standard_baselines.register
def _next_tags(head: NextTagHead, source: Input, data: Data) -> Iterator[Baseline]:
    """Its probabilities mix the last label with the classes' shares, by how often one repeats."""
    train, test, scorer = data.splits["train"], data.splits["test"], head.scorer
    before, after = _last_labels(train, scorer), train.tokens[head.field]
    repeats = ((before == after).sum() + 1) / ((after >= 0).sum() + 2)
    last = _last_labels(test, scorer)

    def chances(tokens: slice) -> np.ndarray:
        same = last[tokens, None] == np.arange(len(scorer.shares))
        return repeats * same + (1 - repeats) * scorer.shares

    scores = _class_scores(scorer, chances, test.tokens[head.field])
    scores["likeliest"][:, 0] = last
    yield Baseline("last label", scores)


def _last_labels(corpus: Corpus, scorer: ClassScorer) -> np.ndarray:
    """Each token's last known label. Before a sequence has any, it is the commonest class."""
    past = corpus.tokens["past_tag"]
    known = np.maximum.accumulate(np.where(past >= 0, np.arange(corpus.size), -1))
    own = known >= np.repeat(corpus.offsets[:-1], corpus.lengths)
    return np.where(own, past[known], scorer.shares.argmax())


def _class_scores(
    scorer: ClassScorer, chances: Callable[[slice], np.ndarray], true: np.ndarray
) -> Scores:
    """As the model's, a block at a time, since there may be very many items and classes."""
    size, device = 1 + _BLOCK_VALUES // len(scorer.classes), scorer.weights.device
    parts = []
    for block in (slice(start, start + size) for start in range(0, len(true), size)):
        log_p = torch.tensor(chances(block), dtype=torch.float32, device=device).log()
        scores = scorer.score(log_p, torch.tensor(true[block], dtype=torch.int64, device=device))
        parts.append({name: values.cpu().numpy() for name, values in scores.items()})
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


@standard_baselines.register
def _numbers(head: NumberHead | TokenNumberHead, source: Input, data: Data) -> Iterator[Baseline]:
    def labels(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        if isinstance(head, TokenHead):
            return corpus.tokens["measure"], corpus.tokens["measured"]
        standard = (corpus.sequences["amount"] - head.mean) / head.deviation
        return standard, ~np.isnan(standard)

    for name, standard, notes in _linear(head, source, data, labels, lambda s: [Numbers(s)]):
        yield Baseline(name, {"standard": standard}, notes)


@standard_baselines.register
def _label_sets(
    head: MultilabelHead | TokenMultilabelHead, source: Input, data: Data
) -> Iterator[Baseline]:
    def fields(corpus: Corpus) -> dict[str, np.ndarray]:
        return corpus.tokens if isinstance(head, TokenHead) else corpus.sequences

    def labels(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        return fields(corpus)["label_set"], fields(corpus)["has_set"]

    if head.predicts_next:
        return
    size = len(head.head.names)
    for name, p, notes in _linear(head, source, data, labels, lambda s: [LabelSets(s, size)]):
        yield Baseline(name, head.head.score_of(p, fields(data.splits["test"])), notes)


@standard_baselines.register
def _events(head: EventHead, source: Input, data: Data) -> Iterator[Baseline]:
    scores = median_gap_and_last_mark(head.target, data.splits["train"], data.splits["test"])
    yield Baseline("median gap, last mark" if head.target.marks else "median gap", scores)


def _linear(
    head: Head,
    source: Input,
    data: Data,
    labels: Labels,
    learners: Callable[[bool], list[Learner]],
) -> Iterator[tuple[str, np.ndarray, list[str]]]:
    """Each linear baseline's name, predictions for the test split, and notes.

    `learners` is told whether the features are sparse.
    """
    per_token = isinstance(head, TokenHead)
    for candidates in token_features(source) if per_token else sequence_features(source):
        for learner in learners(candidates[0].sparse):
            linear = LinearBaseline(
                candidates, learner, labels, "tokens" if per_token else "sequences"
            )
            yield linear.name, *linear.predict(data)
