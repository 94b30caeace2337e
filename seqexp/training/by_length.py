"""An evaluation's figures by the length of a sequence, and by the position in it."""

from typing import Any

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.metrics.definitions import metric, summarise
from seqexp.runs.directory import plain
from seqexp.tasks.objective import Objective, TokenObjective
from seqexp.tasks.protocols import HasBreakdowns
from seqexp.training.evaluation import Evaluation

Bins = list[dict[str, float]]

_LASTS = np.unique(np.round(2 ** (np.arange(100) / 2))).astype(np.int64)
"""Where the bins end: 1, 2, 3, 4, 6, 8, 11, 16 and so on, with every power of two."""


def by_length_and_position(
    objective: Objective, corpus: Corpus, evaluation: Evaluation
) -> dict[str, Bins]:
    """The tables of figures for `result.json`. One by position needs a loss for each token."""
    bins = {"by_length": _by_length(objective, corpus.lengths, evaluation.outputs)}
    if isinstance(objective, TokenObjective):
        bins["by_position"] = _by_position(objective, corpus, evaluation.scores["loss"])
    if isinstance(objective, HasBreakdowns):
        bins |= objective.breakdowns(corpus, evaluation.scores)
    return plain(bins)


def _by_length(objective: Objective, lengths: np.ndarray, outputs: dict[str, Any]) -> Bins:
    # A pseudovalue depends on all the other sequences, so it says nothing of a bin alone.
    names = [n for n in objective.metrics if not metric(n).columns[0].endswith("_pseudovalue")]
    needed = {column for name in ("loss", *names) for column in metric(name).columns}
    table = {name: np.asarray(outputs[name]) for name in needed & outputs.keys()}
    bin_of = _LASTS.searchsorted(lengths)
    bins = []
    for number in np.unique(bin_of):
        members = bin_of == number
        figures = summarise(names, {name: column[members] for name, column in table.items()})
        ends = {"first": int(lengths[members].min()), "last": int(lengths[members].max())}
        bins.append({**ends, "sequences": int(members.sum()), **figures})
    return bins


def _by_position(objective: TokenObjective, corpus: Corpus, losses: np.ndarray) -> Bins:
    """Positions count from 1."""
    positions = np.arange(1, corpus.size + 1) - np.repeat(corpus.offsets[:-1], corpus.lengths)
    bin_of = _LASTS.searchsorted(positions)
    counts = None if objective.counted is None else corpus.tokens[objective.counted]
    targets = np.bincount(bin_of, counts)
    lasts = np.minimum(_LASTS[: len(targets)], corpus.lengths.max()).tolist()
    sums = zip([0, *lasts], lasts, np.bincount(bin_of, losses), targets, strict=False)
    return [
        {"first": before + 1, "last": last, **summarise((), {"loss": [loss], "targets": [count]})}
        for before, last, loss, count in sums
    ]
