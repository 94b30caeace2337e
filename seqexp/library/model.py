"""A trained run, opened on any machine and without its training data."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from seqexp.config.assembly import assemble
from seqexp.config.saved import read_saved, reconfigure, refuse_foreign_code
from seqexp.data.codec import Codec
from seqexp.data.io.frames import is_frame
from seqexp.data.provenance import Provenance, warn_of_other_packages
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.library.in_memory import is_collection
from seqexp.library.stream import Stream
from seqexp.runs.checkpoints import Checkpoints
from seqexp.runs.directory import RunDirectory, plain
from seqexp.tasks.protocols import Sampling
from seqexp.tasks.task import Task
from seqexp.training.device import Machine, configured, find_device
from seqexp.training.distributed import World
from seqexp.training.experiment import Experiment
from seqexp.training.prediction import (
    continues_sequences,
    embeddings,
    predict,
    read_inputs,
    sample,
    sample_after,
)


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
    warn_of_other_packages(experiment.reader, Provenance(**checkpoint["data"]))
    codec = experiment.reader.codec_type(**checkpoint["codec"])
    task = experiment.rebuild_task(codec, checkpoint)
    return Trained(experiment, codec, task.eval(), checkpoint)


class Model:
    """A run's best checkpoint. `load` and `fit` make one.

    Attributes:
        path: The run directory.
        result: What its `result.json` holds.
        module: The task with its backbone, in evaluation mode.
    """

    def __init__(self, path: Path, overrides: list[str], trust: bool) -> None:
        self._trained = open_trained(path, overrides, trust)
        directory, device = RunDirectory(path), self._trained.experiment.trainer.device
        self.path = path
        self.result: dict[str, Any] = directory.read_json(directory.result)
        self.module: nn.Module = self._trained.task.to(find_device(device))

    def predict(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """What the `predict` command prints, in order. An input that cannot be read raises.

        Args:
            inputs: Each is a `pathlib.Path` or, where the data is a table, a DataFrame. Both may
                hold many sequences. Or it is one sequence: `(samples, rate)` for speech, a `str`
                for text, a (T, D) array for arrays. One DataFrame needs no list around it.
        """
        trained, records = self._trained, self._records(_listed(inputs))
        with self._configured() as machine:
            strategy = trained.experiment.strategy
            lines = list(predict(trained.task, trained.codec, records, strategy, machine))
        return _without_errors(lines)

    def embed(self, inputs: Iterable[Any]) -> np.ndarray:
        """A (sequences, H) array, with a row for each of `predict`'s answers to these inputs.

        Where a task predicts a class, a number or a set for the whole sequence, a row is what its
        last layer reads. Otherwise it is the mean of the backbone's outputs over the tokens.
        """
        trained, records = self._trained, self._records(_listed(inputs))
        with self._configured() as machine:
            strategy = trained.experiment.strategy
            return embeddings(trained.task, trained.codec, records, strategy, machine)

    def sample(
        self,
        prompt: str | PathLike[str] = "",
        *,
        count: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        bias: float = 1.0,
        max_length: int | None = None,
        folder: str | PathLike[str] = "samples",
    ) -> list[dict[str, Any]]:
        """Continue a text or write it by hand, as the `predict` command does with `--text`.

        A model of events takes a `pathlib.Path`, and continues each sequence in that file.
        """
        task, codec = self._trained.task, self._trained.codec
        sampling = Sampling(seed, count, temperature, bias, max_length, Path(folder))
        with self._configured() as machine:
            if isinstance(prompt, str):
                lines = sample(task, [("text:1", prompt)], sampling, machine)
            elif continues_sequences(task):
                lines = sample_after(task, codec, self._records([prompt]), sampling, machine)
            else:
                raise SeqexpError("sample takes one prompt, as a str.")
            return _without_errors(list(lines))

    def stream(self) -> Stream:
        """Start a sequence that will come in pieces."""
        experiment = self._trained.experiment
        if not experiment.carries_state:
            whole = (
                c.__name__ for c in experiment.classes if not getattr(c, "carries_state", True)
            )
            raise SeqexpError(
                f"{next(whole)} needs each sequence whole, so this run cannot stream. Use predict, "
                "or train with parts that carry state, such as model=lstm."
            )
        probe = experiment.probe(self._trained.task)
        return Stream(probe, self._trained.codec, self._configured)

    @contextmanager
    def _configured(self) -> Iterator[Machine]:
        """The run's settings, on the device where `module` is now."""
        with configured(self._trained.experiment.trainer, World()) as machine:
            yield replace(machine, device=next(self.module.parameters()).device)

    def _records(self, inputs: Iterable[Any]) -> Iterator[Record]:
        reader = self._trained.experiment.reader
        for number, item in enumerate(inputs):
            if isinstance(item, PathLike):
                yield from read_inputs(reader, [Path(item)])
            elif is_frame(item) and (records := reader.read_frame(item, str(number))) is not None:
                yield from records
            else:
                yield Record(str(number), self._trained.codec.accept(item), "test")


def _listed(inputs: Any) -> Iterable[Any]:
    if is_frame(inputs):
        return [inputs]
    # The columns of a Polars frame would pass for sequences.
    single = isinstance(inputs, str | PathLike | Mapping) or hasattr(inputs, "columns")
    if single or not is_collection(inputs):
        raise SeqexpError(
            "Give a list of inputs, or a pandas DataFrame. Put a single input in brackets."
        )
    return inputs


def _without_errors(lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    for line in lines:
        if "error" in line:
            raise SeqexpError(line["error"])
    return plain(lines)


def load(run: str | PathLike[str], *overrides: str, trust: bool = False) -> Model:
    """Open a run. It needs none of the training data.

    Args:
        overrides: As on the command line, such as `"trainer.device=cpu"` or `"task.beam=8"`.
        trust: Whether to import code outside seqexp that the run names.
    """
    return Model(Path(run).expanduser(), list(overrides), trust)
