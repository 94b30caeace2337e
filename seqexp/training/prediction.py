"""Predictions, samples and embeddings for new input, in the input's order."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch

from seqexp.batching.strategy import Strategy
from seqexp.data.codec import Codec, encode
from seqexp.data.corpus import Corpus, Example
from seqexp.data.reader import Reader
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.tasks.protocols import ContinuesSequences, Samples, Sampling
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.embedding import embed
from seqexp.training.evaluation import score

log = logging.getLogger(__name__)

_BLOCK_TOKENS = 100_000


def read_inputs(reader: Reader, paths: Iterable[Path]) -> Iterator[Record]:
    """What cannot be read becomes a record that holds its error, so that the rest go on."""
    for path in paths:
        try:
            if not path.exists():
                raise SeqexpError(f"{path} does not exist.")
            count = 0
            for record in reader.read_inputs(path):
                count += 1
                yield record
            if not count:
                raise SeqexpError(f"{path} holds nothing that this run can read.")
        except SeqexpError as error:
            yield Record(str(path), error)


@torch.no_grad()
def predict(
    task: Task,
    codec: Codec,
    records: Iterable[Record],
    strategy: Strategy,
    machine: Machine,
) -> Iterator[dict[str, Any]]:
    """Works through the input a block at a time, so its size does not matter."""
    notes: Counter[str] = Counter()
    for block in _blocks(records, codec, notes):
        examples = [item for item in block if isinstance(item, Example)]
        if examples:
            corpus = task.objective.presented(Corpus.from_examples(examples))
            scorer = partial(score, task, corpus, strategy, machine)
            predictions = iter(task.objective.predict(corpus, scorer))
        for item in block:
            if isinstance(item, Record):
                yield {"id": item.id, "error": str(item.data)}
            else:
                yield {"id": item.texts["id"], **next(predictions)}
    _log_notes(notes)


def embeddings(
    task: Task, codec: Codec, records: Iterable[Record], strategy: Strategy, machine: Machine
) -> np.ndarray:
    """A row for each record. One that cannot be read raises its error."""
    notes: Counter[str] = Counter()
    found = []
    for block in filter(None, _blocks(records, codec, notes)):
        for item in block:
            if isinstance(item, Record):
                raise item.data
        examples = [item for item in block if isinstance(item, Example)]
        corpus = task.objective.presented(Corpus.from_examples(examples))
        found.append(embed(task, corpus, strategy, machine))
    if not found:
        raise SeqexpError("There is nothing to embed. Give at least one sequence.")
    _log_notes(notes)
    return np.concatenate(found)


def _log_notes(notes: Counter[str]) -> None:
    for what, count in (+notes).items():
        log.info("In the input: %s %s.", f"{count:,}", what)


def _blocks(
    records: Iterable[Record], codec: Codec, notes: Counter[str]
) -> Iterator[list[Example | Record]]:
    block: list[Example | Record] = []
    tokens = 0
    for record in records:
        try:
            unread = isinstance(record.data, SeqexpError)
            item = record if unread else encode(record, codec, notes)
        except SeqexpError as error:
            item = Record(record.id, error)
        block.append(item)
        tokens += len(item) if isinstance(item, Example) else 0
        if tokens >= _BLOCK_TOKENS:
            yield block
            block, tokens = [], 0
    yield block


@torch.no_grad()
def sample(
    task: Task, prompts: Sequence[tuple[str, str]], sampling: Sampling, machine: Machine
) -> Iterator[dict[str, Any]]:
    """`prompts` are pairs of id and text."""
    objective = task.eval().objective
    if isinstance(objective, ContinuesSequences) and not isinstance(objective, Samples):
        raise SeqexpError(
            "Samples of events continue the sequences of a file. Give one to predict with "
            "--sample, or to `sample` as a pathlib.Path."
        )
    if not isinstance(objective, Samples):
        raise SeqexpError("This run's task does not draw samples. Give it files to predict for.")
    asked = [prompt for prompt in prompts for _ in range(sampling.count)]
    drawn = _autocast(partial(objective.sample, [t for _, t in prompts], sampling), machine)
    for (id_, text), line in zip(asked, drawn, strict=True):
        yield {"id": id_, "prompt": text, **line}


def continues_sequences(task: Task) -> bool:
    return isinstance(task.objective, ContinuesSequences)


@torch.no_grad()
def sample_after(
    task: Task, codec: Codec, records: Iterable[Record], sampling: Sampling, machine: Machine
) -> Iterator[dict[str, Any]]:
    """Futures of each record, for a task that `continues_sequences`."""
    objective = task.eval().objective
    assert isinstance(objective, ContinuesSequences)
    notes: Counter[str] = Counter()
    for item in chain.from_iterable(_blocks(records, codec, notes)):
        if isinstance(item, Record):
            yield {"id": item.id, "error": str(item.data)}
            continue
        history = task.objective.presented(Corpus.from_examples([item]))
        draw = partial(objective.sample_after, history, sampling)
        yield from ({"id": item.texts["id"], **line} for line in _autocast(draw, machine))
    _log_notes(notes)


def _autocast(
    draw: Callable[[], Iterable[dict[str, Any]]], machine: Machine
) -> Iterator[dict[str, Any]]:
    """Autocast ends before each line is given, so that it does not reach the caller."""
    with machine.autocast():
        lines = iter(draw())

    def following() -> dict[str, Any] | None:
        with machine.autocast():
            return next(lines, None)

    return iter(following, None)
