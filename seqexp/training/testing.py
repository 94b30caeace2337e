"""Scoring the test split, which may be made of several test sets."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data
from seqexp.runs.directory import LABELS, RunDirectory, write_rows
from seqexp.tasks.objective import Objective, Scores
from seqexp.tasks.task import Task
from seqexp.training.by_length import by_length_and_position
from seqexp.training.device import Machine
from seqexp.training.evaluation import Evaluation, evaluate, from_scores


@dataclass(frozen=True)
class Tested:
    """`whole` is of all test sequences together. `sets` is empty unless there are several."""

    whole: Evaluation
    sets: dict[str, Evaluation]

    @classmethod
    def of(
        cls,
        task: Task,
        data: Data,
        strategy: Strategy,
        machine: Machine,
        reset_every: int | None = None,
    ) -> "Tested":
        """Each set is scored once, and as if it were alone, so joined text never crosses sets."""
        corpus, sets = data.splits["test"], data.test_sets
        how = data.codec, strategy, machine, reset_every
        if not sets:
            return cls(evaluate(task, corpus, *how), {})
        each = {name: evaluate(task, own, *how) for name, own in sets.items()}
        first, scores = next(iter(each.values())), Scores()
        for column in first.scores:
            scores[column] = np.concatenate([own.scores[column] for own in each.values()])
        labels = {name: value for name, value in first.summary.items() if name in LABELS}
        whole = from_scores(task.objective, corpus, scores, labels)
        names = [name for name, own in sets.items() for _ in range(len(own))]
        return cls(replace(whole, outputs={**whole.outputs, "test_set": names}), each)

    def figures(self, objective: Objective, data: Data) -> dict[str, Any]:
        """The part of `result.json` that testing gives."""
        sets = {
            name: {**self.sets[name].summary, "sequences": len(own)}
            for name, own in data.test_sets.items()
        }
        whole: dict[str, Any] = {"test": self.whole.summary}
        whole |= by_length_and_position(objective, data.splits["test"], self.whole)
        return whole | ({"test_sets": sets} if sets else {})

    def write_outputs(self, directory: RunDirectory) -> None:
        """Some columns, such as those behind AUROC, depend on the set, so each has its own file."""
        write_rows(directory.outputs, self.whole.outputs)
        for name, own in self.sets.items():
            write_rows(directory.outputs_of(name), own.outputs)
