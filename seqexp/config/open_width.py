"""A config whose width is left open until the data is known. Nothing here imports PyTorch.

`model.parameters` counts embeddings and heads, whose sizes come from the data. Until then a
placeholder stands in `model.hidden_size`, and so in every key that interpolates it.
"""

import copy
from collections.abc import Mapping
from typing import Any

from hydra.conf import HydraConf
from omegaconf import DictConfig, read_write

from seqexp.config.settings import given_keys, resolve
from seqexp.errors import SeqexpError

_OPEN = "<set by model.parameters>"


def resolve_with_open_width(composed: DictConfig, hydra: HydraConf) -> dict[str, Any]:
    """As `resolve`. A width on the command line wins over `model.parameters` in a file."""
    config = resolve(composed, hydra)
    wanted = config["model"].get("parameters")
    if wanted is None:
        return config
    if "hidden_size" not in config["model"]:
        raise SeqexpError(
            f"model.parameters={wanted} chooses model.hidden_size, and "
            f"model={config['choices']['model']} has no such key."
        )
    given = given_keys(hydra.overrides.task)
    if given >= {"model.parameters", "model.hidden_size"}:
        raise SeqexpError("model.parameters chooses model.hidden_size. Give only one of them.")
    composed = copy.deepcopy(composed)
    with read_write(composed):
        if "model.hidden_size" in given:
            composed.model.parameters = None
        else:
            composed.model.hidden_size = _OPEN
    return resolve(composed, hydra)


def is_open(config: Mapping[str, Any]) -> bool:
    return bool(config["model"].get("hidden_size") == _OPEN)


def with_width(config: Any, width: int) -> Any:
    """A copy of the config, with the width wherever its placeholder stood."""
    if isinstance(config, dict):
        return {key: with_width(value, width) for key, value in config.items()}
    if isinstance(config, list):
        return [with_width(value, width) for value in config]
    if config == _OPEN:
        return width
    return config.replace(_OPEN, str(width)) if isinstance(config, str) else config
