"""Hydra's errors, turned into short messages."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from seqexp.config.settings import TOP_KEYS, conf_folder, first_line
from seqexp.errors import SeqexpError, alternatives

_PLUGINS = {
    "hydra/launcher=joblib": "hydra-joblib-launcher",
    "hydra/launcher=submitit_local": "hydra-submitit-launcher",
    "hydra/launcher=submitit_slurm": "hydra-submitit-launcher",
    "hydra/sweeper=optuna": "hydra-optuna-sweeper",
}


@contextmanager
def short_errors() -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        raise SeqexpError(_missing(error)) from error
    except OverrideParseException as error:
        raise SeqexpError(_unparsed(error)) from error
    except (HydraException, OmegaConfBaseException) as error:
        raise SeqexpError(_not_composed(error)) from error
    except (OSError, ValueError, yaml.YAMLError) as error:
        # One from inside a job is a bug, whose traceback should show.
        if isinstance(error, SeqexpError) or _came_from_a_job(error):
            raise
        raise SeqexpError(f"Cannot start: {' '.join(str(error).split())}") from error


def _missing(error: MissingConfigException) -> str:
    group, _, name = str(error.missing_cfg_file).rpartition("/")
    if not error.options:
        return first_line(error)
    package = _PLUGINS.get(f"{group}={name}")
    if package:
        return f"{group}={name} needs a plugin: pip install {package}."
    return f"There is no {group}={name}. {alternatives(name, error.options)}"


def _unparsed(error: OverrideParseException) -> str:
    if not re.match(r"[^=]+=", error.override):
        return f"Cannot parse {error.override!r}. Write key=value, with no spaces around the =."
    return (
        f"Cannot parse {error.override!r}. Separate keys by spaces and values by commas, and "
        "put a value with special characters in quotes, as in \"key='a (b)'\"."
    )


def _not_composed(error: Exception) -> str:
    if unknown := re.match(r"Could not override '([\w.-]+)'\.", str(error)):
        return _unknown_key(unknown[1], error)
    if several := re.match(r"Ambiguous value for argument '(.*)'", str(error)):
        return (
            f"{several[1]} has several values. To train with each, add -m (--multirun). For a "
            "list, write key=[a,b]."
        )
    if added := re.match(r"Multiple values for (\w+)\.", str(error)):
        return f"{added[1]} is chosen twice. Write {added[1]}=NAME once, without a +."
    return str(error).strip() or first_line(error.__cause__ or error)


def _came_from_a_job(error: Exception) -> bool:
    frames = traceback.walk_tb(error.__traceback__)
    return any(frame.f_globals["__name__"] == "seqexp.config.jobs" for frame, _ in frames)


def _unknown_key(key: str, error: Exception) -> str:
    """OmegaConf's error, beneath Hydra's, holds the section in which the key was sought."""
    if key.startswith("optim.groups."):
        return f"Unknown key {key}. Make a group, as in 'optim.groups={{encoder:{{lr:1e-4}}}}'."
    cause = error.__cause__
    section = getattr(cause, "parent_node", None)
    wrong = str(getattr(cause, "full_key", key))
    parent, dot, _ = wrong.rpartition(".")
    if not isinstance(section, DictConfig):
        return f"Unknown key {key}. {alternatives(wrong, TOP_KEYS)}"
    # A key is often right but for its section, as in `epochs=3` or `trainer.lr=0.1`.
    name = key.rpartition(".")[2]
    for group, keys in section._get_root().items_ex(resolve=False):  # type: ignore[attr-defined]
        is_section = isinstance(keys, DictConfig) and group not in ("hydra", "choices")
        if is_section and name in list(keys):
            return f"Unknown key {key}. Did you mean {group}.{name}?"
    files = sorted(conf_folder().glob("model/*.yaml")) if parent == "model" else []
    if owners := [f"model={file.stem}" for file in files if name in OmegaConf.load(file)]:
        return f"Unknown key {key}. Name a model that has it: {', '.join(owners)}."
    known = [f"{parent}{dot}{name!s}" for name in section if name not in ("_target_", "suggests")]
    return f"Unknown key {key}. {alternatives(wrong, known if parent else TOP_KEYS)}"
