"""Further destinations for the lines of `metrics.jsonl`, and for a run's config and result."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from importlib.util import find_spec
from numbers import Real
from pathlib import Path
from typing import Any

from seqexp.errors import SeqexpError
from seqexp.runs.directory import LABELS, plain

_TOTALS = (
    "parameters", "steps", "best_step", "epochs", "tokens", "padding", "train_seconds",
    "tokens_per_second", "refit",
)  # fmt: skip


class Logger(ABC):
    """A destination for a run's metrics. Only the leading process has one.

    The constructor takes the run's `folder`, the `step` after which the run starts or resumes, and
    then the logger's config keys.
    """

    def __init__(self, folder: Path, step: int) -> None:
        self.folder = folder

    @classmethod  # noqa: B027
    def check_setup(cls, settings: Mapping[str, Any]) -> None:
        """Refuse these config keys, or a missing package, before any data is read."""

    def on_run_start(self, config: Mapping[str, Any]) -> None:  # noqa: B027
        """Called with the resolved config, each time that the run starts or resumes."""

    @abstractmethod
    def log(self, split: str, step: int, values: Mapping[str, Any]) -> None:
        """Record a line of `metrics.jsonl`.

        Args:
            split: "train" or "valid".
            step: The training steps so far.
            values: Each metric by its name.
        """

    def on_run_end(self, result: Mapping[str, Any]) -> None:  # noqa: B027
        """Called with the contents of `result.json`, even if the run failed or was interrupted."""

    def close(self) -> None:  # noqa: B027
        """Write out what is still buffered."""


def require_package(name: str) -> None:
    # A mere folder of that name, such as the one that wandb makes, has a spec without an origin.
    if getattr(find_spec(name), "origin", None) is None:
        raise SeqexpError(f"logger={name} needs {name}, which is not installed: pip install {name}")


def scalars(values: Mapping[str, Any], prefix: str = "") -> dict[str, float]:
    """The numbers among nested values, named by their paths. An undefined one is NaN."""
    found: dict[str, float] = {}
    for name, value in plain(values).items():
        if isinstance(value, Mapping):
            found |= scalars(value, f"{prefix}{name}/")
        elif isinstance(value, Real | None) and name not in LABELS:
            found[f"{prefix}{name}"] = math.nan if value is None else float(value)
    return found


def final_metrics(result: Mapping[str, Any]) -> dict[str, float]:
    """The figures of a finished run. Any other run has none."""
    if result["status"] != "finished":
        return {}
    parts = {name: result[name] for name in ("test", "test_sets", "baseline") if name in result}
    run = {name: result[name] for name in _TOTALS if name in result}
    return scalars({**parts, "best_valid": result["valid"], "run": run})
