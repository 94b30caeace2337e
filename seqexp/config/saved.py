"""A saved run's config, overrides to it, and what it may do only if it is trusted."""

import copy
import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from seqexp.config.components import is_built_in
from seqexp.config.compose import compose_over, parse_override
from seqexp.config.settings import GROUPS, absolute_paths, built_in_defaults, check_shape
from seqexp.errors import SeqexpError, some
from seqexp.runs.code import HOOKS, named_classes
from seqexp.runs.directory import RunDirectory
from seqexp.settings import SIZES

_FIXED = {*GROUPS, "encoder", *HOOKS, "trainer", "experiment", "model.parameters"} - {"batching"}


def read_saved(path: Path) -> dict[str, Any]:
    if (path / "multirun.yaml").is_file() and not RunDirectory(path).config.exists():
        raise SeqexpError(
            f"{path} is a sweep. Name one of the runs in it. To go on with the whole sweep, repeat "
            f"its command with hydra.sweep.dir={path}."
        )
    config = RunDirectory(path).read_config()
    try:
        check_shape({key: value for key, value in config.items() if key != "choices"})
        choices = config.get("choices")
        if not isinstance(choices, dict) or not choices.keys() >= set(GROUPS):
            raise SeqexpError("choices is missing, or is not of the right shape.")
    except SeqexpError as error:
        raise SeqexpError(f"{path / 'config.yaml'} is not as seqexp wrote it. {error}") from error
    _follow_saved_data(config["dataset"], path)
    return config


def _follow_saved_data(dataset: dict[str, Any], run: Path) -> None:
    """Data that `fit` saved in the run's folder goes along when the run is moved or copied."""
    name = Path(str(dataset.get("root"))).name
    if re.fullmatch("data-[0-9a-f]{12}", name) and (run / name).is_dir():
        dataset["root"] = str((run / name).absolute())


def reconfigure(saved: Mapping[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """The saved config under `key=value` for existing keys, `batching=NAME` and `logger=NAME`.

    A new step size replaces the saved one, whichever of the three keys that was.
    """
    config = copy.deepcopy(dict(saved))
    if any(override.startswith("logger=") for override in overrides):
        config.pop("logger", None)
        overrides = [override for override in overrides if override != "logger=null"]
    changes = dict(map(parse_override, overrides))
    for key in changes:
        if key in _FIXED:
            raise SeqexpError(f"A saved run keeps its {key}. Start a new run to change it.")
        if key.startswith(("hydra.", "hydra/", "choices")):
            raise SeqexpError(f"Unknown key {key}: a saved run has no such key.")
    if any(changes.get(f"batching.{key}") is not None for key in SIZES):
        config["batching"] |= dict.fromkeys(SIZES)
    if changes.get("batching") == config["choices"]["batching"]:
        overrides = [override for override in overrides if not override.startswith("batching=")]
    elif "batching" in changes:
        # The strategy's file gives the rest. A window is kept for strategies that have one.
        old = config["batching"]
        config["batching"] = {key: old[key] for key in SIZES}
        config["choices"]["batching"] = changes["batching"]
        new = built_in_defaults(config["choices"]).get("batching", {})
        if old.get("window") and new.get("window"):
            config["batching"]["window"] = old["window"]
    config = compose_over(config, list(overrides))
    absolute_paths(config)
    return config


def refuse_foreign_code(path: Path, config: Mapping[str, Any]) -> None:
    """Refuse classes from outside seqexp. A `_target_` that assembly ignores is only data."""
    names = [str(name) for _, name, _ in named_classes(config)]
    names += [str(config["logger"].get("_target_"))] if config.get("logger") else []
    foreign = [name for name in dict.fromkeys(names) if not is_built_in(name)]
    if foreign:
        raise SeqexpError(
            f"{path} names code that is not seqexp's own: {some(foreign)}. If you trust that code, "
            "allow it to be imported with --trust, or with trust=True in Python."
        )


def refuse_stored_uri(path: Path, config: Mapping[str, Any], overrides: Sequence[str]) -> None:
    """MLflow sends the user's token to whichever server is named, and writes to whichever file."""
    uri = (config.get("logger") or {}).get("tracking_uri")
    given = any(word.lstrip("+").startswith("logger.tracking_uri=") for word in overrides)
    if uri and not given and uri != os.environ.get("MLFLOW_TRACKING_URI"):
        raise SeqexpError(
            f"Resuming {path} would log to {uri}, with your MLflow credentials. If you trust that "
            "address, add --trust. Otherwise add logger=null."
        )


def refuse_links(path: Path) -> None:
    """Training writes into a run's files, and a link would lead that to any file of the user's."""
    links = [file.relative_to(path) for file in path.rglob("*") if file.is_symlink()]
    if links:
        raise SeqexpError(
            f"Resuming {path} would write through links: {some(links)}. If you trust where they "
            "lead, add --trust."
        )
