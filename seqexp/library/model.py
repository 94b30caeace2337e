"""A trained run, as a program or a notebook uses it."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, Literal

import numpy as np
from torch import nn

from seqexp.data.io.frames import is_frame
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.library.in_memory import is_collection
from seqexp.library.stream import Stream
from seqexp.library.trained import Trained
from seqexp.runs.directory import RunDirectory, plain
from seqexp.tasks.protocols import Sampling
from seqexp.training.prediction import read_inputs


class Model:
    """A run's best checkpoint. `load` and `fit` make one.

    Attributes:
        path: The run directory.
        result: What its `result.json` holds.
        module: The `nn.Module`, in evaluation mode. Its parts are `encoder`, `backbone` and `head`,
            unless the task is a user's own.
    """

    def __init__(self, path: Path, overrides: list[str], trust: bool, code: str) -> None:
        self._trained = Trained(path, overrides, trust, code)
        directory = RunDirectory(path)
        self.path = path
        self.result: dict[str, Any] = directory.read_json(directory.result)
        self.module: nn.Module = self._trained.task

    def predict(self, inputs: Iterable[Any]) -> list[dict[str, Any]]:
        """What the `predict` command prints, in order. An input that cannot be read raises.

        Args:
            inputs: Each is a `pathlib.Path` or, where the data is a table, a DataFrame. Both may
                hold many sequences. Or it is one sequence: `(samples, rate)` for speech, a `str`
                for text, a (T, D) array for arrays. One DataFrame needs no list around it.

        Returns:
            A dict of plain values for each sequence, with its `id` and what the task predicts.
        """
        with self._trained.predictor() as predictor:
            return _without_errors(predictor.predict(self._records(_listed(inputs))))

    def embed(self, inputs: Iterable[Any]) -> np.ndarray:
        """A (sequences, H) array, with a row for each of `predict`'s answers to these inputs.

        Where a task predicts a class, a number or a set for the whole sequence, a row is what its
        last layer reads. Otherwise it is the mean of the backbone's outputs over the tokens.
        """
        with self._trained.predictor() as predictor:
            return predictor.embed(self._records(_listed(inputs)))

    def hidden_states(self, inputs: Iterable[Any]) -> list[np.ndarray]:
        """A (tokens, H) array of the backbone's outputs for each of `predict`'s answers.

        It has fewer rows if the model subsamples. A task of your own gives its `y`.
        """
        with self._trained.predictor() as predictor:
            return predictor.hidden_states(self._records(_listed(inputs)))

    def sample(
        self,
        prompt: str | PathLike[str] = "",
        *,
        count: int = 1,
        seed: int = 0,
        temperature: float = 1.0,
        top_k: int | None = None,
        top_p: float = 1.0,
        stop: str | Sequence[str] = (),
        bias: float = 1.0,
        max_length: int | None = None,
        folder: str | PathLike[str] = "samples",
    ) -> list[dict[str, Any]]:
        """Continue a text or write it by hand, as the `predict` command does with `--text`.

        Args:
            prompt: The text. A model of events takes a `pathlib.Path` instead, and continues each
                sequence in that file.
            count: The number of samples for each prompt.
            seed: The same seed gives the same samples.
            temperature: For text: lower is more predictable, and 0 takes the likeliest token.
            top_k: For text: draw from only so many of the likeliest tokens.
            top_p: For text: draw from the fewest tokens that together have this probability.
            stop: For text: a sample ends before the first of these strings.
            bias: For handwriting: higher is neater.
            max_length: The most tokens in a sample.
            folder: Where pictures of the samples are saved, if the task draws any.

        Returns:
            A dict of plain values for each sample.
        """
        stops = (stop,) if isinstance(stop, str) else tuple(stop)
        sampling = Sampling(
            seed, count, temperature, bias, max_length, Path(folder), top_k, top_p, stops
        )
        with self._trained.predictor() as predictor:
            if isinstance(prompt, str):
                return _without_errors(predictor.sample([("text:1", prompt)], sampling))
            if predictor.continues_sequences:
                return _without_errors(predictor.sample_after(self._records([prompt]), sampling))
        raise SeqexpError("sample takes one prompt, as a str.")

    def stream(self) -> Stream:
        """Start a sequence that will come in pieces."""
        for kind in self._trained.experiment.classes:
            if not getattr(kind, "carries_state", True):
                raise SeqexpError(
                    f"{kind.__name__} needs each sequence whole, so this run cannot stream. Use "
                    "predict, or train with parts that carry state, such as model=lstm."
                )
        self._trained.verify_state()
        if not self.module.carries_state:
            raise SeqexpError(
                "This model gives other outputs in pieces than whole, so it cannot stream. Use "
                "predict, or see what `python -m seqexp check` says of its state."
            )
        return Stream(self._trained)

    def _records(self, inputs: Iterable[Any]) -> Iterator[Record]:
        reader = self._trained.experiment.reader
        for number, item in enumerate(inputs):
            records = reader.read_frame(item, str(number)) if is_frame(item) else None
            if records is not None:
                yield from records
            elif isinstance(item, PathLike):
                yield from read_inputs(reader, [Path(item)])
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


def _without_errors(lines: Iterable[dict[str, Any]]) -> list[dict[str, Any]]:
    lines = list(lines)
    for line in lines:
        if "error" in line:
            raise SeqexpError(line["error"])
    return plain(lines)


def load(
    run: str | PathLike[str],
    *overrides: str,
    trust: bool = False,
    code: Literal["same", "stored", "current"] = "same",
) -> Model:
    """Open a run. It needs none of the training data.

    Args:
        run: The run's directory.
        overrides: As on the command line, such as `"trainer.device=cpu"` or `"task.beam=8"`.
        trust: Whether to import code outside seqexp that the run names.
        code: By default your classes must be as they were in training. "stored" runs the copy of
            their source in the run's folder, and "current" runs them as they are now.
    """
    return Model(Path(run).expanduser(), list(overrides), trust, code)
