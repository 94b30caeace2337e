"""A command that is repeated in a folder which an earlier release began.

The migrations record which defaults have changed since a run began. The command keeps to the
earlier ones, so that it finds its run again, and so that all jobs of a sweep stay comparable.
"""

import copy
import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from seqexp.config.job_name import job_name
from seqexp.config.settings import GROUPS, built_in_defaults, given_keys
from seqexp.errors import SeqexpError
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import flatten, is_under
from seqexp.settings import AUTO

log = logging.getLogger(__name__)

Config = dict[str, Any]


class _EarlierRun(NamedTuple):
    """`settings` is the flattened config, and `kept` lists the keys with an earlier default."""

    name: str
    settings: dict[str, Any]
    kept: list[str]


def with_earlier_defaults(
    config: Config, overrides: Sequence[str], path: Path, in_sweep: bool
) -> Config:
    """The config for the run in `path`. A sweep's new job follows the runs that are there."""
    runs = _runs([path]) or _runs(sorted(path.parent.iterdir()) if in_sweep else [])
    kept = _keep_defaults(config, overrides, runs)
    before, after = flatten(config), flatten(kept)
    for key, value in before.items():
        if value != after.get(key, value) and ".suggests." not in key:
            log.warning(
                "%s has a newer default than %s, which goes on as it began. A new folder gets "
                "today's default.",
                *(key, path.parent if in_sweep else path),
            )
    return kept


def folder_in_sweep(config: Config, overrides: Sequence[str], sweep: Path) -> str:
    """The name of the folder that holds this job, or that will."""
    folders = sorted(sweep.iterdir()) if sweep.is_dir() else []
    runs = {folder: run for folder in folders for run in _runs([folder])}
    for folder, run in runs.items():
        if run.kept and job_name(_keep_defaults(config, overrides, [run])) == run.name:
            return folder.name
    return job_name(_keep_defaults(config, overrides, list(runs.values())))


def _keep_defaults(config: Config, overrides: Sequence[str], runs: list[_EarlierRun]) -> Config:
    """A copy of the config in which each key that is left to seqexp has the runs' default."""
    if not any(run.kept for run in runs):
        return config
    given = tuple(given_keys(overrides) - {*GROUPS, "encoder"})
    defaults, today = flatten(built_in_defaults(config["choices"])), flatten(config)
    config = copy.deepcopy(config)
    for run in runs:
        for key in run.kept:
            if not _same_choices(key, today, run.settings):
                continue
            chosen = is_under(key, given) or not _is_default(today.get(key), defaults.get(key))
            if not chosen:
                _copy_key(key, run.settings, config)
    return config


def _same_choices(key: str, one: Mapping[str, Any], other: Mapping[str, Any]) -> bool:
    """Whether two runs agree in the dataset and the key's own group, which set its default."""
    groups = ("dataset", key.partition(".")[0])
    return all(one.get(f"choices.{group}") == other.get(f"choices.{group}") for group in groups)


def _is_default(value: Any, default: Any) -> bool:
    """`default` is what seqexp's own files say, with no interpolation resolved."""
    return value in (default, None, AUTO) or "${" in str(default)


def _copy_key(key: str, settings: Mapping[str, Any], config: Config) -> None:
    *parents, name = key.split(".")
    for parent in parents:
        config = config.get(parent) or {}
    if key in settings:
        config[name] = settings[key]
    else:
        config.pop(name, None)


def _runs(folders: Sequence[Path]) -> list[_EarlierRun]:
    runs = []
    for folder in folders:
        # A damaged run is refused where it is resumed.
        with suppress(OSError, SeqexpError, KeyError, TypeError):
            runs.append(_read(folder, RunDirectory(folder).config.stat().st_mtime_ns))
    return runs


@lru_cache(maxsize=4096)
def _read(folder: Path, modified: int) -> _EarlierRun:
    """Cached, because each job of a sweep looks at all the others."""
    directory = RunDirectory(folder)
    config, environment = directory.read_config(), directory.read_json(directory.environment)
    words = (override.lstrip("~") for override in environment.get("overrides", ()))
    given = tuple(given_keys(words) - {*GROUPS, "encoder"})
    kept = [key for key in environment.get("kept_defaults", ()) if not is_under(key, given)]
    return _EarlierRun(job_name(config), flatten(config), kept)
