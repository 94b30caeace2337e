"""Scoring every sequence of a corpus once, under any strategy."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.plan import windows_in
from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError, some
from seqexp.metrics.definitions import summarise
from seqexp.runs.directory import LABELS
from seqexp.tasks.added_metrics import outputs_of
from seqexp.tasks.objective import Objective, Scores, TokenObjective
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.divider import Divider
from seqexp.training.steps import make_step
from seqexp.training.steps.step import Scored


def presented(data: Data, objective: Objective) -> Data:
    """The data with the fields that the objective adds, after it has seen any training split."""
    if "train" in data.splits:
        objective.fit_scoring(data.splits["train"])
    splits = {name: objective.presented(corpus) for name, corpus in data.splits.items()}
    return replace(data, splits=splits)


def view(
    corpus: Corpus, codec: Codec, strategy: Strategy, objective: Objective | type[Objective]
) -> Corpus:
    """The corpus as a run sees it. Running text is joined if the strategy and the loss agree."""
    lanes = strategy.joined_lanes() if codec.running and objective.joins else None
    return corpus if lanes is None else corpus.joined(lanes)


def scored_items(objective: Objective, corpus: Corpus) -> int:
    """The number of entries in each array of the objective's scores."""
    return corpus.size if isinstance(objective, TokenObjective) else len(corpus)


@dataclass(frozen=True)
class Evaluation:
    """A model's results on one corpus.

    Attributes:
        scores: What the objective's `score` gave, for each token or sequence.
        outputs: Columns with an entry for each sequence.
        summary: The loss and the metrics.
        test_sets: The evaluation of each test set, where the corpus is made of several.
    """

    scores: Scores
    outputs: dict[str, Any]
    summary: dict[str, Any]
    test_sets: dict[str, "Evaluation"] = field(default_factory=dict)

    def require_finite(self, split: str) -> None:
        if not math.isfinite(self.summary["loss"]):
            names = compress(self.outputs["id"], ~np.isfinite(self.outputs["loss"]))
            raise SeqexpError(
                f"The {split} loss is {self.summary['loss']}, because of {some(names)}. Look at "
                "those sequences, or lower optim.lr."
            )


def evaluate(
    task: Task,
    corpus: Corpus,
    codec: Codec,
    strategy: Strategy,
    machine: Machine,
    reset_every: int | None = None,
) -> Evaluation:
    """Score the corpus, from fresh state every `reset_every` tokens if that is given."""
    seen = view(corpus, codec, strategy, task.objective)
    labels: dict[str, Any] = {} if seen is corpus else {"joined": True}
    if reset_every:
        seen = _in_pieces(seen, reset_every)
        labels["reset_every"] = reset_every
    return _summarised(task.objective, corpus, score(task, seen, strategy, machine), labels)


def evaluate_test(
    task: Task, data: Data, strategy: Strategy, machine: Machine, reset_every: int | None = None
) -> Evaluation:
    """Each test set is scored once, and as if it were alone, so joined text never crosses sets."""
    if not data.test_sets:
        return evaluate(task, data.splits["test"], data.codec, strategy, machine, reset_every)
    sets = {
        name: evaluate(task, corpus, data.codec, strategy, machine, reset_every)
        for name, corpus in data.test_sets.items()
    }
    parts = list(sets.values())
    scores = {name: np.concatenate([p.scores[name] for p in parts]) for name in parts[0].scores}
    labels = {name: value for name, value in parts[0].summary.items() if name in LABELS}
    test = _summarised(task.objective, data.splits["test"], scores, labels)
    test.outputs["test_set"] = [name for name in sets for _ in range(len(data.test_sets[name]))]
    return replace(test, test_sets=sets)


def _in_pieces(corpus: Corpus, size: int) -> Corpus:
    """The same tokens, with each `size` of a sequence's as a sequence of their own."""
    counts = windows_in(corpus.lengths, size)
    owner = np.repeat(np.arange(len(corpus)), counts)
    number = np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    starts = corpus.offsets[owner] + size * number
    sequences = {name: values.take(owner, axis=0) for name, values in corpus.sequences.items()}
    return Corpus(np.append(starts, corpus.size), corpus.tokens, sequences)


def _summarised(
    objective: Objective, corpus: Corpus, scores: Scores, labels: dict[str, Any]
) -> Evaluation:
    outputs = outputs_of(objective, corpus, scores)
    return Evaluation(scores, outputs, summarise(objective.metrics, outputs) | labels)


@torch.no_grad()
def score(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> Scores:
    """The task's scores in the corpus's order. Every process takes part, and gets them all."""
    plan, size = strategy.evaluation_plan(corpus.lengths), scored_items(task.objective, corpus)
    divider = Divider(machine)
    step = divider.step(partial(make_step, task.eval(), corpus, plan, machine))
    _, (filled, scores) = divider.run(step, lambda step: _collect(step.scores(), size))
    if machine.world.size > 1:
        share = np.flatnonzero(filled), {name: values[filled] for name, values in scores.items()}
        _, scores = _collect(machine.world.gather(share), size)
    return scores


def _collect(pieces: Iterable[Scored], size: int) -> tuple[np.ndarray, Scores]:
    """Which of `size` entries the pieces fill, and the scores of those entries.

    No piece is kept. A small block that outlives its step stops glibc from reusing the large
    ones beside it, so memory would grow by a step's activations at every step.
    """
    filled = np.zeros(size, bool)
    scores = Scores()
    for indices, piece in pieces:
        filled[indices] = True
        for name, values in piece.items():
            array = to_array(values)
            if name not in scores:
                scores[name] = np.empty((size, *array.shape[1:]), array.dtype)
            scores[name][indices] = array
    return filled, scores


def to_array(values: Tensor | np.ndarray | list[str]) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    if not isinstance(values, Tensor):
        return np.array(values, dtype=object)
    half = values.dtype in (torch.float16, torch.bfloat16)
    return (values.float() if half else values).cpu().numpy()
