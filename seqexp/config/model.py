"""From the config's `model` to a function that builds the backbone for an input size."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from seqexp.config.components import accepts, bind, class_named, keys_of, target
from seqexp.errors import SeqexpError
from seqexp.models.backbone import Backbone
from seqexp.models.block import Mixer
from seqexp.models.hybrid import Hybrid
from seqexp.runs.code import users_mixers

# These keys of a model's file are for seqexp, and no constructor gets them.
_ABOUT_MODEL = ("parameters", "suggests")


def bind_backbone(config: Mapping[str, Any]) -> partial[Backbone]:
    settings = {key: value for key, value in config["model"].items() if key not in _ABOUT_MODEL}
    kind = target("model", settings, Backbone)
    mixers = {name: _bind_mixer(name, settings) for name in users_mixers(settings)}
    if mixers:
        taken = {key for mixer in mixers.values() for key in mixer.keywords}
        settings = {k: v for k, v in settings.items() if k not in taken or accepts(kind, k)}
        settings["mixers"] = [mixers.get(str(name), name) for name in settings["mixers"]]
    kind = kind.variant(bind("model", kind, settings, later=1).keywords)
    return bind("model", kind, settings, later=1)


def _bind_mixer(name: str, settings: Mapping[str, Any]) -> partial[Mixer]:
    """A user's mixer takes those of the model's keys that its constructor names."""
    kind = class_named("model.mixers", name, Mixer)
    keys = {key: each for key, each in keys_of(kind, later=1).items() if key in settings}
    for key, parameter in keys.items():
        if accepts(Hybrid, key) and parameter.default not in (parameter.empty, settings[key]):
            raise SeqexpError(
                f"{name} has the default {key}={parameter.default}, but model.{key} is "
                f"{settings[key]}. Remove the default to share that key with the built-in mixers, "
                "or give your argument another name."
            )
    return bind("model", kind, {key: settings[key] for key in keys}, later=1)
