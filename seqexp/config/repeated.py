"""A command that is repeated in a folder which an earlier release, or earlier code, began.

The migrations record which defaults have changed since a run began. The command keeps to the
earlier ones, so that it finds its run again, and so that all jobs of a sweep stay comparable.
"""

import copy
import glob
import logging
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from omegaconf import DictConfig, OmegaConf

from seqexp.config.job_name import job_name
from seqexp.config.open_width import is_open, with_width
from seqexp.config.settings import GROUPS, built_in_defaults, escaped, given_keys
from seqexp.errors import SeqexpError
from seqexp.migrations import earlier_defaults
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import flatten, is_under
from seqexp.settings import AUTO

log = logging.getLogger(__name__)

Config = dict[str, Any]

EDITED = re.compile(r"-edit\d+$")
"""The end of the folder's name, for a job that ran before with other code."""

_ABSENT: Any = object()
_NAMING_PARTS = ("freeze", "init_zero", "optim.groups")


class _EarlierRun(NamedTuple):
    """`overrides` are those of its first command, and `kept` its keys with an earlier default."""

    config: Config
    overrides: Sequence[str]
    kept: Sequence[str]
    outdated: bool = False


def with_earlier_defaults(
    config: Config, overrides: Sequence[str], path: Path, in_sweep: bool
) -> tuple[Config, list[str]]:
    """The config for the run in `path`, and the keys in which it keeps an earlier default.

    A sweep's new job follows the runs that are there.
    """
    run = _run_in(path)
    runs = [run] if run else []
    if in_sweep and not (run and run.kept):
        runs = list(_runs_in(path.parent).values())
    before = flatten(config)
    config, kept = _Command(config, overrides).following(runs)
    for key, value in flatten(config).items():
        if key in kept and value != before.get(key, value) and ".suggests." not in key:
            log.warning(
                "%s has a newer default than %s, which goes on as it began. A new folder gets "
                "today's default.",
                key,
                path.parent if in_sweep else path,
            )
    if any(run.outdated for run in runs):
        kept.update(add_inherited_defaults(config))
    return config, sorted(kept)


def folder_in_sweep(config: Config, overrides: Sequence[str], sweep: Path, label: str) -> str:
    """The name of the folder that holds this job under any label, or of a new one with this."""
    command, runs = _Command(config, overrides), _runs_in(sweep)
    for folder, run in runs.items():
        if run.kept and command.repeats(run):
            return _folder_for_code(config, folder).name
    kept, _ = command.following(list(runs.values()))
    found = sorted(sweep.glob(job_name(kept, "*") + "*"))
    return _folder_for_code(config, found[0] if found else sweep / job_name(kept, label)).name


def _folder_for_code(config: Config, path: Path) -> Path:
    """Among a job's folders, the one with today's code, or else the first that holds no work."""
    # Pydantic would slow down every refusal of a command line.
    from seqexp.config.components import import_code
    from seqexp.runs.code import Record

    stem = EDITED.sub("", path.name)
    every = [path.with_name(stem), *sorted(path.parent.glob(f"{glob.escape(stem)}-edit*"))]
    taken = list(filter(_holds_work, every))
    for folder in taken:
        try:
            record = Record.of(RunDirectory(folder))
            if not record.digests or not record.edits(import_code(config)):
                return folder
        except Exception:  # A user's module can raise anything. The job will report it.
            return folder
    names = (f"{stem}-edit{number}" if number else stem for number in count())
    return next(folder for folder in map(path.with_name, names) if folder not in taken)


def _holds_work(folder: Path) -> bool:
    directory = RunDirectory(folder)
    with suppress(SeqexpError):
        if directory.read_stored(directory.result).get("status") == "finished":
            return True
    return any(folder.glob("checkpoints/*.pt"))


def add_inherited_defaults(config: Config) -> list[str]:
    """Write out what a user's subclasses inherited from built-in ones in an earlier release.

    It imports those classes, which a migration may not. Returns the keys that it added.
    """
    # Pydantic would slow down every refusal of a command line.
    from seqexp.config.components import inherited_defaults, is_built_in, target

    added = []
    for section in ("dataset", "model", "optim"):
        settings = config[section]
        if is_built_in(settings.get("_target_")):
            continue
        parent, keys = inherited_defaults(target(section, settings, object))
        for key, value in earlier_defaults(section, parent).items():
            if key in keys and key not in settings:
                settings[key] = copy.deepcopy(value)
                added.append(f"{section}.{key}")
    return added


class _Command:
    """Today's config and overrides of a job, as they compare with earlier runs."""

    def __init__(self, config: Config, overrides: Sequence[str]) -> None:
        self._config = config
        self._overrides = overrides

    def repeats(self, run: _EarlierRun) -> bool:
        config, _ = self.following([run])
        if is_open(config):
            config = with_width(config, _lookup(run.config, "model.hidden_size"))
        return job_name(config) == job_name(run.config)

    def following(self, runs: Sequence[_EarlierRun]) -> tuple[Config, set[str]]:
        """The config with the runs' default in each key that is left to seqexp, and those keys."""
        config, kept = copy.deepcopy(self._config), set()
        for run in runs:
            for key in run.kept:
                if self._shares_default(run, key) and self._means_as_in(run, key):
                    _assign(config, key, _lookup(run.config, key))
                    kept.add(key)
            for key in _NAMING_PARTS:
                # A migration may have renamed the parts that the run's overrides named.
                if run.kept and self._shares_default(run, "task") and self._gives_as(run, key):
                    _assign(config, key, _lookup(run.config, key))
        return config, kept

    def _shares_default(self, run: _EarlierRun, key: str) -> bool:
        """Whether both agree in what sets the key's default: its group and the dataset."""
        group, _, name = key.partition(".")
        model, suggested = self._config["model"], key.removeprefix("dataset.suggests.")
        if suggested in model or suggested in model.get("suggests", {}):
            return False  # The dataset only passes on what this job's model asks for.
        for source in ("choices.dataset", f"choices.{group}", f"dataset.suggests.{name}"):
            theirs = _lookup(run.config, source)
            counts = theirs is not _ABSENT and source not in run.kept
            if counts and theirs != _lookup(self._config, source):
                return False
        return True

    def _means_as_in(self, run: _EarlierRun, key: str) -> bool:
        """Whether both give the key the same value or override, or both leave it to seqexp."""
        value = _lookup(self._config, key)
        if value == _lookup(run.config, key) or self._gives_as(run, key):
            return True
        if _overrides_of(key, [*self._overrides, *run.overrides]):
            return False
        if key == "batching.tokens_per_step":  # It is null where another key sizes the step.
            return bool(value == AUTO)
        default = OmegaConf.select(self._defaults, key, throw_on_resolution_failure=False)
        return value in (_ABSENT, None, AUTO, default)

    @cached_property
    def _defaults(self) -> DictConfig:
        """What seqexp's own files say, with interpolations that refer to this command's config."""
        defaults = built_in_defaults(self._config["choices"])
        return OmegaConf.create({**escaped(self._config), "built_in": defaults}).built_in

    def _gives_as(self, run: _EarlierRun, key: str) -> bool:
        """Whether both set the key by the same overrides, which refer to no other key."""
        words = _overrides_of(key, self._overrides)
        is_literal = bool(words) and "${" not in "".join(words)
        return is_literal and words == _overrides_of(key, run.overrides)


def _overrides_of(key: str, overrides: Sequence[str]) -> list[str]:
    """The overrides that set or delete the key, a key within it, or one that holds it."""
    found = []
    for override in overrides:
        (given,) = given_keys([override.lstrip("~")])
        if given not in (*GROUPS, "encoder") and (is_under(key, [given]) or is_under(given, [key])):
            found.append(override)
    return found


def _lookup(config: Any, key: str) -> Any:
    for name in key.split("."):
        config = config.get(name, _ABSENT) if isinstance(config, Mapping) else _ABSENT
    return config


def _assign(config: Config, key: str, value: Any) -> None:
    parent, _, name = key.rpartition(".")
    section = _lookup(config, parent) if parent else config
    if not isinstance(section, dict):
        return
    if value is _ABSENT:
        section.pop(name, None)
    else:
        section[name] = copy.deepcopy(value)


def _runs_in(sweep: Path) -> dict[Path, _EarlierRun]:
    runs = {folder: _run_in(folder) for folder in sorted(sweep.glob("*"))}
    return {folder: run for folder, run in runs.items() if run}


def _run_in(folder: Path) -> _EarlierRun | None:
    # A damaged run is refused where it is resumed.
    with suppress(OSError, SeqexpError, KeyError, TypeError):
        return _read(folder, RunDirectory(folder).config.stat().st_mtime_ns)
    return None


@lru_cache(maxsize=4096)
def _read(folder: Path, modified: int) -> _EarlierRun:
    """Cached, because each job of a sweep looks at all the others."""
    directory = RunDirectory(folder)
    config, overrides = directory.read_config(), []
    job_name(config)  # It raises if the config is not complete.
    with suppress(SeqexpError, KeyError):
        overrides = list(map(str, directory.read_stored(directory.environment)["overrides"]))
    return _EarlierRun(config, overrides, directory.kept_defaults(), directory.is_outdated())
