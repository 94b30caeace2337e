"""A job of a sweep, as a report sees it."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.reporting.records import Environment, Result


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
        lines: Those of `metrics.jsonl`.
        ids: The test sequences, whose figures are in the columns of `outputs`.
    """

    result: Result
    environment: Environment
    lines: list[dict[str, Any]]
    ids: tuple[str, ...]
    outputs: dict[str, np.ndarray]

    @property
    def seed(self) -> int:
        return self.settings["seed"]

    @property
    def joined(self) -> bool:
        return bool(self.result.test.get("joined"))

    @property
    def metrics(self) -> list[str]:
        return self.result.metrics

    def score(self, split: str, name: str) -> float:
        """NaN where the run has no such figure."""
        return number(getattr(self.result, split).get(name))

    def curve(self, split: str, name: str) -> list[dict[str, Any]]:
        return [x for x in self.lines if x["split"] == split and x.get(name) is not None]


def number(value: float | None) -> float:
    return np.nan if value is None else float(value)
