"""The order of a comparison's arms. The first is the baseline, unless the user names another."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import AliasPath, BaseModel, Field

from seqexp.reporting.jobs import Run
from seqexp.reporting.keys import STRATEGIES, format_value, means
from seqexp.runs.directory import FIRST_COMMAND, LAST_COMMAND

_USUAL = (*STRATEGIES, "lstm")
_VALUE = re.compile(r"""(?:'[^']*'|"[^"]*"|\[[^\]]*\]|[^,])+""")
"""One value of a sweep's list. A comma inside quotes or brackets does not end it."""


class _Multirun(BaseModel):
    """Hydra's `multirun.yaml`, which has the lists of the command and those of a config file."""

    command: list[str] = Field([], validation_alias=AliasPath("hydra", "overrides", "task"))
    config: dict[str, Any] | None = Field(
        None, validation_alias=AliasPath("hydra", "sweeper", "params")
    )


def sweep_order(runs: Sequence[Run], keys: Sequence[str]) -> Callable[[Run], list[Any]]:
    """A sort key for the runs, by their values of these keys.

    Values come as the first command listed them, and later ones follow. So the first arm stays
    first when arms are added.
    """

    def age(run: Run) -> tuple[str, list[Any]]:
        started = min(start.started for start in run.starts)
        return started, [usual_rank(run.settings.get(key)) for key in keys]

    by_age = sorted(runs, key=age)
    sweeps = list(dict.fromkeys(run.path.resolve().parent for run in by_age))
    files = [sweep / name for sweep in sweeps for name in (FIRST_COMMAND, LAST_COMMAND)]
    commands = list(map(_read, files))
    first = commands[0] or commands[1]

    def listed(key: str) -> list[str]:
        oldest = by_age[0].settings.get(key)
        typed = first.get(key, [])
        if not any(means(text, oldest) for text in typed):
            typed = [format_value(oldest)]
        return [*typed, *(text for command in commands for text in command.get(key, []))]

    lists = {key: listed(key) for key in keys}
    return lambda run: [_rank(run.settings.get(key), lists[key]) for key in keys]


def _read(file: Path) -> dict[str, list[str]]:
    """Each key's values as a sweep's command listed them, or nothing if that is unknown."""
    try:
        stored = _Multirun.model_validate(yaml.safe_load(file.read_bytes()))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    lists = [*(stored.config or {}).items(), *(word.partition("=")[::2] for word in stored.command)]
    return {
        key.lstrip("+"): [value.strip().strip("'\"") for value in _VALUE.findall(text)]
        for key, text in lists
        if isinstance(text, str)
    }


def _rank(value: Any, typed: Sequence[str]) -> tuple[int, tuple[int, float, str]]:
    indices = [index for index, text in enumerate(typed) if means(text, value)]
    return min(indices, default=len(typed)), usual_rank(value)


def usual_rank(value: Any) -> tuple[int, float, str]:
    """Unset first, then numbers, the options that make the usual baselines, and other text."""
    if value is None:
        return 0, 0, ""
    if isinstance(value, int | float):
        return 1, value, ""
    if value in _USUAL:
        return 2, _USUAL.index(value), ""
    return 3, 0, format_value(value)
