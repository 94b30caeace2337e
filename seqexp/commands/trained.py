"""Opening a run's best checkpoint, on any machine and without its training data."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqexp.commands.assembly import assemble
from seqexp.commands.saved import reconfigure
from seqexp.data.codec import Codec
from seqexp.errors import SeqexpError, some
from seqexp.tasks.task import Task
from seqexp.training.checkpoint import Checkpoints
from seqexp.training.experiment import Experiment
from seqexp.training.resume import flatten
from seqexp.training.run_directory import RunDirectory


@dataclass(frozen=True)
class Trained:
    """`task` holds the best weights, on the CPU and in evaluation mode."""

    experiment: Experiment
    codec: Codec
    task: Task
    checkpoint: dict[str, Any]


def open_trained(path: Path, overrides: Sequence[str] = (), trust: bool = False) -> Trained:
    saved = RunDirectory(path).read_config()
    # These belong to the machine that trained it.
    saved["trainer"] |= {"device": "auto", "threads": None}
    saved.pop("logger", None)
    config = reconfigure(saved, list(overrides))
    foreign = [
        str(name)
        for key, name in flatten(config).items()
        if key.endswith("._target_") and not str(name).startswith("seqexp.")
    ]
    if foreign and not trust:
        raise SeqexpError(
            f"{path} names code outside seqexp: {some(foreign)}. If you trust that code, allow it "
            "to be imported with --trust, or with trust=True in Python."
        )
    experiment, checkpoint = assemble(config), Checkpoints(path).load_best()
    for key in checkpoint["codec"]:
        if config["dataset"].get(key) != saved["dataset"].get(key):
            raise SeqexpError(f"dataset.{key} is part of the trained model, so it cannot change.")
    codec = experiment.reader.codec_type(**checkpoint["codec"])
    task = experiment.build_task(codec)
    try:
        task.load_state_dict(checkpoint["weights"])
    except RuntimeError as error:
        raise SeqexpError(
            f"The weights in {path} do not fit this model. Leave its sizes as they were trained."
        ) from error
    return Trained(experiment, codec, task.eval(), checkpoint)
