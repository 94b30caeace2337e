"""The model and the strategy of a command that names none. Nothing here imports PyTorch."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import yaml
from omegaconf import OmegaConf

from seqexp.config.settings import conf_folder, given_keys
from seqexp.errors import SeqexpError
from seqexp.runs.directory import RunDirectory
from seqexp.runs.resume import is_under

_GENERAL = "lstm"
FOR_BUCKETS = ("batching.buckets", "batching.edges", "trainer.compile")
"""A command that sets one of these gets `bucketed`, since `packed` would not make use of it."""


def register_defaults(overrides: Sequence[str], folder: Path | None = None) -> None:
    """Let the configs of this command interpolate `default_model` and `default_batching`.

    A command that is repeated in a folder keeps the defaults with which it began there, and one
    with `init_from` takes the model whose weights it loads.

    Args:
        folder: The run's folder, where the overrides do not give it.
    """
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    given = {key: value.strip("'\"") for key, _, value in pairs}
    # A user's own file under `encoder/` names a class of theirs, as `encoder._target_` does.
    built_in = {"null", *(path.stem for path in (conf_folder() / "encoder").glob("*.yaml"))}
    if not built_in.issuperset(given.get("encoder", "null").split(",")):
        given["encoder._target_"] = given["encoder"]
    runs = [folder] if folder else []
    if "hydra.run.dir" in given:
        runs.append(Path(given["hydra.run.dir"]).expanduser())
    own = _default_strategies(runs)
    if "hydra.sweep.dir" in given:
        runs += sorted(Path(given["hydra.sweep.dir"]).expanduser().glob("*"))
    begun = [_choices(run, "model") for run in runs if _left_open(run, "model")]
    # A sweep may list several runs, and a path may have a comma.
    paths = [given["init_from"], *given["init_from"].split(",")] if "init_from" in given else []
    sources = [_choices(Path(path).expanduser(), "model")[-1] for path in paths]
    table, unless_given = _rules()["by_dataset_and_task"], _rules()["unless_given"]
    by_task = _rules()["by_task"]
    general = {_GENERAL, *by_task.values()}
    defaults = general | {model for tasks in table.values() for model in tasks.values()}

    def suits(model: str) -> bool:
        reasons = ["experiment", *unless_given.get(model, ())]
        return model in general or not any(is_under(key, reasons) for key in given)

    def default_model(dataset: str, task: str) -> str:
        earlier = [model for *case, model in begun if case == [dataset, task]]
        otherwise = by_task.get(task, _GENERAL)
        usual = table.get(dataset, {}).get(task, otherwise)
        ranked = [*filter(suits, earlier), *sources, usual if suits(usual) else otherwise]
        return next(model for model in ranked if model in defaults)

    OmegaConf.register_new_resolver("default_model", default_model, replace=True)

    asked = any(given.get(key, "null").lower() not in ("null", "false") for key in FOR_BUCKETS)
    # A run may be continued with another `trainer.compile`, but not with another strategy.
    buckets = (asked and "packed" not in own) or "bucketed" in _default_strategies(runs)
    strategy = "bucketed" if buckets else "packed"
    OmegaConf.register_new_resolver("default_batching", lambda: strategy, replace=True)


@cache
def _rules() -> dict[str, Any]:
    return dict(yaml.safe_load((conf_folder() / "default_models.yaml").read_text("utf-8")))


def _default_strategies(runs: Sequence[Path]) -> list[str]:
    """The strategies of the runs whose commands named none."""
    return [_choices(run, "batching")[-1] for run in runs if _left_open(run, "batching")]


def _choices(run: Path, group: str) -> list[str]:
    """A run's dataset, task and choice in that group. A damaged run is refused elsewhere."""
    with suppress(OSError, SeqexpError, KeyError, TypeError):
        choices = RunDirectory(run).read_config()["choices"]
        return [choices["dataset"], choices["task"], choices[group]]
    return ["", "", ""]


def _left_open(run: Path, group: str) -> bool:
    directory = RunDirectory(run)
    with suppress(OSError, SeqexpError, KeyError, TypeError):
        return group not in given_keys(directory.read_stored(directory.environment)["overrides"])
    return False
