"""The trivial models of events: a constant rate or gap, and marks that go by the last alone."""

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.data.kinds import NextEvent
from seqexp.tasks.baselines.markov import Markov
from seqexp.tasks.objective import Scores


def poisson(target: NextEvent, train: Corpus, corpus: Corpus) -> Scores:
    """Each token's scores, under the same likelihood as any other model's."""
    scores = poisson_times(target, corpus)
    scores["loss"] = scores["time_loss"]
    scores["median"] = np.full(corpus.size, np.log(2) * target.mean_gap)
    if target.marks:
        scores |= _marks(len(target.marks), train, corpus)
        scores["loss"] = scores["time_loss"] + scores["mark_loss"]
    return scores


def poisson_times(target: NextEvent, corpus: Corpus) -> Scores:
    width = corpus.tokens["width"]
    survival = -corpus.tokens["low"] / target.mean_gap
    mass = survival + np.log(-np.expm1(-width / target.mean_gap))
    loss = -np.where(corpus.tokens["event"], mass - np.log(width), survival)
    return {"time_loss": loss, "log_survival": survival, "log_mass": mass}


def median_gap_and_last_mark(target: NextEvent, train: Corpus, corpus: Corpus) -> Scores:
    """Point predictions, without a likelihood. An unknown last mark becomes the commonest."""
    events = train.tokens["event"] > 0
    scores = {"median": np.full(corpus.size, np.median(gaps_of(train)[events]))}
    if target.marks:
        last = corpus.tokens["previous_mark"]
        commonest = np.bincount(train.tokens["mark"][events]).argmax()
        scores["best"] = np.where(last > 0, last, commonest)
    return scores


def gaps_of(corpus: Corpus) -> np.ndarray:
    """The time from each token to the next event, where there is one. A tie is 0."""
    low = corpus.tokens["low"]
    return np.where(low > 0, low + corpus.tokens["width"] / 2, 0)


def _marks(size: int, train: Corpus, corpus: Corpus) -> Scores:
    events = train.tokens["event"] > 0
    chain = Markov(train.tokens["previous_mark"][events], train.tokens["mark"][events], size)
    before = corpus.tokens["previous_mark"]
    loss = -np.log(chain.prob(before, corpus.tokens["mark"])) * corpus.tokens["event"]
    return {"mark_loss": loss, "best": chain.likeliest(before)}
