"""The baselines that a reviewer would ask for, by the kind of input and the head's target.

A head knows no input, so it has only the trivial baseline. These may read the input too.
"""

from collections.abc import Iterator
from functools import singledispatch

import numpy as np

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.data.kinds import Symbols, Words
from seqexp.tasks.baselines.features import sequence_features, token_features
from seqexp.tasks.baselines.linear import LinearBaseline
from seqexp.tasks.baselines.poisson import median_gap_and_last_mark
from seqexp.tasks.baselines.word_tags import WordTags
from seqexp.tasks.heads.classes import NextTagHead, TagHead
from seqexp.tasks.heads.events import EventHead
from seqexp.tasks.heads.labelled import LabelHead
from seqexp.tasks.objective import Objective
from seqexp.tasks.protocols import Baseline


@singledispatch
def standard_baselines(objective: Objective, data: Data) -> Iterator[Baseline]:
    yield from ()


@standard_baselines.register
def _linear(head: LabelHead, data: Data) -> Iterator[Baseline]:
    if head.predicts_next:
        return

    def labels(corpus: Corpus) -> tuple[np.ndarray, np.ndarray]:
        return head.scorer.labels(head.items(corpus))

    per_token = head.scorer.target.per_token
    features = token_features if per_token else sequence_features
    test = head.items(data.splits["test"])
    for candidates in features(data.codec.declare_input()):
        for learner in head.scorer.learners(candidates[0].sparse):
            model = LinearBaseline(
                candidates, learner, labels, "tokens" if per_token else "sequences"
            )
            predicted, notes = model.predict(data)
            yield Baseline(model.name, head.scorer.baseline_scores(test, predicted), notes)


@standard_baselines.register
def _tags(head: TagHead, data: Data) -> Iterator[Baseline]:
    train, test = data.splits["train"], data.splits["test"]
    source = data.codec.declare_input()
    if isinstance(source, Symbols):
        words = WordTags(train, test, train.tokens["tag"], head.scorer.shares)
        name = f"each {'word' if isinstance(source, Words) else 'symbol'}'s commonest tag"
        yield Baseline(name, head.scorer.scores_in_blocks(head.items(test), words.chances))
    yield from _linear(head, data)


@standard_baselines.register
def _last_label(head: NextTagHead, data: Data) -> Iterator[Baseline]:
    """Its probabilities mix the last label with the classes' shares, by how often one repeats."""
    train, test, shares = data.splits["train"], data.splits["test"], head.scorer.shares
    before, after = _last_labels(train, shares), train.tokens["next_tag"]
    repeats = ((before == after).sum() + 1) / ((after >= 0).sum() + 2)
    last = _last_labels(test, shares)

    def probs(tokens: slice) -> np.ndarray:
        same = last[tokens, None] == np.arange(len(shares))
        return repeats * same + (1 - repeats) * shares

    scores = head.scorer.scores_in_blocks(head.items(test), probs)
    scores["top_ids"][:, 0] = last
    yield Baseline("last label", scores)


def _last_labels(corpus: Corpus, shares: np.ndarray) -> np.ndarray:
    """Each token's last known label. Before a sequence has any, it is the commonest class."""
    past = corpus.tokens["past_tag"]
    latest = np.maximum.accumulate(np.where(past >= 0, np.arange(corpus.size), -1))
    in_sequence = latest >= np.repeat(corpus.offsets[:-1], corpus.lengths)
    return np.where(in_sequence, past[latest], shares.argmax())


@standard_baselines.register
def _events(head: EventHead, data: Data) -> Iterator[Baseline]:
    scores = median_gap_and_last_mark(head.target, data.splits["train"], data.splits["test"])
    yield Baseline("median gap, last mark" if head.target.marks else "median gap", scores)
