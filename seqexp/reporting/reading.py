"""The runs under a folder, read as plain data."""

import os
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.errors import SeqexpError
from seqexp.metrics import metric
from seqexp.reporting.jobs import Job, Run
from seqexp.reporting.records import Environment, Figure, Line, Outcome, Result, checked
from seqexp.training.resume import flatten
from seqexp.training.run_directory import RunDirectory


def find_jobs(folder: Path) -> list[Job]:
    """The run that `folder` is, or else the runs at any depth below it."""
    if not folder.is_dir():
        raise SeqexpError(f"{folder} is not a folder. Give the directory of a run or a sweep.")
    jobs, seen = [], set()
    for place, children, files in os.walk(folder, followlinks=True):
        path = Path(place)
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
    return jobs


def _read(name: str, directory: RunDirectory) -> Job:
    """One damaged run must not cost the report of all the others."""
    try:
        return _parse(name, directory)
    except (SeqexpError, OSError) as error:
        return Job(name, directory.path, "unreadable", str(error))
    except RecursionError:
        return Job(name, directory.path, "unreadable", "One of its files is nested too deeply.")


def _parse(name: str, directory: RunDirectory) -> Job:
    content = directory.read_json(directory.result)
    outcome = checked(directory.result, content, Outcome)
    place = directory.environment
    environment = checked(place, directory.read_json(place), Environment)
    overrides, status, settings = environment.overrides or outcome.overrides, outcome.status, {}
    if status == "finished" or directory.config.exists():
        flat = flatten(directory.read_config())
        settings = {key.removeprefix("choices."): value for key, value in flat.items()}
    if status != "finished":
        if status == "failed" and not (directory.path / "train.log").exists():
            status = "refused"
        return Job(name, directory.path, status, _reason(outcome), settings, overrides)

    for key, kind in {"dataset": str, "task": str, "seed": int}.items():
        settings[key] = checked(directory.config, settings.get(key), kind, key)
    result = checked(directory.result, content, Result)
    lines = checked(directory.metrics, directory.read_lines(directory.metrics), list[Line])
    ids, outputs = _test_outputs(directory, result)
    return Run(
        name, directory.path, status, "", settings, overrides, result=result, ids=ids,
        environment=environment, lines=[dict(line) for line in lines], outputs=outputs,
    )  # fmt: skip


def _test_outputs(
    directory: RunDirectory, result: Result
) -> tuple[tuple[str, ...], dict[str, np.ndarray]]:
    """The sequences' ids, and the columns that the metrics need. The file may be left out."""
    path, split = directory.outputs, result.splits.get("test")
    rows = checked(path, directory.read_lines(path), list[dict[str, Any]])
    if path.exists() and split and len(rows) != split.sequences:
        raise SeqexpError(
            f"{path} has {len(rows):,} whole line(s) for {split.sequences:,} test sequences. "
            "Restore the file."
        )
    wanted = {c for name in result.metrics for c in metric(name).columns}
    outputs = {
        key: np.array(checked(path, [row.get(key, "") for row in rows], list[Figure], key), float)
        for key in sorted(wanted & rows[0].keys() if rows else ())
    }
    return tuple(checked(path, [row.get("id") for row in rows], list[str], "id")), outputs


def _reason(outcome: Outcome) -> str:
    if outcome.error is not None:
        return outcome.error
    if outcome.interrupted_by is not None:
        return f"Stopped by {outcome.interrupted_by} at step {outcome.steps:,}."
    return "It was killed, or it is still running."
