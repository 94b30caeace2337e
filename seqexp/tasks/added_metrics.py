"""A user's metrics: what a result stores of them, and the columns of those that a config adds."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import is_built_in
from seqexp.metrics.metric import Metric
from seqexp.tasks.objective import Objective, Scores, TokenObjective

_TAKEN = ("split", "step", "epoch", "tokens", "seconds", "name", "first", "last", "sequences")
"""The keys of a line of `metrics.jsonl`, of a baseline and of a bin, beside the metrics."""


def describe_metrics(objective: type[Objective], added: Mapping[str, Metric]) -> dict[str, Any]:
    """The definitions of the metrics that seqexp does not know, as `declare` takes them."""
    directions = objective.higher_is_better
    own = {
        name: {"columns": [name, "targets"], "higher_is_better": directions.get(name)}
        for name in objective.metrics
        if not is_built_in(name)
    }
    for name, metric in added.items():
        direction = getattr(metric, "higher_is_better", None)
        if not isinstance(direction, bool):
            raise SeqexpError(f"{type(metric).__name__} needs higher_is_better = True or False.")
        if is_built_in(name) or name in (*own, *_TAKEN):
            raise SeqexpError(f"There is a figure {name} already. Rename metrics.{name}.")
        columns = [name, f"{name}_count"]
        own[name] = {"columns": columns, "higher_is_better": direction, "rate": metric.rate}
    return own


def outputs_of(objective: Objective, corpus: Corpus, scores: Scores) -> dict[str, Any]:
    """A model's columns, with an entry for each sequence, and with those of the added metrics."""
    theirs = {f"{name}_score": name for name in objective.added_metrics}
    outputs: dict[str, Any] = {
        **{name: corpus.all_texts(name) for name in ("id", "group") if name in corpus.texts},
        **objective.outputs(corpus, {k: v for k, v in scores.items() if k not in theirs}),
        "targets": objective.targets(corpus),
    }
    added: dict[str, np.ndarray] = {}
    for key, name in theirs.items():
        if name in outputs:
            raise SeqexpError(f"The outputs have a column {name} already. Rename metrics.{name}.")
        columns = dict(outputs)
        if key in scores:
            columns["score"] = _by_sequence(objective, corpus, scores[key])
        try:
            added |= measured(name, objective.added_metrics[name], columns)
        except KeyError as error:
            known = ", ".join(columns)
            raise SeqexpError(f"metrics.{name} reads {error}. A sequence has {known}.") from error
    return outputs | added


def _by_sequence(objective: Objective, corpus: Corpus, scores: np.ndarray) -> Any:
    """A token without a target scores 0, as it does in the loss."""
    if not isinstance(objective, TokenObjective):
        return scores
    if objective.counted:
        scores = np.where(corpus.tokens[objective.counted], scores.T, np.zeros((), scores.dtype)).T
    return corpus.by_sequence(scores)


def measured(name: str, metric: Metric, columns: Mapping[str, Any]) -> dict[str, np.ndarray]:
    """Each sequence's sum and count."""
    pairs = np.empty((len(columns["targets"]), 2))
    for index, targets in enumerate(columns["targets"]):
        value = metric.measure({key: column[index] for key, column in columns.items()})
        # A sequence without a label has nothing to be right or wrong about.
        pairs[index] = value if isinstance(value, tuple) else (value if targets else 0, targets)
    return {name: pairs[:, 0], f"{name}_count": pairs[:, 1]}
