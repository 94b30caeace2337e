"""Scoring the task's baselines on the test split, as the model is scored."""

import logging
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from seqexp.data.cache import Data
from seqexp.data.corpus import Corpus
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import badness, summarise
from seqexp.runs.directory import RunDirectory, write_baseline_rows
from seqexp.tasks.objective import Objective, Scores
from seqexp.tasks.protocols import HasBaselines, HasTrivialBaseline
from seqexp.training.evaluation import scored_items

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
    warnings: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, objective: Objective, data: Data) -> "Baselines":
        """The model is trained by now, so a baseline's failure costs only a warning."""
        found = cls(objective.metrics, {}, {name: {} for name in data.test_sets})
        try:
            found._add(objective, data)
        except Exception as error:
            cause = str(error)
            if not isinstance(error, SeqexpError):
                log.warning("A baseline failed.", exc_info=True)
                cause = f"one failed with {error!r}."
            found.warnings.append(f"Some baselines are left out: {cause}")
        return found

    def _add(self, objective: Objective, data: Data) -> None:
        corpora = [data.splits["test"], *data.test_sets.values()]
        shared = [{"id": c.all_texts("id"), "targets": objective.targets(c)} for c in corpora]

        def add(name: str, outputs: list[dict[str, Any]]) -> None:
            tables = [self.whole, *self.sets.values()]
            for table, columns, own in zip(tables, shared, outputs, strict=True):
                table[name] = columns | own

        if isinstance(objective, HasTrivialBaseline):
            each = (objective.baseline(data.splits["train"], corpus) for corpus in corpora)
            trivial = [found for found in each if found]
            if len(trivial) == len(corpora):
                add(trivial[0][0], [outputs for _, outputs in trivial])
        if not isinstance(objective, HasBaselines):
            return
        for baseline in objective.baselines(data):
            parts = [baseline.scores, *_by_set(objective, baseline.scores, corpora[1:])]
            add(baseline.name, list(map(objective.outputs, corpora, parts)))
            if baseline.notes:
                self.notes[baseline.name] = list(baseline.notes)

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


def _by_set(objective: Objective, scores: Scores, sets: list[Corpus]) -> Iterator[Scores]:
    """The test sets lie end to end in the test split."""
    stop = 0
    for corpus in sets:
        start, stop = stop, stop + scored_items(objective, corpus)
        yield {name: values[start:stop] for name, values in scores.items()}
