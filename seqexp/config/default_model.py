"""The model of a command that names none. Nothing here imports PyTorch."""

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


def register_default_model(overrides: Sequence[str], folder: Path | None = None) -> None:
    """Let the configs of this command interpolate `default_model`.

    A command that is repeated in a folder keeps the default with which it began there, and one
    with `init_from` takes the model whose weights it loads.

    Args:
        folder: The run's folder, where the overrides do not give it.
    """
    pairs = (override.lstrip("+").partition("=") for override in overrides)
    given = {key: value.strip("'\"") for key, _, value in pairs}
    runs = [folder] if folder else []
    if "hydra.run.dir" in given:
        runs.append(Path(given["hydra.run.dir"]).expanduser())
    if "hydra.sweep.dir" in given:
        runs += sorted(Path(given["hydra.sweep.dir"]).expanduser().glob("*"))
    begun = [_choices(run) for run in runs if _left_model_open(run)]
    source = _choices(Path(given["init_from"]).expanduser()) if "init_from" in given else {}
    table, unless_given = _rules()["by_dataset_and_task"], _rules()["unless_given"]
    defaults = {_GENERAL, *(model for tasks in table.values() for model in tasks.values())}

    def default_model(dataset: str, task: str) -> str:
        usual = table.get(dataset, {}).get(task, _GENERAL)
        if any(is_under(key, ["experiment", *unless_given.get(usual, ())]) for key in given):
            usual = _GENERAL
        same = [run for run in begun if (run.get("dataset"), run.get("task")) == (dataset, task)]
        earlier = (run["model"] for run in [*same, source] if run.get("model") in defaults)
        return next(earlier, usual)

    OmegaConf.register_new_resolver("default_model", default_model, replace=True)


@cache
def _rules() -> dict[str, Any]:
    return dict(yaml.safe_load((conf_folder() / "default_models.yaml").read_text("utf-8")))


def _choices(run: Path) -> dict[str, str]:
    # A run that is missing or damaged is refused where it is opened.
    with suppress(OSError, SeqexpError, KeyError, TypeError):
        return dict(RunDirectory(run).read_config()["choices"])
    return {}


def _left_model_open(run: Path) -> bool:
    directory = RunDirectory(run)
    with suppress(OSError, SeqexpError, KeyError, TypeError):
        return "model" not in given_keys(directory.read_stored(directory.environment)["overrides"])
    return False
