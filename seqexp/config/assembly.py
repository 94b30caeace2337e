"""Build an experiment from its config, refusing what cannot be right before any data is read."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from torch.optim import Optimizer

from seqexp.batching.strategy import Strategy
from seqexp.config.components import accepts, bind, build, checked, keys_of, target
from seqexp.config.folds import without_unset_folds
from seqexp.config.hooks import bind_each, source_weights
from seqexp.config.model import bind_backbone
from seqexp.config.open_width import is_open, with_width
from seqexp.config.pairing import check_pairing, refuse_unused_keys
from seqexp.config.pretrained import share_tokenizer
from seqexp.config.sizing import nearest_width
from seqexp.config.tasks import assemble_task
from seqexp.data.cache import prepare
from seqexp.data.reader import Reader
from seqexp.errors import SeqexpError, alternatives
from seqexp.loggers.logger import Logger
from seqexp.metrics.definitions import declare, metric
from seqexp.metrics.metric import Metric
from seqexp.settings import AUTO, Count, Positive
from seqexp.tasks.added_metrics import describe_metrics
from seqexp.tasks.objective import Objective
from seqexp.tasks.task import Task
from seqexp.training.budget import AutoBudget
from seqexp.training.callback import Callback
from seqexp.training.experiment import Experiment
from seqexp.training.fine_tuning import Transfer
from seqexp.training.optim import AnyOptimiser, Optim
from seqexp.training.options import TrainerOptions

log = logging.getLogger(__name__)

# Every strategy's config has these keys, so that a sweep over strategies can set them.
_SHARED_BATCHING_KEYS = (
    "window", "start_window", "carry", "join", "reshuffle", "buckets", "edges", "pad_to", "best_fit"
)  # fmt: skip
_ANY_WIDTH = 64


def assemble(config: dict[str, Any], overrides: Sequence[str] = ()) -> Experiment:
    """The experiment for a resolved config. Only a width that is left open needs the data."""
    if is_open(config):
        config = with_width(config, _choose_width(config))
    recipe = assemble_task(config)
    backbone = bind_backbone(config)
    reader = assemble_reader(config)
    strategy = assemble_strategy(config)
    check_pairing(config["choices"], reader, strategy, recipe, backbone.func)
    refuse_unused_keys(config, reader, recipe)
    trainer = build("trainer", TrainerOptions, _suggested_for(config, "trainer", "epochs"))
    metrics = {name: make() for name, make in bind_each(config, "metrics", Metric).items()}
    declare(describe_metrics(recipe.objective, metrics))
    return Experiment(
        config=config,
        seed=checked("seed", config["seed"], int),
        reader=reader,
        strategy=strategy,
        backbone=backbone,
        task=recipe,
        optim=_assemble_optim(config["optim"]),
        trainer=trainer,
        monitor=_monitor(config, trainer, recipe.objective, metrics),
        logger=_bind_logger(config),
        callbacks=bind_each(config, "callbacks", Callback),
        metrics=metrics,
        weights=source_weights(config["dataset"], reader),
        init_uniform=checked("init_uniform", config.get("init_uniform"), Positive | None),
        init_zero=_parts(config, "init_zero"),
        init_from=checked("init_from", config.get("init_from"), Path | None),
        freeze=_parts(config, "freeze"),
        overrides=list(overrides),
        budget=auto_budget(config),
    )


def _assemble_optim(settings: Mapping[str, Any]) -> Optim:
    """A class of PyTorch's kind gets the keys that are not about the schedule and the update."""
    kind = target("optim", settings, object)
    if not issubclass(kind, Optimizer):
        return build("optim", target("optim", settings, Optim), settings)
    shared = {key: settings[key] for key in keys_of(Optim).keys() & settings.keys()}
    others = {key: value for key, value in settings.items() if key not in shared}
    optimiser = bind("optim", kind, {"lr": shared.get("lr"), **others}, later=1)
    return build("optim", AnyOptimiser, shared | {"optimiser": optimiser})


def _monitor(
    config: Mapping[str, Any], trainer: TrainerOptions, head: type[Objective], added: Iterable[str]
) -> str:
    """The metric that picks the best checkpoint."""
    suggested = config["dataset"].get("suggests", {}).get("monitor")
    usual = suggested if suggested in head.metrics else head.monitor
    monitor = trainer.monitor or usual
    known = ("loss", *head.metrics, *added)
    if monitor not in known:
        raise SeqexpError(
            f"trainer.monitor={monitor} is no metric here. {alternatives(monitor, known)}"
        )
    if metric(monitor).has_nominal:
        raise SeqexpError(
            f"trainer.monitor={monitor} cannot rank checkpoints, since neither higher nor lower is "
            f"better. Use trainer.monitor={metric(monitor).part_of}."
        )
    return monitor


def _bind_logger(config: Mapping[str, Any]) -> partial[Logger] | None:
    settings = config.get("logger")
    if not settings:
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
    transfer = Transfer(draft.init_from) if draft.init_from else None
    # New labels change the head's size, and must not move the width away from the old weights'.
    if transfer and transfer.config["model"].get("parameters") == config["model"]["parameters"]:
        width: int = transfer.config["model"]["hidden_size"]
        log.info("model.hidden_size is %s, as in %s.", width, transfer.path)
        return width
    codec = prepare(draft.reader, base=transfer.codec(draft.reader) if transfer else None).codec

    def model(width: int) -> Task:
        sized = with_width(config, width)
        return assemble_task(sized)(codec, bind_backbone(sized))

    return nearest_width(model, wanted)


def assemble_reader(config: Mapping[str, Any]) -> Reader:
    """The reader, told which kind of target the task needs."""
    settings = {key: value for key, value in config["dataset"].items() if key != "suggests"}
    kind = target("dataset", settings, Reader)
    if settings.get("weights") is None or not accepts(kind, "weights"):
        settings.pop("weights", None)
    reader: Reader = build("dataset", kind, without_unset_folds(kind, settings))
    task = assemble_task(config)
    task.configure(reader)
    share_tokenizer(config, reader, task)
    return reader


def assemble_strategy(config: Mapping[str, Any]) -> Strategy:
    settings = _suggested_for(config, "batching", "tokens_per_step")
    kind = target("batching", settings, Strategy)
    for key in _SHARED_BATCHING_KEYS:
        if not accepts(kind, key) and settings.pop(key, None) is not None:
            log.info("batching.%s is unused under batching=%s.", key, config["choices"]["batching"])
    strategy: Strategy = build("batching", kind, settings)
    for key, option, is_on in [
        ("bin_size", "order=alternating", strategy.order == "alternating"),
        ("quadratic_length", "cost=quadratic", strategy.cost == "quadratic"),
        ("ramp_epochs", "a ramp", strategy.start_size or settings.get("start_window")),
    ]:
        if not is_on and getattr(strategy, key) != getattr(Strategy, key):
            log.info("batching.%s is unused without %s.", key, option)
    return strategy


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
