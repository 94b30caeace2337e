"""The order of a comparison's arms. The first is the baseline, unless the user names another."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import AliasPath, BaseModel, Field

from seqexp.reporting.keys import STRATEGIES, format_value, means
from seqexp.reporting.loading import Run

_USUAL = (*STRATEGIES, "lstm")
_VALUE = re.compile(r"""(?:'[^']*'|"[^"]*"|\[[^\]]*\]|[^,])+""")
"""One value of a sweep's list. A comma inside quotes or brackets does not end it."""


class _Multirun(BaseModel):
    """Hydra's `multirun.yaml`, which has the lists of the command and those of a config file."""

    command: list[str] = Field([], validation_alias=AliasPath("hydra", "overrides", "task"))
    config: dict[str, Any] | None = Field(
        None, validation_alias=AliasPath("hydra", "sweeper", "params")
    )


def sweep_order(firsts: Sequence[Run], keys: Sequence[str], runs: Iterable[Run]) -> list[int]:
    """The indices that sort arms by these keys, as the sweeps of `runs` listed their values.

    `firsts` has a run of each arm.
    """
    sweeps = [_read(folder) for folder in dict.fromkeys(run.path.resolve().parent for run in runs)]
    ranks = [_ranks(key, [run.settings.get(key) for run in firsts], sweeps) for key in keys]
    return sorted(range(len(firsts)), key=lambda arm: [of_key[arm] for of_key in ranks])


def _read(sweep: Path) -> dict[str, list[str]]:
    """Each key's values as the sweep's last command listed them, or nothing if that is unknown."""
    try:
        stored = _Multirun.model_validate(yaml.safe_load((sweep / "multirun.yaml").read_bytes()))
    except (OSError, ValueError, RecursionError, yaml.YAMLError):
        return {}
    lists = [*(stored.config or {}).items(), *(word.partition("=")[::2] for word in stored.command)]
    return {
        key.lstrip("+"): [value.strip().strip("'\"") for value in _VALUE.findall(text)]
        for key, text in lists
        if isinstance(text, str)
    }


def _ranks(key: str, values: Sequence[Any], sweeps: list[dict[str, list[str]]]) -> list[Any]:
    """A sort key for each of a key's values: its index in a sweep's list that has them all."""
    for typed in (sweep.get(key, []) for sweep in sweeps):
        indices = [[i for i, text in enumerate(typed) if means(text, value)] for value in values]
        if all(indices):
            return indices
    return list(map(_usual_rank, values))


def _usual_rank(value: Any) -> tuple[int, float, str]:
    """Unset first, then numbers, the options that make the usual baselines, and other text."""
    if value is None:
        return 0, 0, ""
    if isinstance(value, int | float):
        return 1, value, ""
    if value in _USUAL:
        return 2, _USUAL.index(value), ""
    return 3, 0, format_value(value)
