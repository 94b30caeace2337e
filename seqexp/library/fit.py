"""The trainer, called from a program or a notebook."""

from datetime import datetime
from os import PathLike
from pathlib import Path
from typing import Any

from seqexp.config.compose import compose
from seqexp.config.job_name import job_name
from seqexp.config.jobs import train
from seqexp.config.settings import given_keys
from seqexp.errors import SeqexpError
from seqexp.library.in_memory import dataset_for, saved_in
from seqexp.library.model import Model
from seqexp.utils.console import start_logging


def fit(
    *overrides: str,
    data: Any = None,
    run_dir: str | PathLike[str] | None = None,
    config_dir: str | PathLike[str] | None = None,
) -> Model:
    """Train and test as the command line does, and return the best checkpoint.

    Args:
        overrides: As on the command line, such as `"dataset=ptb"`. A class from the notebook
            itself is named as in `"model._target_=__main__.MyBackbone"`.
        data: In place of `dataset.root`: a DataFrame, or lists of arrays as in
            `{"values": xs, "labels": ys}`, or a dict of either by split. The run keeps a copy
            of the columns that it uses.
        run_dir: Where the run is kept. One that holds an unfinished run is resumed.
        config_dir: A folder of your own configs.

    Raises:
        SeqexpError: If the settings or the data are refused, or the run stops before its end.
    """
    for override in overrides:
        if not isinstance(override, str) or "=" not in override:
            raise SeqexpError(f'Give each override as its own "key=value", not as {override!r}.')
        if override.lstrip("+").startswith(("hydra.", "hydra/", "resume=")):
            raise SeqexpError(
                f"fit takes no {override}. It trains one run, and keeps or resumes it in run_dir."
            )
    start_logging()
    given = list(overrides) if data is None else _for_data(overrides, data)
    config = compose(
        given,
        None if config_dir is None else Path(config_dir),
        Path(run_dir).expanduser() if run_dir else None,
    )
    default = f"outputs/{datetime.now():%Y-%m-%d_%H-%M-%S}_{job_name(config)}"
    path = Path(run_dir or default).expanduser().absolute()
    if data is None:
        result = train(config, path, given)
    else:
        with saved_in(path, data, config) as root:
            config["dataset"]["root"] = str(root)
            result = train(config, path, [*given[:-1], f"dataset.root={root}"])
    if result["status"] == "finished":
        return Model(
            path, [f"trainer.device={config['trainer']['device']}"], trust=True, code="current"
        )
    if result["interrupted_by"] == "SIGINT":
        raise KeyboardInterrupt
    raise SeqexpError(
        f"Stopped by {result['interrupted_by']}. Call fit again with run_dir={str(path)!r}."
    )


def _for_data(overrides: tuple[str, ...], data: Any) -> list[str]:
    """The overrides for data in memory. The last stands in for the root, which is not yet known."""
    keys = given_keys(overrides)
    if "dataset.root" in keys:
        raise SeqexpError("data takes the place of dataset.root. Give only one of them.")
    dataset = dataset_for(data)
    if not keys & {"dataset", "experiment"}:
        overrides = (f"dataset={dataset}", *overrides)
    return [*overrides, "dataset.root=data"]
