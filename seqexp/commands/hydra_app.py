"""Hydra's entry points, with its errors turned into short messages."""

import re
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import env_override
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqexp.commands.config import TOP_KEYS, conf_folder, first_line, job_name, settle
from seqexp.errors import SeqexpError, alternatives

_CHOICES = re.compile(r",(?![^\[]*\])")
"""The commas that separate a sweep's values: those outside square brackets."""
_VERBATIM_KEYS = re.compile(
    r"(init_from|dataset\.root|dataset\.columns\.\w+|hydra\.(?:run|sweep)\.dir)=(.+)"
)


def run_app(job: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    """Let Hydra parse the arguments, and call `job` once or, with `-m`, for each job of a sweep."""
    OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
    sweep = bool({"-m", "--multirun"} & set(arguments))
    saved, sys.argv = sys.argv, ["seqexp", *(_quoted(argument, sweep) for argument in arguments)]
    try:
        with short_errors(), env_override({"HYDRA_FULL_ERROR": "1"}):
            hydra.main(str(conf_folder()), "config", "1.3")(job)()
    finally:
        sys.argv = saved


def compose(overrides: list[str], config_dir: Path | str | None = None) -> dict[str, Any]:
    """The settled config for these overrides. `config_dir` holds a user's own configs."""
    quoted = [_quoted(override, sweep=False) for override in overrides]
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise SeqexpError(f"--config-dir {config_dir} is not a folder.")
        quoted.append(f"hydra.searchpath=[{_in_quotes(f'file://{Path(config_dir).absolute()}')}]")
    with short_errors(), _own_hydra():
        composed = hydra.compose("config", quoted, return_hydra_config=True)
        return settle(_without_hydra(composed), dict(composed.hydra.runtime.choices))


@contextmanager
def _own_hydra() -> Iterator[None]:
    """Hydra has one global instance, and the calling program may be a Hydra app itself."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(conf_folder()), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def parse_override(argument: str) -> tuple[str, Any]:
    """The key and the value of `key=value`, by Hydra's grammar."""
    with short_errors():
        override = OverridesParser.create().parse_override(_quoted(argument, sweep=False))
    if override.is_sweep_override() or override.is_delete():
        raise SeqexpError(f"{argument}: give a saved run one value for a key.")
    return override.key_or_group, override.value()


def _without_hydra(root: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(root, [str(key) for key in root if key != "hydra"])


def _job_name(*, _root_: DictConfig) -> str:
    try:
        return job_name(settle(_without_hydra(_root_), HydraConfig.get().runtime.choices))
    except SeqexpError:
        return "refused"  # The job itself meets the same error, and reports it.


def _quoted(argument: str, sweep: bool) -> str:
    """Let paths and column names hold brackets and accents, which Hydra's grammar forbids."""
    match = _VERBATIM_KEYS.fullmatch(argument)
    if not match or match[2] == "null" or match[2][0] in "'\"" or "${" in match[2]:
        return argument
    values = _CHOICES.split(match[2]) if sweep and not match[1].startswith("hydra") else [match[2]]
    return f"{match[1]}=" + ",".join(v if v == "null" else _in_quotes(v) for v in values)


def _in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        if not error.options:
            raise SeqexpError(first_line(error)) from error
        raise SeqexpError(
            f"There is no {group}={name}. {alternatives(name, error.options)}"
        ) from error
    except OverrideParseException as error:
        raise SeqexpError(
            f"Cannot parse {error.override!r}: {first_line(error)}. Write key=value, and put a "
            "value with special characters in quotes, as in \"key='a (b)'\"."
        ) from error
    except (HydraException, OmegaConfBaseException) as error:
        if unknown := re.match(r"Could not override '([\w.]+)'\.", str(error)):
            raise SeqexpError(_unknown_key(unknown[1], error)) from error
        raise SeqexpError(str(error).strip()) from error
    except (OSError, ValueError, yaml.YAMLError) as error:
        # One from inside a job is a bug, whose traceback should show.
        if isinstance(error, SeqexpError) or _came_from_a_job(error):
            raise
        raise SeqexpError(f"Cannot start: {' '.join(str(error).split())}") from error


def _came_from_a_job(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals["__name__"] == "seqexp.commands.train" for frame, _ in frames)


def _unknown_key(key: str, error: BaseException) -> str:
    """OmegaConf's error, beneath Hydra's, holds the section in which the key was sought."""
    cause = error.__cause__
    section, wrong = getattr(cause, "parent_node", None), str(getattr(cause, "full_key", key))
    parent, dot, _ = wrong.rpartition(".")
    if not parent or not isinstance(section, DictConfig):
        return f"Unknown key {key}. {alternatives(wrong, TOP_KEYS)}"
    known = [f"{parent}{dot}{name!s}" for name in section if name not in ("_target_", "suggests")]
    return f"Unknown key {key}. {alternatives(wrong, known)}"
