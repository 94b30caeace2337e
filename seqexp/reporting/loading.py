"""The runs under a folder, finished or not, read as plain data."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import metric
from seqexp.reporting.items import Items
from seqexp.reporting.schemas import Environment, Line, Number, Outcome, Result, Split, validate
from seqexp.runs.code import Record, version_of
from seqexp.runs.directory import LABELS, RunDirectory
from seqexp.runs.resume import flatten

CODE = "code"
"""The key under which a report treats the version of a user's code as a setting."""


@dataclass(frozen=True, eq=False)
class Job:
    """A run, finished or not.

    Attributes:
        status: finished, failed, refused, interrupted or unreadable.
        reason: Why it is not finished.
        settings: The config under the keys of the command line, `batching` and the like too.
    """

    name: str
    path: Path
    status: str
    reason: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(Job):
    """A finished job.

    Attributes:
        code: A hash for each of the user's classes, by name.
        lines: The lines of `metrics.jsonl`.
        ids: The test sequences, whose figures are in the columns of `outputs`.
        groups: Each one's speaker or the like, or "" if it shares none.
        items: Of a fold, what the metrics that are no sums need in order to be pooled.
        test_sets: Where there are several, the run as if each had been its only one.
        baselines: By name, the run as if that simple model had been tested in its place.
        folds: The runs that it pools, if it stands for a cross-validation.
        repeats: Folds that are left out of those, since they were run again.
    """

    result: Result
    environment: Environment
    lines: list[dict[str, Any]]
    code: dict[str, str] = field(default_factory=dict)
    ids: tuple[str, ...] = ()
    outputs: dict[str, np.ndarray] = field(default_factory=dict)
    groups: tuple[str, ...] = ()
    items: Items | None = None
    test_sets: dict[str, "Run"] = field(default_factory=dict)
    baselines: dict[str, "Run"] = field(default_factory=dict)
    folds: list["Run"] = field(default_factory=list)
    repeats: list["Run"] = field(default_factory=list)

    @property
    def fold(self) -> int | None:
        """Its number, if seqexp made its folds. A user's reader may have keys of those names."""
        folds, fold = (self.settings.get(f"dataset.{key}") for key in ("folds", "fold"))
        made = "test" in self.result.splits and "test" in self.result.held_out
        return fold if made and isinstance(folds, int) and isinstance(fold, int) else None

    @property
    def trainings(self) -> list["Run"]:
        """The runs that were really trained: its folds, or else itself."""
        return self.folds or [self]

    @property
    def starts(self) -> list[Environment]:
        """The environment in which each of its trainings began or resumed."""
        firsts = [run.environment for run in self.trainings]
        return [start for first in firsts for start in (first, *first.resumed)]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def joined(self) -> bool:
        return bool(self.result.test.get("joined"))

    @property
    def reset_every(self) -> int | None:
        return int(self.result.test.get("reset_every") or 0) or None

    @property
    def metrics(self) -> list[str]:
        return [name for name in self.result.test if name not in ("targets", *LABELS)]

    def has_columns(self, name: str) -> bool:
        """Whether a metric can be worked out from the test outputs."""
        return self.outputs.keys() >= set(metric(name).columns)

    def with_result(self, **changes: Any) -> "Run":
        return replace(self, result=self.result.model_copy(update=changes))

    def score(self, split: str, name: str) -> float:
        """A metric on a split, or NaN where the run has no such figure."""
        return number(getattr(self.result, split).get(name))

    def curve(self, split: str, name: str) -> list[dict[str, Any]]:
        return [x for x in self.lines if x["split"] == split and x.get(name) is not None]


def number(value: float | None) -> float:
    return np.nan if value is None else float(value)


def find_jobs(folder: Path) -> list[Job]:
    """The run that `folder` is, or else the runs at any depth below it."""
    if not folder.is_dir():
        raise SeqexpError(f"{folder} is not a folder. Give the directory of a run or a sweep.")
    jobs = []
    seen = set()
    for parent, children, files in os.walk(folder, followlinks=True):
        path = Path(parent)
        children[:] = sorted(child for child in children if not child.startswith("."))
        if path.resolve() in seen:
            children.clear()
        elif "result.json" in files or {"config.yaml", "train.log"} <= set(files):
            children.clear()
            name = path.resolve().name if path == folder else path.relative_to(folder).as_posix()
            jobs.append(_read(name, RunDirectory(path)))
        seen.add(path.resolve())
    if not jobs:
        raise SeqexpError(
            f"There is no run in {folder}: no folder there has a result.json. Give the directory "
            "of a run or a sweep."
        )
    _name_code(jobs)
    return jobs


def _name_code(jobs: list[Job]) -> None:
    """Name each run's code among its settings. Versions of the same classes are numbered by age."""
    runs = sorted((j for j in jobs if isinstance(j, Run)), key=lambda run: run.environment.started)
    # A run without a record of its code has only the hashes of its classes' files.
    by_files = {version_of(run.environment.own_code_sha256): run.code for run in runs if run.code}
    versions: dict[frozenset[str], list[str]] = defaultdict(list)
    for run in runs:
        files = run.environment.own_code_sha256
        code = run.code or (files and by_files.get(version_of(files), files))
        if code:
            version, known = version_of(code), versions[frozenset(code)]
            if version not in known:
                known.append(version)
            # Its test sets and baselines share both dicts.
            run.code.update(code)
            run.settings[CODE] = f"v{known.index(version) + 1}-{version}"


def _read(name: str, directory: RunDirectory) -> Job:
    """The job in a directory. A damaged one must not cost the report of all the others."""
    try:
        return _parse(name, directory)
    except (SeqexpError, OSError) as error:
        return Job(name, directory.path, "unreadable", str(error))
    except RecursionError:
        return Job(name, directory.path, "unreadable", "One of its files is nested too deeply.")


def _parse(name: str, directory: RunDirectory) -> Job:
    content = directory.read_json(directory.result)
    outcome = validate(directory.result, content, Outcome)
    stored = directory.read_json(directory.environment)
    environment = validate(directory.environment, stored, Environment)
    overrides = environment.overrides or outcome.overrides
    status = outcome.status
    settings = {}
    if status == "finished" or directory.config.exists():
        flat = flatten(directory.read_config())
        settings = {key.removeprefix("choices."): value for key, value in flat.items()}
    if status != "finished":
        if status == "failed" and not (directory.path / "train.log").exists():
            status = "refused"
        return Job(name, directory.path, status, _reason(outcome), settings, overrides)

    for key, kind in {"dataset": str, "task": str, "seed": int}.items():
        settings[key] = validate(directory.config, settings.get(key), kind, key)
    result = validate(directory.result, content, Result)
    lines = validate(directory.metrics, directory.read_lines(directory.metrics), list[Line])
    run = Run(
        name, directory.path, status, "", settings, overrides,
        result=result, environment=environment, lines=[dict(line) for line in lines],
        code=Record.of(directory).digests,
    )  # fmt: skip
    test_sets = {name: _on_set(run, name) for name in result.test_sets}
    run = _with_outputs(run, directory.outputs, directory.baseline_outputs)
    return replace(run, test_sets=test_sets)


def _on_set(run: Run, name: str) -> Run:
    """The run as if this had been its only test set."""
    scores = run.result.test_sets[name]
    run = run.with_result(
        test=scores.model_extra,
        repeats=run.result.repeats.on(name),
        baselines=[scores.baseline] if scores.baseline else [],
        splits={**run.result.splits, "test": Split(sequences=scores.sequences)},
    )
    directory = RunDirectory(run.path)
    return _with_outputs(run, directory.outputs_of(name), directory.baseline_outputs_of(name))


def _with_outputs(run: Run, path: Path, baseline_path: Path) -> Run:
    """The run with its test outputs and its baselines. Either file may be missing."""
    rows, baseline_rows = (
        validate(file, RunDirectory(run.path).read_lines(file), list[dict[str, Any]])
        for file in (path, baseline_path)
    )
    baselines = {}
    for baseline in run.result.baselines:
        simple = run.with_result(test=baseline.model_extra)
        its = [row for row in baseline_rows if row.get("baseline") == baseline.name]
        baselines[baseline.name] = _with_rows(simple, baseline_path, its) if its else simple
    return replace(_with_rows(run, path, rows) if path.exists() else run, baselines=baselines)


def _with_rows(run: Run, path: Path, rows: Sequence[dict[str, Any]]) -> Run:
    """The run with the sequences' names, and the columns that its metrics need."""
    split = run.result.splits.get("test")
    if split and len(rows) != split.sequences:
        raise SeqexpError(
            f"{path} has {len(rows):,} whole line(s) for {split.sequences:,} test sequences. "
            "Restore the file."
        )
    wanted = {c for name in run.metrics for c in metric(name).columns}
    outputs = {
        key: np.array(validate(path, [row.get(key, "") for row in rows], list[Number], key), float)
        for key in sorted(wanted & rows[0].keys() if rows else ())
    }
    grouped = run.environment.data_grouped_by
    groups = [row.get("group", "") if grouped else "" for row in rows]
    needs_items = run.fold and any(name.endswith("_pseudovalue") for name in outputs)
    return replace(
        run,
        ids=tuple(validate(path, [row.get("id") for row in rows], list[str], "id")),
        groups=tuple(validate(path, groups, list[str], "group")),
        outputs=outputs,
        items=Items.of(rows) if needs_items else None,
    )


def _reason(outcome: Outcome) -> str:
    if outcome.error is not None:
        return outcome.error
    if outcome.interrupted_by is not None:
        return f"Stopped by {outcome.interrupted_by} at step {outcome.steps:,}."
    return "It was killed, or it is still running."
