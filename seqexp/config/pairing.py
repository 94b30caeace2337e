"""Refusing a dataset, a task, a model and a strategy that cannot be right together."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import yaml

from seqexp.batching.strategy import Strategy
from seqexp.config.components import accepts, keys_of, target, unknown_key
from seqexp.config.settings import conf_folder
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.objective import TokenObjective
from seqexp.tasks.recipe import ComposedRecipe, Recipe


def check_pairing(
    choices: Mapping[str, str], reader: Reader, strategy: Strategy, task: Recipe, backbone: Any
) -> None:
    """Refuse parts that do not go together, with the reason and a choice that works."""
    chosen = {"encoder": "The encoder"}
    chosen |= {group: f"{group}={name}" for group, name in choices.items()}
    _check_data(chosen, reader, task)

    objective = task.objective
    if objective.joins and not issubclass(objective, TokenObjective):
        raise SeqexpError(
            f"{objective.__name__} has a loss for each sequence, and joined text has no sequences. "
            "Set joins = False in it."
        )
    if getattr(strategy, "start_window", None) and not issubclass(objective, TokenObjective):
        raise SeqexpError(
            f"{chosen['task']} has a loss for each sequence, whose gradient a length warm-up would "
            "only make staler. Set batching.start_window=null, or use batching.order=sortagrad."
        )
    for group, part in {"model": backbone, "encoder": task.encoder or Encoder}.items():
        other = "model=lstm" if group == "model" else "another encoder"
        if accepts(part, "causal"):
            other = f"{group}.causal=true"
        if objective.predicts_next and not part.causal:
            raise SeqexpError(
                f"{chosen[group]} looks ahead, so under {chosen['task']} it would see the very "
                f"tokens that it has to predict. Use {other}."
            )
        if strategy.windowed and not part.carries_state:
            raise SeqexpError(
                f"{chosen[group]} needs each sequence whole, so it cannot carry state between the "
                f"windows of {chosen['batching']}. Use batching=packed, or {other}."
            )


def refuse_unused_keys(config: Mapping[str, Any], reader: Reader, task: Recipe) -> None:
    """Refuse a task's key that only another encoder has, unless its built-in file lists it."""
    if not isinstance(task, ComposedRecipe):
        return
    known = keys_of(task.objective, later=2).keys() | {"_target_"}
    for option, settings in _files("task").items():
        is_its_file = settings["_target_"] == config["task"]["_target_"]
        if is_its_file or option == f"task={config['choices']['task']}":
            known |= settings.keys()
    encoder = task.encoder_for(reader.codec_type.input_kind)
    assert encoder is not None
    known |= keys_of(encoder, later=2).keys()
    for key in config["task"]:
        if key in task.encoder_defaults and key not in known:
            raise unknown_key("task", key, known - {"_target_"})


def _check_data(chosen: Mapping[str, str], reader: Reader, task: Recipe) -> None:
    lacking = task.lacking(reader)
    if lacking:
        heads = _built_in("task").items()
        fitting = [option for option, head in heads if not ComposedRecipe(head).lacking(reader)]
        raise SeqexpError(
            f"{chosen['task']} needs {lacking}, which {chosen['dataset']} does not have. Use "
            f"{' or '.join(fitting) or 'a task written for it'}."
        )
    source = reader.codec_type.input_kind
    if task.encoder is not None and not task.encoder.can_read(source):
        fitting = [option for option, kind in _built_in("encoder").items() if kind.can_read(source)]
        raise SeqexpError(
            f"{chosen['encoder']} reads {task.encoder.reads.noun}, which {chosen['dataset']} does "
            f"not have. Use {' or '.join([*fitting, 'encoder=null'])}."
        )


def _built_in(group: str) -> dict[str, Any]:
    """The class of each of a group's options, by the override that chooses it."""
    return {option: target(group, settings, object) for option, settings in _files(group).items()}


@cache
def _files(group: str) -> dict[str, dict[str, Any]]:
    files = sorted((conf_folder() / group).glob("*.yaml"))
    return {f"{group}={file.stem}": yaml.safe_load(file.read_text()) for file in files}
