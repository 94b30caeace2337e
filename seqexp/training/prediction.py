"""Predictions, samples and embeddings for new input, in the input's order."""

import logging
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from seqexp.batching.batch import Batch
from seqexp.batching.bucketed import Bucketed
from seqexp.batching.collate import collate
from seqexp.batching.plan import Rows
from seqexp.batching.strategy import Strategy
from seqexp.data.chunks import chunked
from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus
from seqexp.data.encoding import encode_inputs
from seqexp.data.reader import Reader
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.settings import SIZES
from seqexp.tasks.objective import Scores, TokenObjective
from seqexp.tasks.protocols import ContinuesSequences, Samples, Sampling
from seqexp.tasks.task import Task
from seqexp.training.device import Machine
from seqexp.training.embedding import Embedder, HiddenStates
from seqexp.training.evaluation import score, to_array
from seqexp.utils.declarations import is_users

log = logging.getLogger(__name__)

Line = dict[str, Any]

_BLOCK_TOKENS = 100_000
_STEPS_AT_ONCE = 2
"""Without gradients a token takes far less memory, so a batch may hold so many training steps."""
_SHORT_INPUT = 1024
"""A lone sequence of at most so many tokens needs no plan, which would cost more than the model."""
_WINDOW = 4096
"""A far longer sequence runs in such windows if it can, so that its activations stay small."""


def read_inputs(reader: Reader, paths: Iterable[Path]) -> Iterator[Record]:
    """The files' records. What cannot be read becomes a record that holds its error."""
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


def whole_batch(corpus: Corpus, device: torch.device) -> Batch:
    return collate(corpus, Rows.whole(np.arange(len(corpus)), corpus.lengths), device)


def score_outputs(
    objective: Any, y: Tensor, lengths: Tensor, batch: Batch, machine: Machine
) -> Scores:
    """The scores of a batch of one row, from the model's outputs for it."""
    if isinstance(objective, TokenObjective):
        with machine.autocast():
            scores = objective.score(y[0], batch)
    else:
        scores = objective.score(y.float(), lengths, batch)
    return {name: to_array(values) for name, values in scores.items()}


def _tokens_in(item: Corpus | Record) -> int:
    return item.size if isinstance(item, Corpus) else 0


@dataclass(frozen=True)
class Predictor:
    """Runs a trained task on new input, a block at a time, so that its size does not matter."""

    task: Task
    codec: Codec
    strategy: Strategy
    machine: Machine
    before_sampling: Callable[[], None] = lambda: None

    @torch.no_grad()
    def predict(self, records: Iterable[Record]) -> Iterator[Line]:
        """A line for each record. One that cannot be read has an `error`."""
        for block in self._blocks(records):
            parts = [item for item in block if isinstance(item, Corpus)]
            if parts:
                corpus = self._corpus(parts)
                scorer = partial(self._score, self.task, corpus)
                predictions = iter(self.task.objective.predict(corpus, scorer))
            for item in block:
                if isinstance(item, Record):
                    yield {"id": item.id, "error": str(item.data)}
                else:
                    yield from ({"id": id_, **next(predictions)} for id_ in item.all_texts("id"))

    def embed(self, records: Iterable[Record]) -> np.ndarray:
        """A row for each record. One that cannot be read raises its error."""
        vectors = list(self._vectors(Embedder(self.task), records))
        if not vectors:
            raise SeqexpError("There is nothing to embed. Give at least one sequence.")
        return np.concatenate(vectors)

    def hidden_states(self, records: Iterable[Record]) -> list[np.ndarray]:
        """A (T, H) array for each record. One that cannot be read raises its error."""
        return list(chain.from_iterable(self._vectors(HiddenStates(self.task), records)))

    def _vectors(self, embedder: Task, records: Iterable[Record]) -> Iterator[np.ndarray]:
        for block in self._blocks(records):
            parts = []
            for item in block:
                if isinstance(item, Record):
                    raise item.data
                parts.append(item)
            yield self._score(embedder, self._corpus(parts))["vectors"]

    @torch.no_grad()
    def _score(self, task: Task, corpus: Corpus) -> Scores:
        strategy, machine = self.strategy, self.machine
        shapes_input = strategy.windowed or getattr(strategy, "pad_to", None)
        if len(corpus) == 1 and corpus.size <= _SHORT_INPUT and not shapes_input:
            batch = whole_batch(corpus, machine.device)
            with machine.autocast():
                y, lengths, _ = task.eval()(batch, None)
            return score_outputs(task.objective, y, lengths, batch, machine)
        is_divided = shapes_input or machine.memory or machine.recompute_window
        if corpus.lengths.max() > 4 * _WINDOW and not is_divided and self._is_exact_in_windows():
            machine = replace(machine, recompute_window=_WINDOW)
        if not shapes_input and task.needs_padding() is not None:
            shared = {field.name: getattr(strategy, field.name) for field in fields(Strategy)}
            strategy = Bucketed(**shared)
        sizes = {name: getattr(strategy, name) for name in SIZES}
        larger = {name: _STEPS_AT_ONCE * size for name, size in sizes.items() if size}
        return score(task, corpus, replace(strategy, **larger), machine)

    def _is_exact_in_windows(self) -> bool:
        """A user's part may inherit these declarations, and nobody has asked it for windows."""
        has_users = any(is_users(type(module)) for module in self.task.modules())
        return bool(self.task.carries_state and self.task.keeps_length and not has_users)

    @torch.no_grad()
    def sample(self, prompts: Sequence[tuple[str, str]], sampling: Sampling) -> Iterator[Line]:
        """Samples for each pair of an id and a text."""
        objective = self.task.eval().objective
        if self.continues_sequences and not isinstance(objective, Samples):
            raise SeqexpError(
                "Samples of events continue the sequences of a file. Give one to predict with "
                "--sample, or to `sample` as a pathlib.Path."
            )
        if not isinstance(objective, Samples):
            raise SeqexpError(
                "This run's task does not draw samples. Give it files to predict for."
            )
        asked = [prompt for prompt in prompts for _ in range(sampling.count)]
        lines = self._drawn(partial(objective.sample, [text for _, text in prompts], sampling))
        for (id_, text), line in zip(asked, lines, strict=True):
            yield {"id": id_, "prompt": text, **line}

    @property
    def continues_sequences(self) -> bool:
        return isinstance(self.task.objective, ContinuesSequences)

    @torch.no_grad()
    def sample_after(self, records: Iterable[Record], sampling: Sampling) -> Iterator[Line]:
        """Futures of each record, for a task that `continues_sequences`."""
        objective = self.task.eval().objective
        assert isinstance(objective, ContinuesSequences)
        for item in chain.from_iterable(self._blocks(records)):
            if isinstance(item, Record):
                yield {"id": item.id, "error": str(item.data)}
                continue
            for index, id_ in enumerate(item.all_texts("id")):
                history = self._corpus([item.between(index, index + 1)])
                lines = self._drawn(partial(objective.sample_after, history, sampling))
                yield from ({"id": id_, **line} for line in lines)

    def _corpus(self, parts: list[Corpus]) -> Corpus:
        return self.task.objective.presented(Corpus.concatenate(parts))

    def _blocks(self, records: Iterable[Record]) -> Iterator[list[Corpus | Record]]:
        """The encoded records. One that fails stays a record, which holds its error."""
        notes: Counter[str] = Counter()
        yield from chunked(encode_inputs(records, self.codec, notes), _tokens_in, _BLOCK_TOKENS)
        for what, count in (+notes).items():
            log.info("In the input: %s %s.", f"{count:,}", what)

    def _drawn(self, draw: Callable[[], Iterable[Line]]) -> Iterator[Line]:
        """Autocast ends before each line is given, so that it does not reach the caller."""
        self.before_sampling()
        with self.machine.autocast():
            lines = iter(draw())
        while True:
            with self.machine.autocast():
                line = next(lines, None)
            if line is None:
                return
            yield line
