"""The trivial model of events: a constant rate, and marks that depend on the last one alone."""

import numpy as np

from seqexp.data.codecs.events import EventCodec
from seqexp.data.corpus import Corpus
from seqexp.tasks.task import Scores


def poisson(codec: EventCodec, train: Corpus, corpus: Corpus) -> Scores:
    """Each token's scores, under the same likelihood as any other model's."""
    scores = poisson_times(codec, corpus)
    scores["loss"] = scores["time_loss"]
    if codec.symbols:
        scores |= _markov(len(codec.symbols), train, corpus)
        scores["loss"] = scores["time_loss"] + scores["mark_loss"]
    return scores


def poisson_times(codec: EventCodec, corpus: Corpus) -> Scores:
    width = corpus.tokens["width"]
    survival = -corpus.tokens["low"] / codec.mean_gap
    mass = survival + np.log(-np.expm1(-width / codec.mean_gap))
    loss = -np.where(corpus.tokens["event"], mass - np.log(width), survival)
    return {"time_loss": loss, "log_survival": survival, "log_mass": mass}


def _markov(size: int, train: Corpus, corpus: Corpus) -> Scores:
    """Each row of transition counts gets one more event, shared out by the marks' frequencies."""
    from scipy.sparse import csr_array

    events = train.tokens["event"] > 0
    before, after = train.tokens["previous_mark"][events], train.tokens["mark"][events]
    counts = csr_array((np.ones(len(after)), (before, after)), shape=(size, size))
    shares = (np.bincount(after, minlength=size) + 1) / (len(after) + size)
    totals = counts.sum(axis=1)
    best = np.where(totals > 0, counts.argmax(axis=1).ravel(), shares.argmax())

    before, after = corpus.tokens["previous_mark"], corpus.tokens["mark"]
    chance = (counts[before, after] + shares[after]) / (totals[before] + 1)
    return {"mark_loss": -np.log(chance) * corpus.tokens["event"], "best": best[before]}
