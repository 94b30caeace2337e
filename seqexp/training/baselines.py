"""Scoring the task's baselines on the test split, as the model is scored."""

import math
from dataclasses import dataclass
from typing import Any

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.metrics import badness, summarise
from seqexp.runs.directory import RunDirectory, write_baseline_rows
from seqexp.tasks.task import Task

Outputs = dict[str, dict[str, Any]]
"""Each baseline's columns, by its name."""


@dataclass(frozen=True)
class Baselines:
    """`whole` is of all test sequences together. `sets` is empty unless there are several."""

    metrics: tuple[str, ...]
    whole: Outputs
    sets: dict[str, Outputs]

    @classmethod
    def of(cls, task: Task, data: Data) -> "Baselines":
        def outputs(corpus: Corpus) -> Outputs:
            shared = {"id": corpus.all_texts("id"), "targets": task.targets(corpus)}
            found = task.baseline(data.splits["train"], corpus)
            return {found[0]: shared | found[1]} if found else {}

        sets = {name: outputs(corpus) for name, corpus in data.test_sets.items()}
        return cls(task.metrics, outputs(data.splits["test"]), sets)

    def added_to(self, figures: dict[str, Any], monitor: str) -> dict[str, Any]:
        """The model's figures, with all `baselines` and the best of them under `baseline`.

        Each test set gets the figures of that same one.
        """
        if not self.whole:
            return figures
        every = [self._figures(name, self.whole) for name in self.whole]
        best = min(every, key=lambda own: badness(monitor, own.get(monitor, math.nan)))
        sets = {
            name: figures["test_sets"][name] | {"baseline": self._figures(best["name"], own)}
            for name, own in self.sets.items()
        }
        more = {"baseline": best, "baselines": every} | ({"test_sets": sets} if sets else {})
        return figures | more

    def _figures(self, name: str, outputs: Outputs) -> dict[str, Any]:
        return {"name": name, **summarise(self.metrics, outputs[name])}

    def write_outputs(self, directory: RunDirectory) -> None:
        if self.whole:
            write_baseline_rows(directory.baseline_outputs, self.whole)
            for name, own in self.sets.items():
                write_baseline_rows(directory.baseline_outputs_of(name), own)
