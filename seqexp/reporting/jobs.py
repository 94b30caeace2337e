"""The runs under a folder, read as plain data."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.errors import SeqexpError
from seqexp.metrics import metric
from seqexp.training.resume import flatten
from seqexp.training.run_directory import RunDirectory

_NOT_METRICS = ("targets", "joined", "name")


@dataclass(frozen=True, eq=False)
class Job:
    """One run. Only a finished one has more than its name, status, reason and settings.

    Attributes:
        status: finished, failed, refused, interrupted or unreadable.
        reason: Why it is not finished.
        settings: The config under the keys of the command line, `batching` and the like too.
        lines: Those of `metrics.jsonl`.
        ids: The test sequences, whose figures are in the columns of `outputs`.
    """

    name: str
    path: Path
    status: str
    reason: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    result: dict[str, Any] = field(default_factory=dict)
    environment: dict[str, Any] = field(default_factory=dict)
    lines: list[dict[str, Any]] = field(default_factory=list)
    ids: tuple[str, ...] = ()
    outputs: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def joined(self) -> bool:
        return bool(self.result["test"].get("joined"))

    @property
    def metrics(self) -> list[str]:
        return metrics_in(self.result["test"])

    def score(self, split: str, name: str) -> float:
        """NaN where the run has no such figure."""
        return number(self.result[split].get(name))

    def curve(self, split: str, name: str) -> list[dict[str, Any]]:
        return [x for x in self.lines if x["split"] == split and x.get(name) is not None]


def number(value: float | None) -> float:
    return np.nan if value is None else float(value)


def metrics_in(summary: Mapping[str, Any]) -> list[str]:
    return [name for name in summary if name not in _NOT_METRICS]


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
    except (KeyError, TypeError, ValueError, AttributeError) as error:
        reason = f"Its files are not as seqexp writes them ({type(error).__name__}: {error})."
        return Job(name, directory.path, "unreadable", reason)


def _parse(name: str, directory: RunDirectory) -> Job:
    result = directory.read_json(directory.result)
    environment = directory.read_json(directory.environment)
    overrides = list(map(str, environment.get("overrides") or result.get("overrides") or []))
    status = result.get("status", "interrupted")
    settings = {}
    if status == "finished" or directory.config.exists():
        flat = flatten(directory.read_config())
        settings = {key.removeprefix("choices."): value for key, value in flat.items()}
    if status != "finished":
        if status == "failed" and not (directory.path / "train.log").exists():
            status = "refused"
        return Job(name, directory.path, status, _reason(result), settings, overrides)

    _require(directory.result, [result], ("data", "monitor", "steps", "tokens", "valid", "test"))
    _require(directory.config, [settings], ("dataset", "task", "seed"))
    rows = directory.read_lines(directory.outputs)
    wanted = {column for m in metrics_in(result["test"]) for column in metric(m).columns}
    outputs = {
        column: np.array([np.nan if row[column] is None else row[column] for row in rows])
        for column in (wanted & rows[0].keys() if rows else ())
    }
    ids = tuple(row["id"] for row in rows)
    lines = directory.read_lines(directory.metrics)
    _require(directory.metrics, lines, ("split", "step", "tokens", "seconds"))
    return Job(
        name, directory.path, status, "", settings, overrides, result, environment, lines, ids,
        outputs,
    )  # fmt: skip


def _require(path: Path, objects: list[dict[str, Any]], keys: tuple[str, ...]) -> None:
    if missing := [key for key in keys if any(item.get(key) is None for item in objects)]:
        raise SeqexpError(f"{path} lacks {', '.join(missing)}.")


def _reason(result: Mapping[str, Any]) -> str:
    if "error" in result:
        return str(result["error"])
    if "interrupted_by" in result:
        return f"Stopped by {result['interrupted_by']} at step {result['steps']:,}."
    return "It was killed, or it is still running."
