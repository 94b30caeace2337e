"""Scoring every sequence of a corpus once, under any strategy."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.plan import windows_in
from seqexp.batching.strategy import Strategy
from seqexp.data.cache import Data
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Ragged
from seqexp.errors import SeqexpError, some
from seqexp.metrics.definitions import summarise
from seqexp.tasks.task import Scores, SequenceTask, Task, TokenTask
from seqexp.training.device import Machine
from seqexp.training.forward import Pass

Piece = tuple[np.ndarray, dict[str, Any]]
"""Some tokens' or sequences' places in the corpus, and their scores."""


def presented(data: Data, task: Task) -> Data:
    """The data with the task's own fields. The task measures the training split, if it is there."""
    if "train" in data.splits:
        task.fit_scoring(data.splits["train"])
    return replace(data, splits={name: task.presented(own) for name, own in data.splits.items()})


def view(corpus: Corpus, codec: Codec, strategy: Strategy, task: Task | type[Task]) -> Corpus:
    """The corpus as a run sees it. Running text is joined if the strategy and the task agree."""
    lanes = strategy.joined_lanes() if codec.running and task.joins else None
    return corpus if lanes is None else corpus.joined(lanes)


@dataclass(frozen=True)
class Evaluation:
    scores: Scores
    outputs: dict[str, Any]
    """Columns with an entry for each sequence."""
    summary: dict[str, Any]

    def require_finite(self, split: str) -> None:
        if not math.isfinite(self.summary["loss"]):
            names = compress(self.outputs["id"], ~np.isfinite(self.outputs["loss"]))
            raise SeqexpError(
                f"The {split} loss is {self.summary['loss']}, because of {some(names)}. Look at "
                "those sequences, or lower optim.lr."
            )


def evaluate(
    task: Task,
    corpus: Corpus,
    codec: Codec,
    strategy: Strategy,
    machine: Machine,
    reset_every: int | None = None,
) -> Evaluation:
    seen = view(corpus, codec, strategy, task)
    labels: dict[str, Any] = {} if seen is corpus else {"joined": True}
    if reset_every:
        seen, labels["reset_every"] = _in_pieces(seen, reset_every), reset_every
    return from_scores(task, corpus, score(task, seen, strategy, machine), labels)


def _in_pieces(corpus: Corpus, size: int) -> Corpus:
    """The same tokens, with each `size` of a sequence's as a sequence of their own."""
    counts = windows_in(corpus.lengths, size)
    owner = np.repeat(np.arange(len(corpus)), counts)
    starts = corpus.offsets[owner] + size * (
        np.arange(len(owner)) - (counts.cumsum() - counts)[owner]
    )

    def repeated(field: np.ndarray | Ragged) -> np.ndarray | Ragged:
        if not isinstance(field, Ragged):
            return field[owner]
        offsets = np.append(0, field.lengths[owner].cumsum())
        return Ragged(np.concatenate([field[sequence] for sequence in owner.tolist()]), offsets)

    sequences = {name: repeated(field) for name, field in corpus.sequences.items()}
    return Corpus(np.append(starts, corpus.size), corpus.tokens, sequences)


def from_scores(task: Task, corpus: Corpus, scores: Scores, labels: dict[str, Any]) -> Evaluation:
    outputs: dict[str, Any] = {
        **{name: corpus.all_texts(name) for name in ("id", "group") if name in corpus.texts},
        **task.outputs(corpus, scores),
        "targets": task.targets(corpus),
    }
    return Evaluation(scores, outputs, summarise(task.metrics, outputs) | labels)


@torch.no_grad()
def score(task: Task, corpus: Corpus, strategy: Strategy, machine: Machine) -> Scores:
    """The task's scores in the corpus's order. Every process takes part, and gets them all."""
    task.eval()
    run = Pass(task, corpus, strategy.evaluation_plan(corpus.lengths), machine)
    if isinstance(task, TokenTask):
        pieces, size = _token_pieces(task, run), corpus.size
    else:
        assert isinstance(task, SequenceTask)
        pieces, size = _sequence_pieces(task, run), len(corpus)
    filled, scores = collect(pieces, size)
    if machine.world.size > 1:
        own = np.flatnonzero(filled), {name: values[filled] for name, values in scores.items()}
        _, scores = collect(machine.world.gather(own), size)
    return scores


def collect(pieces: Iterable[Piece], size: int) -> tuple[np.ndarray, Scores]:
    """Which of `size` places the pieces fill, and their scores in those places.

    No piece is kept. A small block that outlives its step stops glibc from reusing the large
    ones beside it, so memory would grow by a step's activations at every step.
    """
    filled, scores = np.zeros(size, bool), Scores()
    for places, piece in pieces:
        filled[places] = True
        for name, values in piece.items():
            array = to_array(values)
            if name not in scores:
                scores[name] = np.empty((size, *array.shape[1:]), array.dtype)
            scores[name][places] = array
    return filled, scores


def to_array(values: Tensor | np.ndarray | list[str]) -> np.ndarray:
    if isinstance(values, np.ndarray):
        return values
    if not isinstance(values, Tensor):
        return np.array(values, dtype=object)
    half = values.dtype in (torch.float16, torch.bfloat16)
    return (values.float() if half else values).cpu().numpy()


def _token_pieces(task: TokenTask, run: Pass) -> Iterator[Piece]:
    for batch in run.batches():
        places = run.corpus.offsets[batch.rows.sequence, None] + batch.positions
        yield places[batch.positions < batch.rows.stop[:, None]], run.at_tokens(task.score, batch)


def _sequence_pieces(task: SequenceTask, run: Pass) -> Iterator[Piece]:
    for y, lengths, batch in whole_outputs(run):
        yield batch.rows.sequence, task.score(y, lengths, batch)


def whole_outputs(run: Pass) -> Iterator[tuple[Tensor, Tensor, Batch]]:
    """Each sequence's whole `y` once, a few at a time, with their lengths and their batch."""
    if not run.plan.windowed:
        for batch in run.batches():
            y, lengths = run.forward(batch)
            yield y.float(), lengths, batch.sequences
        return
    finished = run.finished(run.batches())
    while ys := dict(islice(finished, -(-run.plan.lanes // run.machine.accumulate))):
        yield run.together(ys)
