"""A saved run's config, with changes from the command line."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from seqexp.commands.config import (
    GROUPS,
    absolute_paths,
    built_in_defaults,
    check_shape,
    conf_folder,
)
from seqexp.commands.hydra_app import parse_override
from seqexp.errors import SeqexpError, alternatives
from seqexp.settings import SIZES
from seqexp.training.resume import flatten
from seqexp.training.run_directory import RunDirectory


def read_saved(path: Path) -> dict[str, Any]:
    if (path / "multirun.yaml").is_file() and not RunDirectory(path).config.exists():
        raise SeqexpError(
            f"{path} is a sweep. Name one of the runs in it. To go on with the whole sweep, repeat "
            f"its command with hydra.sweep.dir={path}."
        )
    config = RunDirectory(path).read_config()
    try:
        check_shape({key: value for key, value in config.items() if key != "choices"})
        if not isinstance(choices := config.get("choices"), dict) or set(choices) != set(GROUPS):
            raise SeqexpError("choices is missing, or is not of the right shape.")
    except SeqexpError as error:
        raise SeqexpError(f"{path / 'config.yaml'} is not as seqexp wrote it. {error}") from error
    return config


def reconfigure(saved: Mapping[str, Any], overrides: list[str]) -> dict[str, Any]:
    """Takes `key=value` for existing keys, `batching=NAME` and `logger=NAME`.

    A new step size replaces the saved one, whichever of the three keys that was.
    """
    config = copy.deepcopy(dict(saved))
    changes = dict(map(parse_override, overrides))
    if "batching" in changes:
        _choose_strategy(config, str(changes.pop("batching")))
    if "logger" in changes:
        name = changes.pop("logger")
        config["logger"] = name and _option("logger", str(name))
    if any(changes.get(f"batching.{key}") is not None for key in SIZES):
        config["batching"] |= dict.fromkeys(SIZES)
    # Today's files may have keys that the run is older than.
    every = flatten(config) | flatten(built_in_defaults(config["choices"]))
    known = [key for key in every if not key.startswith("choices.")]
    for key, value in changes.items():
        if key in config and isinstance(config[key], dict):
            raise SeqexpError(f"A saved run keeps its {key}. Start a new run to change it.")
        if key not in known:
            raise SeqexpError(f"Unknown key {key}. {alternatives(key, _near(key, known))}")
        *parents, name = key.split(".")
        section = config
        for parent in parents:
            section = section.setdefault(parent, {})
        section[name] = value
    absolute_paths(config)
    return config


def _near(key: str, known: list[str]) -> list[str]:
    """The keys of the same name in other sections, or those of its section, or the sections."""
    first, last = key.split(".")[0], key.split(".")[-1]
    return (
        [name for name in known if name.endswith(f".{last}") and ".suggests." not in name]
        or [name for name in known if name.startswith(f"{first}.") and ".suggests." not in name]
        or list({name.split(".")[0] for name in known})
    )


def _choose_strategy(config: dict[str, Any], name: str) -> None:
    if name == config["choices"]["batching"]:
        return
    old, new = config["batching"], _option("batching", name)
    if new["window"] is not None:
        new["window"] = old.get("window") or config["dataset"]["suggests"]["window"]
    config["batching"] = new | {key: old[key] for key in SIZES}
    config["choices"]["batching"] = name


def _option(group: str, name: str) -> dict[str, Any]:
    files = {file.stem: file for file in (conf_folder() / group).glob("*.yaml")}
    if name not in files:
        raise SeqexpError(f"There is no {group}={name}. {alternatives(name, files)}")
    return yaml.safe_load(files[name].read_text(encoding="utf-8"))
