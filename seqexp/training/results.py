"""A run's test results: the model's and its baselines', in `result.json` and for each sequence."""

import logging
import math
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from seqexp.data.cache import IN_TRAINING, Data
from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import badness, summarise
from seqexp.runs.directory import RunDirectory, write_baseline_rows, write_rows
from seqexp.runs.warnings import result_warnings
from seqexp.settings import AUTO
from seqexp.tasks.added_metrics import measured
from seqexp.tasks.objective import Objective
from seqexp.tasks.protocols import Baseline, HasBaselines, HasTrivialBaseline
from seqexp.training.by_length import by_length_and_position
from seqexp.training.evaluation import Evaluation, scored_items
from seqexp.training.repeats import without_repeats

log = logging.getLogger(__name__)

Columns = dict[str, Any]

_SECONDS_A_TOKEN, _SECONDS_A_PARAMETER = 5e-6, 1e-10
"""About what one core takes to train on a token, and how much each parameter adds to that."""
_SECONDS_AN_ALLOWANCE = 40
_ALLOWANCES = (1, 1 / 2, 1 / 4, 1 / 8)
"""They are few, so that a sweep's runs share their baselines. The least is a run's start-up."""


def baseline_allowance(setting: bool | str, result: Mapping[str, Any]) -> float:
    """What `trainer.baselines` lets a fit cost. Sizes decide, since the clock is not repeatable."""
    if setting != AUTO:
        return math.inf if setting else 0
    tokens = result["tokens"] + result.get("refit", {}).get("tokens", 0)
    seconds = tokens * (_SECONDS_A_TOKEN + _SECONDS_A_PARAMETER * result["parameters"])
    return next((a for a in _ALLOWANCES if a * _SECONDS_AN_ALLOWANCE <= seconds), _ALLOWANCES[-1])


def record_test(
    result: dict[str, Any], test: Evaluation, objective: Objective, data: Data, run: RunDirectory
) -> dict[str, Any]:
    """Write the files of outputs, and return the result with the test's figures and warnings."""
    fields = data.splits["test"].sequences
    repeats = {IN_TRAINING: fields[IN_TRAINING]} if IN_TRAINING in fields else {}
    write_rows(run.outputs, test.outputs | repeats)
    result = result | {"test": test.summary} | without_repeats(objective, data, test)
    result |= by_length_and_position(objective, data.splits["test"], test)

    baselines = Baselines(objective, data)
    if not data.allowance:
        result["baselines"] = []
        for path in (run.baseline_outputs, *map(run.baseline_outputs_of, test.test_sets)):
            path.unlink(missing_ok=True)
    if baselines.outputs:
        write_baseline_rows(run.baseline_outputs, baselines.outputs)
        every = [baselines.figures(name, columns) for name, columns in baselines.outputs.items()]
        monitor = result["monitor"]
        best = min(every, key=lambda figures: badness(monitor, figures.get(monitor, math.nan)))
        result |= {"baseline": best, "baselines": every, "baseline_notes": baselines.notes}

    # Some columns, such as those behind AUROC, depend on the set, so each set has its own files.
    for name, evaluation in test.test_sets.items():
        write_rows(run.outputs_of(name), evaluation.outputs)
        figures = {**evaluation.summary, "sequences": len(data.test_sets[name])}
        if baselines.outputs:
            outputs = baselines.test_sets[name]
            write_baseline_rows(run.baseline_outputs_of(name), outputs)
            figures["baseline"] = baselines.figures(best["name"], outputs[best["name"]])
        result.setdefault("test_sets", {})[name] = figures

    warnings = result_warnings(result, run.read_lines(run.metrics))
    return result | {"warnings": [*data.warnings, *baselines.warnings, *warnings]}


class Baselines:
    """Fits an objective's baselines. The model is trained by now, so a failure is only a warning.

    Attributes:
        outputs: Each baseline's columns for the test split, by its name.
        test_sets: The same for each test set, where there are several.
        notes: What each baseline says of its settings.
    """

    def __init__(self, objective: Objective, data: Data) -> None:
        self._objective = objective
        self._corpora = [data.splits["test"], *data.test_sets.values()]
        self.outputs: dict[str, Columns] = {}
        self.test_sets: dict[str, dict[str, Columns]] = {name: {} for name in data.test_sets}
        self.notes: dict[str, list[str]] = {}
        self.warnings: list[str] = []
        try:
            if data.allowance:
                self._fit(data)
        except SeqexpError as error:
            self.warnings.append(f"Some baselines are left out: {error}")
        except Exception as error:
            log.warning("A baseline failed.", exc_info=True)
            self.warnings.append(f"Some baselines are left out: one failed with {error!r}.")

    def figures(self, name: str, columns: Columns) -> dict[str, Any]:
        return {"name": name, **summarise(self._objective.metrics, columns)}

    def _fit(self, data: Data) -> None:
        objective = self._objective
        if isinstance(objective, HasTrivialBaseline):
            each = (objective.baseline(data.splits["train"], corpus) for corpus in self._corpora)
            trivial = [found for found in each if found]
            if len(trivial) == len(self._corpora):
                self._add(trivial[0][0], [outputs for _, outputs in trivial])
        if isinstance(objective, HasBaselines):
            for baseline in objective.baselines(data):
                self._add_scored(baseline)

    def _add_scored(self, baseline: Baseline) -> None:
        test, *sets = self._corpora
        outputs = [self._objective.outputs(test, baseline.scores)]
        stop = 0
        for corpus in sets:  # They lie end to end in the test split.
            start, stop = stop, stop + scored_items(self._objective, corpus)
            scores = {name: values[start:stop] for name, values in baseline.scores.items()}
            outputs.append(self._objective.outputs(corpus, scores))
        self._add(baseline.name, outputs)
        if baseline.notes:
            self.notes[baseline.name] = list(baseline.notes)

    def _add(self, name: str, outputs: list[Columns]) -> None:
        """`outputs` has the columns for the test split, and then for each test set."""
        tables = [self.outputs, *self.test_sets.values()]
        for table, corpus, columns in zip(tables, self._corpora, outputs, strict=True):
            targets = self._objective.targets(corpus)
            table[name] = {"id": corpus.all_texts("id"), "targets": targets, **columns}
            for key, metric in self._objective.added_metrics.items():
                with suppress(KeyError):  # It reads what only the model gives.
                    table[name] |= measured(key, metric, table[name])
