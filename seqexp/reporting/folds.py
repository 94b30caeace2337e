"""The folds of a cross-validation, pooled into one run that has tested every sequence."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from seqexp.metrics.definitions import metric
from seqexp.reporting.items import Items
from seqexp.reporting.jobs import CODE, Job, Run, number
from seqexp.reporting.keys import GROUPS, IGNORED, format_value, format_values, grouped, varied_keys
from seqexp.reporting.schemas import Bin, Repeats, Split
from seqexp.runs.directory import plain
from seqexp.runs.resume import is_under

FOLD = "dataset.fold"

# A sweep may be finished on another machine.
_FREE = (FOLD, *IGNORED, "dataset.root", "trainer.device", "trainer.threads")
_COUNTS = ("steps", "tokens", "parameters", "best_step")


def pool_folds(jobs: Sequence[Job]) -> list[Job]:
    """The jobs, with one run in place of the finished folds of each setting and seed.

    Folds belong together if their commands agree. Their configs need not, since some defaults
    follow from the size of the training part.
    """
    folds = [job for job in jobs if isinstance(job, Run) and job.fold]
    pooled: list[Run] = []
    for same in grouped(folds, _command):
        # A config file may have been edited between two sweeps.
        keys = [key for runs in grouped(same, lambda run: run.fold) for key in varied_keys(runs)]
        values = partial(_values, [key for key in keys if not is_under(key, _FREE)])
        pooled += map(_latest, grouped(same, values))
    return [*(job for job in jobs if job not in folds), *pooled]


def differing_keys(run: Run) -> list[str]:
    """The settings in which a pooled run's folds differ."""
    every = dict.fromkeys(key for fold in run.folds for key in fold.settings)
    return [
        key
        for key in every
        if not is_under(key, _FREE) and ".suggests." not in key
        if len({format_value(fold.settings.get(key)) for fold in run.folds}) > 1
    ]


def _values(keys: list[str], run: Run) -> Hashable:
    return format_values(run.settings, keys)


def _command(run: Run) -> Hashable:
    given = dict(override.lstrip("+~").partition("=")[::2] for override in run.overrides)
    given |= dict.fromkeys([*GROUPS, "dataset.folds", CODE], "")
    values = {k: format_value(run.settings.get(k, text)) for k, text in given.items()}
    chosen = frozenset(item for item in values.items() if not is_under(item[0], _FREE))
    return chosen, run.seed, run.environment.data_source


def _latest(runs: list[Run]) -> Run:
    latest = {run.fold: run for run in sorted(runs, key=lambda run: run.environment.started)}
    folds = sorted(latest.values(), key=lambda run: run.fold or 0)
    return replace(_pool(folds), repeats=[run for run in runs if run not in folds])


def _pool(folds: list[Run]) -> Run:
    first = folds[0]
    results = [fold.result for fold in folds]
    settings = {key: value for key, value in first.settings.items() if key != FOLD}
    if len(folds) < settings["dataset.folds"]:
        settings[FOLD] = [fold.fold for fold in folds]

    shared = set(first.outputs).intersection(*(fold.outputs for fold in folds))
    outputs = {
        name: np.concatenate([fold.outputs[name] for fold in folds])
        for name in shared
        if not name.endswith("_pseudovalue")
    }
    each = [fold.items for fold in folds if fold.items]
    items = Items.pooled(each) if len(each) == len(folds) else None
    if items:
        outputs |= items.columns()
    test = first.result.test | {"targets": sum(number(r.test.get("targets")) for r in results)}
    for name in first.metrics:
        test[name] = metric(name)(outputs) if outputs.keys() >= {*metric(name).columns} else None

    sequences = sum(result.splits["test"].sequences for result in results)
    pooled = first.with_result(
        test=plain(test),
        repeats=Repeats(),
        valid={n: np.mean([f.score("valid", n) for f in folds]) for n in first.result.valid},
        splits={"test": Split(sequences=sequences)},
        notes=_notes(folds),
        by_length=_merged([bin_ for result in results for bin_ in result.by_length]),
        by_position=_merged([bin_ for result in results for bin_ in result.by_position]),
        training_length=max(result.training_length for result in results),
        **{n: round(np.mean([getattr(result, n) for result in results])) for n in _COUNTS},
    )
    names = [name for name in first.baselines if all(name in fold.baselines for fold in folds)]
    return replace(
        pooled,
        settings=settings,
        lines=[],
        ids=tuple(id_ for fold in folds for id_ in fold.ids),
        groups=tuple(group for fold in folds for group in fold.groups),
        outputs=outputs,
        items=items,
        baselines={name: _pool([fold.baselines[name] for fold in folds]) for name in names},
        folds=folds,
    )


def _notes(folds: list[Run]) -> dict[str, Any]:
    notes: dict[str, Counter[str]] = defaultdict(Counter)
    for fold in folds:
        for where, counts in fold.result.notes.items():
            if where == "files":
                notes[where] |= Counter(counts)
            else:
                notes[f"{where}, summed over the folds"].update(counts)
    return dict(notes)


def _merged(bins: list[Bin]) -> list[Bin]:
    """Overlapping bins as one, with the figures that are means over the targets."""
    groups: list[list[Bin]] = []
    for bin_ in sorted(bins, key=lambda bin_: bin_.first):
        if not groups or bin_.first > max(other.last for other in groups[-1]):
            groups.append([])
        groups[-1].append(bin_)
    merged = []
    for group in groups:
        rows = [row for row in map(dict, group) if row.get("targets")]
        weights = [row["targets"] for row in rows]
        means: dict[str, Any] = {
            name: float(np.average([row[name] for row in rows], weights=weights))
            for name in ("loss", "accuracy")
            if rows and all(row.get(name) is not None for row in rows)
        }
        means["sequences"] = sum(bin_.sequences or 0 for bin_ in group) or None
        merged.append(Bin(first=group[0].first, last=max(bin_.last for bin_ in group), **means))
    return merged
