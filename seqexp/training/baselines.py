"""Scoring the task's baselines on the test split, as the model is scored."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.metrics import badness, summarise
from seqexp.runs.directory import RunDirectory, write_baseline_rows
from seqexp.tasks.task import Scores, Task, TokenTask

log = logging.getLogger(__name__)

Outputs = dict[str, dict[str, Any]]
"""Each baseline's columns, by its name."""


@dataclass(frozen=True)
class Baselines:
    """`whole` is of all test sequences together. `sets` is empty unless there are several."""

    metrics: tuple[str, ...]
    whole: Outputs
    sets: dict[str, Outputs]
    notes: dict[str, list[str]] = field(default_factory=dict)

    @classmethod
    def of(cls, task: Task, data: Data) -> "Baselines":
        found = cls(task.metrics, {}, {name: {} for name in data.test_sets})
        corpora = [data.splits["test"], *data.test_sets.values()]
        tables = [found.whole, *found.sets.values()]
        shared = [{"id": c.all_texts("id"), "targets": task.targets(c)} for c in corpora]
        for corpus, table, columns in zip(corpora, tables, shared, strict=True):
            if trivial := task.baseline(data.splits["train"], corpus):
                table[trivial[0]] = columns | trivial[1]
        try:
            for baseline in task.baselines(data):
                parts = [baseline.scores, *_by_set(task, baseline.scores, corpora[1:])]
                outputs = list(map(task.outputs, corpora, parts))
                for table, columns, own in zip(tables, shared, outputs, strict=True):
                    table[baseline.name] = columns | own
                if baseline.notes:
                    found.notes[baseline.name] = list(baseline.notes)
        except MemoryError:
            log.warning("There is too little memory for some baselines, which are left out.")
        return found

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
        more = {"baseline": best, "baselines": every, "baseline_notes": self.notes}
        return figures | more | ({"test_sets": sets} if sets else {})

    def _figures(self, name: str, outputs: Outputs) -> dict[str, Any]:
        return {"name": name, **summarise(self.metrics, outputs[name])}

    def write_outputs(self, directory: RunDirectory) -> None:
        if self.whole:
            write_baseline_rows(directory.baseline_outputs, self.whole)
            for name, own in self.sets.items():
                write_baseline_rows(directory.baseline_outputs_of(name), own)


def _by_set(task: Task, scores: Scores, sets: list[Corpus]) -> Iterator[Scores]:
    """The test sets lie end to end in the test split."""
    stop = 0
    for corpus in sets:
        start, stop = stop, stop + (corpus.size if isinstance(task, TokenTask) else len(corpus))
        yield {name: values[start:stop] for name, values in scores.items()}
