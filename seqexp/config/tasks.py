"""The task that a config describes: a head with its encoder, or a user's whole task."""

from collections.abc import Mapping
from typing import Any

from seqexp.config.components import accepts, bind, checked_key, keys_of, target, unknown_key
from seqexp.errors import SeqexpError
from seqexp.runs.resume import SUGGESTED_FOR_ENCODER
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.heads.head import SequenceHead, TokenHead
from seqexp.tasks.objective import Objective
from seqexp.tasks.recipe import DEFAULT_ENCODERS, ComposedRecipe, CustomRecipe, Recipe
from seqexp.tasks.task import CustomTask


def assemble_task(config: Mapping[str, Any]) -> Recipe:
    config = {**config, "task": {k: v for k, v in config["task"].items() if k != "suggests"}}
    kind = target("task", config["task"], Objective)
    if issubclass(kind, CustomTask):
        return CustomRecipe(kind, bind("task", kind, config["task"], later=2).keywords)
    if not issubclass(kind, TokenHead | SequenceHead):
        raise SeqexpError(f"task._target_={config['task']['_target_']} must be a task or a head.")
    if not hasattr(kind, "predicts"):
        raise SeqexpError(f"{kind.__name__} needs `predicts`: a kind of target from seqexp.kinds.")
    if "encoder" in config["task"]:
        raise SeqexpError("Unknown key task.encoder. Choose one with encoder=NAME.")

    encoder = _encoder_class(config)
    encoders = (encoder, *DEFAULT_ENCODERS) if encoder else DEFAULT_ENCODERS
    encoder_keys = {key: part for part in reversed(encoders) for key in keys_of(part, later=2)}
    for_encoder = {
        k: v for k, v in config["task"].items() if k in encoder_keys and not accepts(kind, k)
    }
    for_head = {key: value for key, value in config["task"].items() if key not in for_encoder}
    head, settings = _head_with_settings(kind, for_head, config["task"])

    suggests = config["dataset"].get("suggests", {})
    suggested = {key: suggests.get(key) for key in SUGGESTED_FOR_ENCODER}
    defaults = {}
    for section, values in [("dataset.suggests", suggested), ("task", for_encoder)]:
        for key, value in values.items():
            if value is not None:
                defaults[key] = checked_key(section, encoder_keys[key], key, value)
    chosen = bind("encoder", encoder, config["encoder"], later=2).keywords if encoder else {}
    return ComposedRecipe(head, settings, encoder, chosen, defaults)


def _head_with_settings(
    kind: Any, keys: Mapping[str, Any], section: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    known = keys_of(kind, later=2)
    for key in keys.keys() - {"_target_", *known}:
        if not accepts(kind, key, or_any=True):
            raise unknown_key("task", key, {*known, *section} - {"_target_"})
    settings = bind("task", kind, keys, later=2).keywords
    variant = kind.variant(settings)
    return variant, {k: v for k, v in settings.items() if accepts(variant, k, or_any=True)}


def _encoder_class(config: Mapping[str, Any]) -> type[Encoder] | None:
    if not config.get("encoder"):
        return None
    encoder: type[Encoder] = target("encoder", config["encoder"], Encoder)
    if not hasattr(encoder, "reads"):
        raise SeqexpError(f"{encoder.__name__} needs `reads`: a kind of input from seqexp.kinds.")
    return encoder
