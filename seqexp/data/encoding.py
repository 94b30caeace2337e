"""From records to arrays: for a split, less what its limits remove, and for a prediction."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from operator import length_hint

import numpy as np

from seqexp.data.chunks import chunked
from seqexp.data.codec import BatchCodec, Codec, check_length
from seqexp.data.corpus import Corpus, Example, Ragged
from seqexp.data.reader import FiltersTraining, Reader
from seqexp.data.record import Record
from seqexp.data.record_batch import RecordBatch, RecordList
from seqexp.data.targets import Transcript
from seqexp.errors import SeqexpError

_INPUTS_AT_ONCE, _ARRAYS_AT_ONCE = 64, 1024
_LONG_INPUT = 1 << 16
"""An input of this many rows, samples or characters is not kept waiting for others."""
_HELD_BYTES = 1 << 22
"""A small record may give a large example, as the name of a file does."""


@dataclass(frozen=True)
class BatchEncoder:
    """Turns batches of records into sequences with their ids and labels.

    Attributes:
        notes: Counts whatever is dropped, cut or replaced.
        training: For training data, the reader whose limits apply to it.
    """

    codec: Codec
    notes: Counter[str]
    training: Reader | None = None

    def encode(self, batch: RecordBatch) -> Iterator[Corpus]:
        """The batch's sequences, in one corpus or several."""
        target = self.codec.label_target
        if self.training is not None and target is not None:
            batch = target.for_training(batch)
        # `encode_batch` cannot stand in for an `encode` that a subclass has overridden.
        at_once = type(self.codec).encode is BatchCodec.encode and self._filter is None
        for kept, corpus in self._at_once(batch) if at_once else self._one_by_one(batch):
            if target is not None:
                corpus = corpus.merged(target.encode(kept, corpus.lengths, self.notes))
            texts = {**corpus.texts, "id": Ragged.of_texts(kept.ids)}
            yield self._truncated(replace(corpus, texts=texts))

    @cached_property
    def _filter(self) -> FiltersTraining | None:
        return self.training if isinstance(self.training, FiltersTraining) else None

    @property
    def _longest_kept(self) -> float:
        if self.training is None or self.training.truncate:
            return np.inf
        return self.training.max_length or np.inf

    def _at_once(self, batch: RecordBatch) -> Iterator[tuple[RecordBatch, Corpus]]:
        assert isinstance(self.codec, BatchCodec)
        notes: Counter[str] = Counter()
        corpus = self.codec.encode_batch(batch, notes)
        lengths = corpus.lengths
        if batch.ends and not batch.continues:
            for index in (int(lengths.argmin()), int(lengths.argmax())):
                check_length(batch.name(index), lengths[index])
        dropped = lengths > self._longest_kept
        if not dropped.any():
            self.notes.update(notes)
            yield batch, corpus
            return
        self._count_dropped("max_length", int(dropped.sum()), int(lengths[dropped].sum()))
        if not dropped.all():
            # The notes must count only the sequences that stay.
            yield from self._at_once(batch.select(~dropped))

    def _one_by_one(self, batch: RecordBatch) -> Iterator[tuple[RecordBatch, Corpus]]:
        for chunk in chunked(self._examples(batch), _bytes_held, _HELD_BYTES):
            records, examples = zip(*chunk, strict=True)
            yield RecordList.of(records), Corpus.from_examples(examples)

    def _examples(self, batch: RecordBatch) -> Iterator[tuple[Record, Example]]:
        for index, record in enumerate(batch):
            notes: Counter[str] = Counter()
            example = self.codec.encode(record, notes)
            check_length(batch.name(index), len(example))
            if self._filter and (setting := self._filter.exclusion(record, self.codec)):
                self._count_dropped(setting, 1, len(example))
            elif len(example) > self._longest_kept:
                self._count_dropped("max_length", 1, len(example))
            else:
                self.notes.update(notes)
                yield record, example

    def _count_dropped(self, setting: str, sequences: int, tokens: int) -> None:
        self.notes[f"sequences dropped by {setting}"] += sequences
        self.notes[f"tokens dropped by {setting}"] += tokens

    def _truncated(self, corpus: Corpus) -> Corpus:
        reader = self.training
        if reader is None or reader.max_length is None or corpus.lengths.max() <= reader.max_length:
            return corpus
        if reader.needs(Transcript):
            raise SeqexpError(
                "A truncated sequence loses its transcript. Set dataset.truncate=false."
            )
        truncated = corpus.truncated(reader.max_length)
        cut = corpus.lengths > reader.max_length
        self.notes["sequences truncated by max_length"] += int(cut.sum())
        self.notes["tokens dropped by max_length"] += corpus.size - truncated.size
        return truncated


def encode_inputs(
    records: Iterable[Record], codec: Codec, notes: Counter[str]
) -> Iterator[Corpus | Record]:
    """For a prediction: the records' sequences in order, a few in each corpus.

    In place of a faulty one comes a record whose data is its error.
    """
    for chunk in chunked(records, _input_size, _LONG_INPUT):
        yield from _encode_chunk(chunk, codec, notes)


def _encode_chunk(
    records: list[Record], codec: Codec, notes: Counter[str]
) -> Iterator[Corpus | Record]:
    encoder = BatchEncoder(codec, Counter())
    try:
        for record in records:
            if isinstance(record.data, SeqexpError):
                raise record.data
        corpora = list(encoder.encode(RecordList.of(records)))
    except SeqexpError as error:
        if len(records) == 1:
            yield Record(records[0].id, error)
            return
        for record in records:
            yield from _encode_chunk([record], codec, notes)
    else:
        notes.update(encoder.notes)
        yield from corpora


def _input_size(record: Record) -> int:
    """The length of the record's data, or of its longest field."""
    if isinstance(record.data, np.ndarray):
        return max(_LONG_INPUT // _ARRAYS_AT_ONCE, length_hint(record.data))
    parts = [record.data, *getattr(record.data, "__dict__", {}).values()]
    return max(_LONG_INPUT // _INPUTS_AT_ONCE, *map(length_hint, parts))


def _bytes_held(encoded: tuple[Record, Example]) -> int:
    return sum(getattr(field, "nbytes", len(field)) for field in encoded[1].tokens.values())
