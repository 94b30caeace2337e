"""Test sequences that occur in training too: the figures without them, and when to refuse."""

from typing import Any

from seqexp.data.cache import IN_TRAINING, Data
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError, some
from seqexp.metrics.definitions import summarise
from seqexp.tasks.added_metrics import outputs_of
from seqexp.tasks.objective import Objective, Scores, TokenObjective
from seqexp.training.evaluation import Evaluation


def refuse_mostly_repeats(data: Data, objective: Objective) -> None:
    """Refuse a test set in which over half the targets belong to such sequences."""
    for name, corpus in (data.test_sets or {"test": data.splits["test"]}).items():
        repeats = corpus.sequences.get(IN_TRAINING)
        if repeats is None:
            continue
        targets = objective.targets(corpus)
        if 2 * targets[repeats].sum() <= targets.sum():
            continue
        examples = some(map(corpus.name, repeats.nonzero()[0].tolist()), 3)
        remedy = "Remove them from the test or the training files."
        if "test" in data.held_out:
            remedy = "The inputs are too alike for a split that keeps equal ones together."
        raise SeqexpError(
            f"The test set is mostly training data: {repeats.sum():,} of the {len(corpus):,} "
            f"sequences of {name} have the inputs of a training sequence ({examples}). {remedy} "
            "If such repeats belong to the task, set dataset.allow_repeats=true."
        )


def without_repeats(objective: Objective, data: Data, test: Evaluation) -> dict[str, Any]:
    """The entry `repeats` of a result, or nothing if no test sequence occurs in training."""
    figures = _figures(objective, data.splits["test"], test.scores)
    for name, corpus in data.test_sets.items():
        of_set = _figures(objective, corpus, test.test_sets[name].scores)
        if of_set:
            figures.setdefault("test_sets", {})[name] = of_set
    return {"repeats": figures} if figures else {}


def _figures(objective: Objective, corpus: Corpus, scores: Scores) -> dict[str, Any]:
    repeats = corpus.sequences.get(IN_TRAINING)
    if repeats is None or not repeats.any():
        return {}
    figures: dict[str, Any] = {"sequences": int(repeats.sum()), "of": len(corpus), "test": {}}
    if objective.targets(corpus)[~repeats].any():
        # Some columns, such as those behind AUROC, depend on all the sequences that are scored.
        new = corpus.select(~repeats)
        kept = ~repeats.repeat(corpus.lengths if isinstance(objective, TokenObjective) else 1)
        outputs = outputs_of(objective, new, {k: values[kept] for k, values in scores.items()})
        figures["test"] = summarise(objective.metrics, outputs)
    return figures
