"""A run, finished or not, as plain data."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.metrics.definitions import metric
from seqexp.reporting.items import Items
from seqexp.reporting.schemas import Environment, Result
from seqexp.runs.directory import LABELS
from seqexp.runs.trial import Trial

CODE = "code"
"""The key under which a report treats the version of a user's code as a setting."""


@dataclass(frozen=True, eq=False)
class Job:
    """A run, finished or not.

    Attributes:
        status: finished, failed, refused, interrupted, paused or unreadable. It is lost if tuning
            picked other values, and the job then has no test results here.
        reason: Why it is not finished.
        settings: The config under the keys of the command line, `batching` and the like too.
        code: For a finished run or a trial, a hash for each of the user's classes, by name.
    """

    name: str
    path: Path
    status: str
    reason: str = ""
    settings: dict[str, Any] = field(default_factory=dict)
    overrides: list[str] = field(default_factory=list)
    environment: Environment = field(default_factory=Environment)
    code: dict[str, str] = field(default_factory=dict)
    trial: Trial | None = None


@dataclass(frozen=True, eq=False, kw_only=True)
class Run(Job):
    """A finished job.

    Attributes:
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
    lines: list[dict[str, Any]]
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
