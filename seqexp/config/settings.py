"""From Hydra's composed config to a plain, checked one. Nothing here imports PyTorch."""

import copy
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from hydra.conf import HydraConf
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from seqexp.config.auto import leave_to_data
from seqexp.errors import SeqexpError, alternatives
from seqexp.runs.resume import flatten
from seqexp.settings import SIZES

GROUPS = ("dataset", "task", "model", "batching", "optim")
_SECTIONS = (*GROUPS, "trainer")
_KEYS = (*_SECTIONS, "seed", "init_uniform", "init_zero", "init_from", "freeze")
OPTIONAL = ("encoder", "logger", "callbacks", "metrics")
"""Groups of which a config may have none."""
TOP_KEYS = (*_KEYS, *OPTIONAL, "experiment", "resume", "tune")


def conf_folder() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parents[1]
    return package / "conf" if (package / "conf").is_dir() else package.parent / "conf"


def built_in_defaults(choices: Mapping[str, str]) -> dict[str, Any]:
    """What seqexp's own files say under these choices, with no interpolation resolved."""
    return copy.deepcopy(_built_in_defaults(tuple(choices.items())))


@cache
def _built_in_defaults(chosen: tuple[tuple[str, str], ...]) -> dict[str, Any]:
    choices, parts = dict(chosen), [OmegaConf.load(conf_folder() / "config.yaml")]
    options = {group: choices.get(group) for group in (*GROUPS, "encoder")}
    options["suggested"] = f"{choices.get('dataset')}_{choices.get('model')}"
    for group, option in options.items():
        for file in conf_folder().glob(f"{group}/*.yaml"):
            if file.stem == option:
                content = OmegaConf.load(file)
                is_global = group == "suggested" or group in content
                parts.append(content if is_global else OmegaConf.create({group: content}))
    config: Any = OmegaConf.to_container(OmegaConf.merge(*parts))
    return {key: value for key, value in config.items() if key in (*_KEYS, "encoder")}


def resolve(composed: DictConfig, hydra: HydraConf) -> dict[str, Any]:
    """Resolve every value, and name the option that was chosen in each group."""
    try:
        config: Any = OmegaConf.to_container(composed, resolve=True, throw_on_missing=True)
    except MissingMandatoryValue as error:
        raise SeqexpError(f"This config needs a value for {error.full_key}.") from error
    except OmegaConfBaseException as error:
        raise SeqexpError(f"Cannot resolve {error.full_key}: {first_line(error)}") from error
    config.pop("hydra", None)
    config.pop("tune", None)  # It is the sweep's, and changes no run.
    check_shape(config)
    _check_suggested(hydra)
    _check_required(config, hydra)
    _size_step(config)
    absolute_paths(config)
    choices = hydra.runtime.choices
    groups = [*GROUPS, "encoder"] if choices.get("encoder") else GROUPS
    config = {"choices": {group: choices[group] for group in groups}, **config}
    if config["dataset"].get("suggests", {}).get("min_steps"):
        given = given_keys(hydra.overrides.task)
        leave_to_data(config, composed, given, built_in_defaults(config["choices"]))
    return dict(config)


def key_of(override: str) -> str:
    return override.lstrip("+").partition("=")[0]


def given_keys(overrides: Iterable[str]) -> set[str]:
    """The keys that the overrides set or add."""
    return set(map(key_of, overrides))


def escaped(value: Any) -> Any:
    """A plain config in which OmegaConf will take each `${...}` for text."""
    if isinstance(value, dict):
        return {key: escaped(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(escaped, value))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", value) if isinstance(value, str) else value


def check_keys(keys: Iterable[object]) -> None:
    for key in keys:
        if key == "experiment":
            raise SeqexpError("An experiment's file must begin with the line: # @package _global_")
        if key not in (*_KEYS, *OPTIONAL, "tune"):
            raise SeqexpError(f"Unknown key {key}. {alternatives(str(key), TOP_KEYS)}")


def check_shape(config: Mapping[str, Any]) -> None:
    check_keys(config)
    for key in _KEYS:
        lacking = key not in config and key in (*_SECTIONS, "seed")
        if lacking or isinstance(config.get(key), dict) != (key in _SECTIONS):
            raise SeqexpError(f"{key} is missing from the config, or is not of the right shape.")
    for key in OPTIONAL:
        if not isinstance(config.get(key), dict | None):
            raise SeqexpError(f"{key} is not of the right shape.")


def _check_suggested(hydra: HydraConf) -> None:
    """Most datasets have no file for a model, so Hydra passes over a missing one in silence."""
    name = str(hydra.runtime.choices.get("suggested"))
    if f"suggested={name}" in hydra.overrides.task:
        known = [f.stem for folder in _folders(hydra, "suggested") for f in folder.glob("*.yaml")]
        if name not in known:
            raise SeqexpError(f"There is no suggested={name}. {alternatives(name, known)}")


def _folders(hydra: HydraConf, group: str) -> list[Path]:
    """The folders in which Hydra looks for a group's files, in its order."""
    sources = hydra.runtime.config_sources
    return [Path(source.path) / group for source in sources if source.schema in ("options", "file")]


def _size_step(config: dict[str, Any]) -> None:
    """Where no key sizes a step, take the dataset's suggestion."""
    if all(config["batching"].get(key) is None for key in SIZES):
        suggested = config["dataset"]["suggests"]["tokens_per_step"]
        config["batching"]["tokens_per_step"] = suggested


def absolute_paths(config: dict[str, Any]) -> None:
    """A saved run must find its data from any directory."""
    paths = [(config["dataset"], "root"), (config["task"], "vectors"), (config, "init_from")]
    paths.append((config.get("encoder") or {}, "vectors"))
    for section, key in paths:
        path = section.get(key)
        if type(path) in (str, int) and path != "":
            section[key] = str(Path(str(path)).expanduser().absolute())


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0]


def _check_required(config: Mapping[str, Any], hydra: HydraConf) -> None:
    """Hydra lets a `???` in an experiment fall back on a null. The command line may give null."""
    name = hydra.runtime.choices.get("experiment")
    if name is None:
        return
    given, flat = given_keys(hydra.overrides.task), flatten(config)
    for key in _required_keys(name, _folders(hydra, "experiment")):
        if key not in given and flat.get(key) is None:
            raise SeqexpError(f"experiment={name} needs a value for {key}.")


def _required_keys(experiment: str, folders: list[Path]) -> Iterator[str]:
    """The keys that are `???` in an experiment's file, or in one that it extends."""
    files = (folder / f"{experiment.removesuffix('.yaml')}.yaml" for folder in folders)
    file = next(filter(Path.is_file, files), None)
    if file is None:
        return
    content = yaml.safe_load(file.read_text(encoding="utf-8")) or {}
    yield from (key for key, value in flatten(content).items() if value == "???")
    for parent in content.get("defaults", []):
        if isinstance(parent, str):
            yield from _required_keys(parent, folders)
