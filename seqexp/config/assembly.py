"""Build an experiment from its config, refusing what cannot be right before any data is read."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml

from seqexp.batching.strategy import Strategy
from seqexp.config.components import accepts, bind, build, checked, target
from seqexp.config.settings import conf_folder
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError, alternatives
from seqexp.models.backbone import Backbone
from seqexp.settings import Positive
from seqexp.tasks.task import Task, TokenTask
from seqexp.training.experiment import Experiment
from seqexp.training.loggers import Logger
from seqexp.training.optim import Optim
from seqexp.training.options import TrainerOptions

log = logging.getLogger(__name__)

# Every strategy's config has these keys, so that a sweep over strategies can set them.
_SHARED_BATCHING_KEYS = ("window", "carry", "join", "buckets", "edges", "pad_to")


def assemble(config: dict[str, Any], overrides: Sequence[str] = ()) -> Experiment:
    task, backbone = (
        target("task", config["task"], Task),
        target("model", config["model"], Backbone),
    )
    reader, strategy = assemble_reader(config), assemble_strategy(config)
    _check_pairing(config["choices"], reader, strategy, task, backbone)
    trainer = build("trainer", TrainerOptions, config["trainer"])
    monitor = trainer.monitor or task.monitor
    if monitor not in (known := ("loss", *task.metrics)):
        raise SeqexpError(
            f"trainer.monitor={monitor} is no metric here. {alternatives(monitor, known)}"
        )
    logger, frozen = config.get("logger"), config.get("freeze", [])
    return Experiment(
        config=config,
        seed=checked("seed", config["seed"], int),
        reader=reader,
        strategy=strategy,
        backbone=bind("model", backbone, config["model"], later=1),
        task=bind("task", task, config["task"], later=2),
        optim=build("optim", target("optim", config["optim"], Optim), config["optim"]),
        trainer=trainer,
        monitor=monitor,
        logger=bind("logger", target("logger", logger, Logger), logger, later=2)
        if logger
        else None,
        init_uniform=checked("init_uniform", config.get("init_uniform"), Positive | None),
        init_from=checked("init_from", config.get("init_from"), Path | None),
        freeze=checked("freeze", [frozen] if isinstance(frozen, str) else frozen, list[str]),
        overrides=list(overrides),
    )


def assemble_reader(config: Mapping[str, Any]) -> Reader:
    settings = {key: value for key, value in config["dataset"].items() if key != "suggests"}
    return build("dataset", target("dataset", settings, Reader), settings)


def assemble_strategy(config: Mapping[str, Any]) -> Strategy:
    settings = dict(config["batching"])
    kind = target("batching", settings, Strategy)
    for key in _SHARED_BATCHING_KEYS:
        if not accepts(kind, key) and settings.pop(key, None) is not None:
            log.info("batching.%s is unused under batching=%s.", key, config["choices"]["batching"])
    return build("batching", kind, settings)


def _check_pairing(
    choices: Mapping[str, str],
    reader: Reader,
    strategy: Strategy,
    task: type[Task],
    backbone: type[Backbone],
) -> None:
    chosen = {group: f"{group}={name}" for group, name in choices.items()}
    if not issubclass(reader.codec_type, task.codec_type):
        raise SeqexpError(
            f"{chosen['task']} cannot read the kind of data that {chosen['dataset']} holds. "
            f"Use {' or '.join(_tasks_for(reader)) or 'a task written for it'}."
        )
    if task.predicts_next and not backbone.causal:
        raise SeqexpError(
            f"{chosen['model']} looks ahead, so under {chosen['task']} it would see the very "
            "tokens that it has to predict. Use model=lstm."
        )
    if task.joins and not issubclass(task, TokenTask):
        raise SeqexpError(
            f"{task.__name__} has a loss for each sequence, and joined text has no sequences. Set "
            "joins = False in it."
        )
    if strategy.windowed and not backbone.carries_state:
        raise SeqexpError(
            f"{chosen['model']} needs each sequence whole, so it cannot carry state between the "
            f"windows of {chosen['batching']}. Use batching=bucketed, or model=lstm."
        )


def _tasks_for(reader: Reader) -> list[str]:
    files = sorted((conf_folder() / "task").glob("*.yaml"))
    tasks = {file.stem: target("task", yaml.safe_load(file.read_text()), Task) for file in files}
    return [f"task={n}" for n, t in tasks.items() if issubclass(reader.codec_type, t.codec_type)]
