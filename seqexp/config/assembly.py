"""Build an experiment from its config, refusing what cannot be right before any data is read."""

import logging
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import yaml

from seqexp.batching.strategy import Strategy
from seqexp.config.components import accepts, bind, build, checked, target
from seqexp.config.folds import without_unset_folds
from seqexp.config.open_width import is_open, with_width
from seqexp.config.settings import conf_folder
from seqexp.config.sizing import nearest_width
from seqexp.data.cache import prepare
from seqexp.data.kinds import Input
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError, alternatives
from seqexp.loggers.logger import Logger
from seqexp.metrics.definitions import metric
from seqexp.models.backbone import Backbone
from seqexp.settings import AUTO, Count, Positive
from seqexp.tasks.composed import Composed, task_around, usual_encoder
from seqexp.tasks.encoders.encoder import Encoder
from seqexp.tasks.heads.head import SequenceHead, TokenHead
from seqexp.tasks.task import Objective, Task, TokenTask
from seqexp.training.budget import AutoBudget
from seqexp.training.experiment import Experiment
from seqexp.training.fine_tuning import Transfer
from seqexp.training.optim import Optim
from seqexp.training.options import TrainerOptions

log = logging.getLogger(__name__)

# Every strategy's config has these keys, so that a sweep over strategies can set them.
_SHARED_BATCHING_KEYS = ("window", "carry", "join", "buckets", "edges", "pad_to")
# These keys of a model's file are for seqexp, and no constructor gets them.
_ABOUT_MODEL = ("parameters", "suggests")
_ANY_WIDTH = 64


def assemble(config: dict[str, Any], overrides: Sequence[str] = ()) -> Experiment:
    """Only a width that `model.parameters` has left open needs the data, which is read last."""
    if is_open(config):
        config = with_width(config, _choose_width(config))
    task, backbone, encoder = task_type(config), _bind_backbone(config), _encoder_type(config)
    reader, strategy = assemble_reader(config), assemble_strategy(config)
    _check_pairing(config["choices"], reader, strategy, task, backbone.func, encoder)
    trainer = build("trainer", TrainerOptions, _suggested_for(config, "trainer", "epochs"))
    suggested = config["dataset"].get("suggests", {}).get("monitor")
    monitor = trainer.monitor or (suggested if suggested in task.metrics else task.monitor)
    if monitor not in (known := ("loss", *task.metrics)):
        raise SeqexpError(
            f"trainer.monitor={monitor} is no metric here. {alternatives(monitor, known)}"
        )
    if (own := metric(monitor)).has_nominal:
        raise SeqexpError(
            f"trainer.monitor={monitor} cannot rank checkpoints, since neither higher nor lower is "
            f"better. Use trainer.monitor={own.part_of}."
        )
    return Experiment(
        config=config,
        seed=checked("seed", config["seed"], int),
        reader=reader,
        strategy=strategy,
        backbone=backbone,
        task=_bind_task(config),
        optim=build("optim", target("optim", config["optim"], Optim), config["optim"]),
        trainer=trainer,
        monitor=monitor,
        logger=_bind_logger(config),
        init_uniform=checked("init_uniform", config.get("init_uniform"), Positive | None),
        init_zero=_parts(config, "init_zero"),
        init_from=checked("init_from", config.get("init_from"), Path | None),
        freeze=_parts(config, "freeze"),
        overrides=list(overrides),
        budget=auto_budget(config),
    )


def _bind_logger(config: Mapping[str, Any]) -> partial[Logger] | None:
    if not (settings := config.get("logger")):
        return None
    kind = target("logger", settings, Logger)
    logger = bind("logger", kind, settings, later=2)
    kind.check_setup(logger.keywords)
    return logger


def _parts(config: dict[str, Any], key: str) -> list[str]:
    names = config.get(key, [])
    return checked(key, [names] if isinstance(names, str) else names, list[str])


def _choose_width(config: dict[str, Any]) -> int:
    wanted = checked("model.parameters", config["model"]["parameters"], Count)
    draft = assemble(with_width(config, _ANY_WIDTH))
    transfer = draft.init_from and Transfer(draft.init_from)
    # New labels change the head's size, and must not move the width away from the old weights'.
    if transfer and transfer.config["model"].get("parameters") == config["model"]["parameters"]:
        width: int = transfer.config["model"]["hidden_size"]
        log.info("model.hidden_size is %s, as in %s.", width, transfer.path)
        return width
    codec = prepare(draft.reader, base=transfer.codec(draft.reader) if transfer else None).codec

    def model(width: int) -> Task:
        sized = with_width(config, width)
        return _bind_task(sized)(codec, _bind_backbone(sized))

    return nearest_width(model, wanted)


def _bind_backbone(config: Mapping[str, Any]) -> partial[Backbone]:
    settings = {key: value for key, value in config["model"].items() if key not in _ABOUT_MODEL}
    kind = target("model", settings, Backbone)
    kind = kind.variant(bind("model", kind, settings, later=1).keywords)
    return bind("model", kind, settings, later=1)


def _encoder_type(config: Mapping[str, Any]) -> type[Encoder] | None:
    encoder = config.get("encoder") and target("encoder", config["encoder"], Encoder)
    if encoder and not hasattr(encoder, "reads"):
        raise SeqexpError(f"{encoder.__name__} needs `reads`: a kind of input from seqexp.kinds.")
    return encoder or None


def task_type(config: Mapping[str, Any]) -> type[Task]:
    """The config's task, or that around the head which it names."""
    kind = target("task", config["task"], Objective)
    if not issubclass(kind, Task | TokenHead | SequenceHead):
        raise SeqexpError(f"task._target_={config['task']['_target_']} must be a task or a head.")
    if not (issubclass(kind, Task) or hasattr(kind, "predicts")):
        raise SeqexpError(f"{kind.__name__} needs `predicts`: a kind of target from seqexp.kinds.")
    return kind if issubclass(kind, Task) else task_around(kind)


def _bind_task(config: Mapping[str, Any]) -> partial[Task]:
    task, encoder = task_type(config), _encoder_type(config)
    if "encoder" in config["task"] and issubclass(task, Composed):
        raise SeqexpError("Unknown key task.encoder. Choose one with encoder=NAME.")
    keys = bind("task", target("task", config["task"], Objective), config["task"], later=2).keywords
    if encoder is not None and issubclass(task, Composed):
        keys["encoder"] = bind("encoder", encoder, config["encoder"], later=2)
    return partial(task, **keys)


def assemble_reader(config: Mapping[str, Any]) -> Reader:
    """The reader, told which kind of target the task needs."""
    settings = {key: value for key, value in config["dataset"].items() if key != "suggests"}
    kind = target("dataset", settings, Reader)
    reader: Reader = build("dataset", kind, without_unset_folds(kind, settings))
    if issubclass(task := task_type(config), Composed):
        reader.aim_at(task.head_type.predicts)
    return reader


def assemble_strategy(config: Mapping[str, Any]) -> Strategy:
    settings = _suggested_for(config, "batching", "tokens_per_step")
    kind = target("batching", settings, Strategy)
    for key in _SHARED_BATCHING_KEYS:
        if not accepts(kind, key) and settings.pop(key, None) is not None:
            log.info("batching.%s is unused under batching=%s.", key, config["choices"]["batching"])
    return build("batching", kind, settings)


def auto_budget(config: Mapping[str, Any]) -> AutoBudget:
    steps = config["dataset"].get("suggests", {}).get("min_steps")
    return AutoBudget(
        step=config["batching"].get("tokens_per_step") == AUTO,
        epochs=config["trainer"].get("epochs") == AUTO,
        min_steps=checked("dataset.suggests.min_steps", steps or AutoBudget.min_steps, Count),
    )


def _suggested_for(config: Mapping[str, Any], section: str, key: str) -> dict[str, Any]:
    """The section, with the dataset's suggestion in place of an `auto` until the data is known."""
    settings = dict(config[section])
    if settings.get(key) == AUTO:
        settings[key] = config["dataset"].get("suggests", {}).get(key)
    return settings


def _check_pairing(
    choices: Mapping[str, str],
    reader: Reader,
    strategy: Strategy,
    task: type[Task],
    backbone: Callable[..., Backbone],
    encoder: type[Encoder] | None,
) -> None:
    chosen = {"encoder": "The encoder"} | {
        group: f"{group}={name}" for group, name in choices.items()
    }
    if lacking := _lacking(task, reader, encoder):
        fitting = _options("task", lambda kind: not _lacking(kind, reader, None))
        raise SeqexpError(
            f"{chosen['task']} needs {lacking}, which {chosen['dataset']} does not have. Use "
            f"{' or '.join(fitting) or 'a task written for it'}."
        )
    source = reader.codec_type.input_kind
    if encoder is not None and issubclass(task, Composed):
        if not accepts(task, "encoder"):
            raise SeqexpError(f"{chosen['task']} has an encoder of its own. Set encoder=null.")
        if not _reads(encoder, source):
            fitting = _options("encoder", lambda kind: _reads(kind, source))
            raise SeqexpError(
                f"{chosen['encoder']} reads {encoder.reads.noun}, which {chosen['dataset']} does "
                f"not have. Use {' or '.join([*fitting, 'encoder=null'])}."
            )
    if task.joins and not issubclass(task, TokenTask):
        raise SeqexpError(
            f"{task.__name__} has a loss for each sequence, and joined text has no sequences. Set "
            "joins = False in it."
        )
    parts: dict[str, Any] = {"model": backbone, "encoder": encoder or Encoder}
    for group, part in parts.items():
        other = "model=lstm" if group == "model" else "another encoder"
        other = f"{group}.causal=true" if accepts(part, "causal") else other
        if task.predicts_next and not part.causal:
            raise SeqexpError(
                f"{chosen[group]} looks ahead, so under {chosen['task']} it would see the very "
                f"tokens that it has to predict. Use {other}."
            )
        if strategy.windowed and not part.carries_state:
            raise SeqexpError(
                f"{chosen[group]} needs each sequence whole, so it cannot carry state between the "
                f"windows of {chosen['batching']}. Use batching=bucketed, or {other}."
            )


def _lacking(task: type[Task], reader: Reader, encoder: type[Encoder] | None) -> str | None:
    """What the task needs and the data does not have, if anything."""
    if not issubclass(reader.codec_type, task.codec_type):
        return f"the kind of data that {task.codec_type.__name__} gives"
    if not issubclass(task, Composed):
        return None
    source, own = reader.codec_type.input_kind, task.encoder_type
    if task.head_type.predicts not in reader.offers():
        return task.head_type.predicts.noun
    if own is not None and not _reads(own, source):
        return own.reads.noun
    return None if encoder or usual_encoder(source) else "a kind of input that seqexp can encode"


def _reads(encoder: type[Encoder], source: type[Input] | None) -> bool:
    return source is not None and issubclass(source, encoder.reads)


def _options(group: str, suits: Callable[[Any], bool]) -> list[str]:
    files = sorted((conf_folder() / group).glob("*.yaml"))
    kinds = {file.stem: target(group, yaml.safe_load(file.read_text()), object) for file in files}
    return [f"{group}={name}" for name, kind in kinds.items() if suits(kind)]
