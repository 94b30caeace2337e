"""Finding and reading the runs under a folder."""

import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.errors import SeqexpError
from seqexp.metrics.definitions import declare, metric
from seqexp.reporting.items import Items
from seqexp.reporting.jobs import CODE, Job, Run
from seqexp.reporting.keys import format_values, varied_keys
from seqexp.reporting.schemas import Environment, Line, Number, Outcome, Result, Split, validate
from seqexp.runs.code import Record, version_of
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import flatten
from seqexp.runs.trial import Trial

_LOST = {
    "lost": "Other values of the tuned keys did better on validation.",
    "stopped": "It was stopped early, since other values of the tuned keys did better.",
}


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
    jobs_by_age = sorted(jobs, key=lambda job: job.environment.started)
    for job in jobs_by_age:
        if isinstance(job, Run):
            _declare(job.result)  # If a metric's direction was corrected, the latest holds.
    _name_code([job for job in jobs_by_age if isinstance(job, Run) or job.trial])
    return _with_losers_marked(jobs)


def _with_losers_marked(jobs: list[Job]) -> list[Job]:
    """Drop the test results of values that lost their tuning, as when a wider grid beat them.

    A trial that failed has lost only if its arm has a winner. Otherwise the arm has failed.
    """
    keys = varied_keys([job for job in jobs if job.settings])
    trials = {job: job.trial for job in jobs if job.trial and job.settings}
    won = [job.settings for job, trial in trials.items() if trial.outcome == "won"]
    reasons = {}
    for job, trial in trials.items():
        rest = [key for key in keys if key not in trial.values]
        decided = format_values(job.settings, rest) in {format_values(w, rest) for w in won}
        if trial.outcome in _LOST or (trial.outcome == "failed" and decided):
            reasons[format_values(job.settings, keys)] = _LOST.get(trial.outcome, job.reason)

    def marked(job: Job) -> Job:
        reason = reasons.get(format_values(job.settings, keys))
        if reason is None or (job.trial and job.trial.outcome == "won"):
            return job
        given = {field.name: getattr(job, field.name) for field in fields(Job)}
        return replace(Job(**given), status="lost", reason=reason)

    return list(map(marked, jobs))


def _declare(result: Result) -> None:
    declare({name: dict(declared) for name, declared in result.metrics.items()})


def _name_code(runs: list[Job]) -> None:
    """Name each run's code among its settings. Versions of its classes are numbered in order."""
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
    trial = Trial.read(directory.path)
    code = Record.of(directory).digests if trial or status == "finished" else {}
    known = settings, overrides, environment, code, trial
    if status != "finished":
        if status == "failed" and not (directory.path / "train.log").exists():
            status = "refused"
        return Job(name, directory.path, status, _reason(outcome), *known)

    for key, kind in {"dataset": str, "task": str, "seed": int}.items():
        settings[key] = validate(directory.config, settings.get(key), kind, key)
    result = validate(directory.result, content, Result)
    _declare(result)
    lines = validate(directory.metrics, directory.read_lines(directory.metrics), list[Line])
    run = Run(name, directory.path, status, "", *known, result=result, lines=list(map(dict, lines)))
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
    if outcome.status == "paused":
        return "Its tuning has not ended. Repeat the sweep's command."
    if outcome.interrupted_by is not None:
        return f"Stopped by {outcome.interrupted_by} at step {outcome.steps:,}."
    return "It was killed, or it is still running."
