"""From format 2 to format 3."""

from seqexp.migrations.format3 import corpora, defaults, tables
from seqexp.migrations.stored import StoredRun

_MOVED = {
    "seqexp.training.loggers.TensorBoard": "seqexp.loggers.logger.TensorBoard",
    "seqexp.training.trackers.MLflow": "seqexp.loggers.trackers.MLflow",
    "seqexp.training.trackers.Wandb": "seqexp.loggers.trackers.Wandb",
}


def migrate(run: StoredRun) -> None:
    defaults.migrate(run)
    tables.migrate(run)
    corpora.migrate(run)
    if logger := run.config.get("logger"):
        logger["_target_"] = _MOVED.get(logger["_target_"], logger["_target_"])
