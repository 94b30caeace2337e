"""From format 2 to format 3."""

from seqexp.migrations.format3 import corpora, defaults, splits, tables, tasks, texts, training
from seqexp.migrations.stored import StoredRun

_MOVED = {
    "seqexp.training.loggers.TensorBoard": "seqexp.loggers.tensorboard.TensorBoard",
    "seqexp.training.trackers.MLflow": "seqexp.loggers.mlflow.MLflow",
    "seqexp.training.trackers.Wandb": "seqexp.loggers.wandb.Wandb",
}


def migrate(run: StoredRun) -> None:
    defaults.migrate(run)
    tables.migrate(run)
    corpora.migrate(run)
    texts.migrate(run)
    splits.migrate(run)
    tasks.migrate(run)
    training.migrate(run)
    logger = run.config.get("logger")
    if logger:
        logger["_target_"] = _MOVED.get(logger["_target_"], logger["_target_"])
