"""Opening a run's best checkpoint, on any machine and without its training data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqexp.commands.assembly import assemble
from seqexp.commands.saved import read_saved, reconfigure
from seqexp.commands.trust import refuse_foreign_code
from seqexp.data.codec import Codec
from seqexp.errors import SeqexpError
from seqexp.tasks.task import Task
from seqexp.training.checkpoint import Checkpoints
from seqexp.training.experiment import Experiment


@dataclass(frozen=True)
class Trained:
    """`task` holds the best weights, on the CPU and in evaluation mode."""

    experiment: Experiment
    codec: Codec
    task: Task
    checkpoint: dict[str, Any]


def open_trained(path: Path, overrides: Sequence[str] = (), trust: bool = False) -> Trained:
    saved = read_saved(path)
    # These belong to the machine that trained it.
    saved["trainer"] |= {"device": "auto", "threads": None}
    saved.pop("logger", None)
    config = reconfigure(saved, list(overrides))
    if not trust:
        refuse_foreign_code(path, config)
    experiment, checkpoint = assemble(config), Checkpoints(path).load_best()
    for key in checkpoint["codec"]:
        if config["dataset"].get(key) != saved["dataset"].get(key):
            raise SeqexpError(f"dataset.{key} is part of the trained model, so it cannot change.")
    codec = experiment.reader.codec_type(**checkpoint["codec"])
    task = experiment.rebuild_task(codec, checkpoint)
    try:
        task.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        raise SeqexpError(
            f"The weights in {path} do not fit this model. Leave its sizes as they were trained."
        ) from error
    return Trained(experiment, codec, task.eval(), checkpoint)
