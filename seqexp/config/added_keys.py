"""Config keys that were added after a run began.

A run that lacks a key behaves as the constructor's default for it says. So a command that is
repeated in the run's folder leaves such keys out, which also keeps the hash of a sweep's job.
"""

import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, reduce
from operator import getitem
from pathlib import Path
from typing import Any

from seqexp.config.auto import as_suggested
from seqexp.config.job_name import job_name
from seqexp.config.settings import GROUPS, built_in_defaults, given_keys
from seqexp.errors import SeqexpError
from seqexp.runs.directory import RunDirectory, plain
from seqexp.runs.resume import INCIDENTAL, flatten, is_under

log = logging.getLogger(__name__)

Config = dict[str, Any]


def without_newer_keys(
    config: Config, overrides: Sequence[str], path: Path, in_sweep: bool
) -> Config:
    """The config for the run in `path`. A sweep's new job follows the runs that are there."""
    earlier = _stored(path) or (_stored(*sorted(path.parent.iterdir())) if in_sweep else [])
    config, overruled = _without_added(config, earlier, overrides)
    for key in overruled:
        log.warning(
            "%s is newer than %s, which goes on as it began. A new folder gets today's default.",
            *(key, path.parent if in_sweep else path),
        )
    return config


def folder_in_sweep(config: Config, overrides: Sequence[str], sweep: Path) -> str:
    """The name of the folder that holds this job, or that will."""
    folders = sorted(sweep.iterdir()) if sweep.is_dir() else []
    words = job_name(config).rpartition("-")[0]
    for folder in (folder for folder in folders if folder.name.startswith(f"{words}-")):
        if job_name(_without_added(config, _stored(folder), overrides)[0]) == folder.name:
            return folder.name
    return job_name(_without_added(config, _stored(*folders), overrides)[0])


def _without_added(
    config: Config, earlier: list[Config], overrides: Sequence[str]
) -> tuple[Config, list[str]]:
    """Also gives the keys that were left out although their value would change the run.

    Those are seqexp's own defaults. A value that the user chose stays, and makes another run.
    """
    given = tuple(given_keys(overrides) - {*GROUPS, "encoder"})
    added = {names for old in earlier for names in _added(config, old)}
    config, overruled = copy.deepcopy(config), []
    if ("model", "suggests") in added and _rate_is_newer(config, earlier, given):
        config["optim"]["lr"] = config["dataset"]["suggests"]["lr"]
        overruled.append("model.suggests.lr")
    if ("dataset", "suggests", "min_steps") in added and as_suggested(
        config, given, built_in_defaults(config["choices"])
    ):
        overruled.append("dataset.suggests.min_steps")
    for names in sorted(added, key=len, reverse=True):
        key, section = ".".join(names), config
        for name in names[:-1]:
            section = section[name]
        if is_under(key, INCIDENTAL):
            continue
        if _is_implied(config, names, section[names[-1]]):
            del section[names[-1]]
        elif not is_under(key, given) and _is_built_in(config, names, section[names[-1]]):
            del section[names[-1]]
            overruled += [] if "suggests" in names else [key]
    return config, overruled


def _rate_is_newer(config: Config, earlier: list[Config], given: tuple[str, ...]) -> bool:
    """Whether the rate is a suggestion that seqexp's file for the model has gained since."""
    rate = config["optim"].get("lr")
    had = [
        flat.get("optim.lr")
        for flat in map(flatten, earlier)
        if flat.get("choices.model") == config["choices"]["model"]
        and "model.suggests.lr" not in flat
    ]
    suggested = flatten(built_in_defaults(config["choices"])).get("model.suggests.lr")
    return (
        rate == suggested and rate not in had and not {"optim.lr", "model.suggests.lr"} & {*given}
    )


def _added(config: Config, old: Config) -> Iterator[tuple[str, ...]]:
    """The keys that the old config lacks, in the parts for which it made the same choice."""

    def within(new: Any, before: Any, *above: str) -> Iterator[tuple[str, ...]]:
        if isinstance(new, Mapping) and isinstance(before, Mapping):
            for name in new:
                if name not in before:
                    yield (*above, name)
                else:
                    yield from within(new[name], before[name], *above, name)

    def choice(of: Config, group: str) -> tuple[Any, Any]:
        return of["choices"][group], of[group]["_target_"]

    with suppress(KeyError, TypeError):  # A damaged config is refused where it is resumed.
        others = [group for group in GROUPS if choice(config, group) != choice(old, group)]
        # To have an encoder is a choice too.
        others += (
            ["choices", "encoder"]
            if config["choices"].get("encoder") != old["choices"].get("encoder")
            else ["choices"]
        )
        yield from (names for names in within(config, old) if names[0] not in others)


def _is_implied(config: Config, names: tuple[str, ...], value: Any) -> bool:
    from seqexp.config.components import default_of, target
    from seqexp.training.options import TrainerOptions

    section, *rest = names
    if not rest:
        return not value
    kind = TrainerOptions if section == "trainer" else target(section, config[section], object)
    return bool(value == plain(default_of(kind, rest)))


def _is_built_in(config: Config, names: tuple[str, ...], value: Any) -> bool:
    default: Any = built_in_defaults(config["choices"])
    for name in names:
        if not isinstance(default, Mapping) or name not in default:
            return False
        default = default[name]
    return bool(value == default) or "${" in str(default)


def _stored(*folders: Path) -> list[Config]:
    configs = []
    for folder in folders:
        with suppress(OSError, SeqexpError):
            configs.append(_read(folder, RunDirectory(folder).config.stat().st_mtime_ns))
    return configs


@lru_cache(maxsize=4096)
def _read(folder: Path, modified: int) -> Config:
    """Each job of a sweep looks at all the others."""
    run = RunDirectory(folder)
    config = run.read_config()
    # A key that the run's command deleted is not newer than the run.
    with suppress(SeqexpError, KeyError, TypeError):
        for override in run.read_json(run.environment)["overrides"]:
            if override.startswith("~") and "." in (key := override[1:].partition("=")[0]):
                *above, name = key.split(".")
                reduce(getitem, above, config)[name] = None
    return config
