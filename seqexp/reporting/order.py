"""The order of a comparison's arms. The first is the baseline, unless the user names another."""

import re
from collections.abc import Iterable, Mapping, Sequence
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


def typed_lists(runs: Iterable[Run]) -> list[dict[str, list[str]]]:
    """For each sweep that these runs are in, each key's values as its last command listed them."""
    return [_read(folder) for folder in dict.fromkeys(run.path.resolve().parent for run in runs)]


def _read(sweep: Path) -> dict[str, list[str]]:
    """Empty if the file is missing or damaged, since a report needs it for nothing else."""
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


def ranks(key: str, values: Sequence[Any], sweeps: Sequence[Mapping[str, list[str]]]) -> list[Any]:
    """A sort key for each of a key's values: its place in a sweep's list that has them all."""
    for typed in (sweep.get(key, []) for sweep in sweeps):
        places = [[i for i, text in enumerate(typed) if means(text, value)] for value in values]
        if all(places):
            return places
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
