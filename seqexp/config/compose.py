"""Composing a config with Hydra, from the command line or from a list of overrides."""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from os.path import expanduser
from pathlib import Path
from typing import Any

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.core.utils import env_override
from omegaconf import DictConfig, Node, OmegaConf

from seqexp.config.default_choices import register_defaults
from seqexp.config.errors import short_errors
from seqexp.config.job_name import job_name, label_of
from seqexp.config.open_width import resolve_with_open_width
from seqexp.config.outcomes import swept, told
from seqexp.config.repeated import folder_in_sweep
from seqexp.config.settings import OPTIONAL, TOP_KEYS, check_keys, conf_folder, escaped
from seqexp.config.user_files import searched_first
from seqexp.errors import SeqexpError

# With none of these, the arguments are one run of the built-in configs.
_BEYOND_ONE_RUN = ("-", "experiment=", "hydra.mode=", "hydra/")

_CONFIG_DIR = ("--config-dir", "-cd")

_VERBATIM = re.compile(
    r"(init_from|(?:task|encoder)\.vectors|dataset\.root|dataset\.columns\.\w+|hydra\.(?:run|sweep)\.dir)=(.+)"
)
_LIST = re.compile(r"\[[^\[\]]+,[^\[\]]+\]")
# The commas that separate a sweep's values are those outside square brackets.
_BETWEEN_CHOICES = re.compile(r",(?![^\[]*\])")


def run_app(job: Callable[[DictConfig], Any], arguments: list[str]) -> None:
    """Let Hydra parse the arguments, and call `job` once or, with `-m`, for each job of a sweep."""
    arguments = _flags_last(arguments)
    register_defaults(arguments)
    if not any(argument.lstrip("+").startswith(_BEYOND_ONE_RUN) for argument in arguments):
        # Hydra's app swallows the error of a first composition, and meets it again in a second.
        check_keys(_without_hydra(_composed(arguments)))
    OmegaConf.register_new_resolver("job_name", _job_name, replace=True)
    sweep = bool({"-m", "--multirun"} & set(arguments))
    saved = sys.argv
    sys.argv = ["seqexp", *(quoted(argument, sweep) for argument in arguments)]
    try:
        with (
            short_errors(),
            env_override({"HYDRA_FULL_ERROR": "1"}),
            searched_first(_config_dir(arguments)),
        ):
            hydra.main(str(conf_folder()), "config", "1.3")(job)()
    finally:
        sys.argv = saved


def compose(
    overrides: list[str], config_dir: Path | str | None = None, run_dir: Path | None = None
) -> dict[str, Any]:
    """The resolved config for these overrides. `config_dir` holds a user's own configs."""
    register_defaults(overrides, run_dir)
    if config_dir is not None:
        if not Path(config_dir).is_dir():
            raise SeqexpError(f"--config-dir {config_dir} is not a folder.")
        folder = in_quotes(f"file://{Path(config_dir).absolute()}")
        overrides = [*overrides, f"hydra.searchpath=[{folder}]"]
    with searched_first(config_dir):
        composed = _composed(overrides)
    return resolve_with_open_width(_without_hydra(composed), composed.hydra)


def compose_over(config: dict[str, Any], overrides: list[str]) -> dict[str, Any]:
    """A stored config under overrides, which may choose its `batching` and `logger` anew.

    Someone else may have written it, so no `${...}` in it is resolved.
    """
    if not overrides:
        return config
    defaults = [{"batching": None}, {"logger": None}, "_self_"]
    with short_errors():
        ConfigStore.instance().store("seqexp_run", {"defaults": defaults, **escaped(config)})
        composed = _without_hydra(_composed(overrides, "seqexp_run"))
        changed: Any = OmegaConf.to_container(composed, resolve=True)
    return {key: changed[key] for key in config | changed if key in changed}


def parse_override(argument: str) -> tuple[str, Any]:
    """The key and the value of `key=value`, by Hydra's grammar."""
    with short_errors():
        (override,) = OverridesParser.create().parse_overrides([quoted(argument)])
    if override.is_sweep_override() or override.is_delete():
        raise SeqexpError(f"{argument}: give a saved run one value for a key.")
    return override.key_or_group, override.value()


def _flags_last(arguments: list[str]) -> list[str]:
    """Hydra's parser takes only one stretch of overrides, and so refuses `a=1 -m b=2,3`."""
    overrides: list[str] = []
    flags: list[str] = []
    for before, argument in pairwise(["", *arguments]):
        if argument.startswith("--") and re.split("[.=]", argument[2:])[0] in TOP_KEYS:
            key = argument[2:].partition("=")[0]
            raise SeqexpError(f"{key} is a key. Write {key}=VALUE, with no dashes or spaces.")
        is_override = re.match(r"~|[^-].*=", argument) and before not in _CONFIG_DIR
        (overrides if is_override else flags).append(argument)
    return [*overrides, *flags]


def _config_dir(arguments: list[str]) -> str | None:
    words = []
    for argument in arguments:
        words += argument.split("=", 1) if argument.startswith("-") else [argument]
    return next((word for flag, word in pairwise(words) if flag in _CONFIG_DIR), None)


def _composed(overrides: list[str], primary: str = "config") -> DictConfig:
    with short_errors(), _private_hydra():
        return hydra.compose(primary, list(map(quoted, overrides)), return_hydra_config=True)


@contextmanager
def _private_hydra() -> Iterator[None]:
    """Hydra has one global instance, and the calling program may be a Hydra app itself."""
    theirs = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(conf_folder()), version_base="1.3"):
            yield
    finally:
        GlobalHydra.instance().hydra = theirs


def _without_hydra(root: DictConfig) -> DictConfig:
    return OmegaConf.masked_copy(root, [str(key) for key in root if key != "hydra"])


def _job_name(*, _root_: DictConfig, _node_: Node) -> str:
    try:
        hydra = HydraConfig.get()
        config = resolve_with_open_width(_without_hydra(_root_), hydra)
        if _node_._key() != "subdir":
            return job_name(config)
        overrides = list(hydra.overrides.task)
        label = label_of(swept(overrides, told(hydra, "fixed")))
        return folder_in_sweep(config, overrides, Path(hydra.sweep.dir), label)
    except SeqexpError:
        return "refused"  # The job itself meets the same error, and reports it.


def quoted(argument: str, sweep: bool = False) -> str:
    """The argument as Hydra's grammar needs it, so that paths need only the shell's quoting."""
    # Hydra takes no null for a group, but can delete it from the defaults.
    if argument in [f"{group}=null" for group in (*OPTIONAL, "suggested")]:
        return f"~{argument.removesuffix('=null')}"
    match = _VERBATIM.fullmatch(argument)
    if not match or match[2] == "null" or match[2][0] in "'\"" or "${" in match[2]:
        return argument
    key, value = match.groups()
    if key.startswith("dataset.columns.") and _LIST.fullmatch(value):
        return argument
    if key.startswith("hydra."):
        # A shell leaves this tilde alone, and Hydra would make a folder of that name.
        return f"{key}={in_quotes(expanduser(value))}"  # noqa: PTH111
    values = _BETWEEN_CHOICES.split(value) if sweep else [value]
    return f"{key}=" + ",".join(v if v == "null" else in_quotes(v) for v in values)


def in_quotes(text: str) -> str:
    return QuotedString(text, Quote.single).with_quotes()
