"""From records to arrays: for a split, less what its limits remove, and for a prediction."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from seqexp.data.chunks import chunked
from seqexp.data.codec import BatchCodec, Codec, check_length, encode
from seqexp.data.corpus import Corpus, Example, Ragged
from seqexp.data.reader import FiltersTraining, Reader
from seqexp.data.record import Record
from seqexp.data.record_batch import RecordBatch, RecordList
from seqexp.data.targets import Transcript
from seqexp.errors import SeqexpError

_INPUTS_AT_ONCE = 64
_HELD_BYTES = 1 << 22
"""A small record may give a large example, as the name of a file does."""


@dataclass(frozen=True)
class SplitEncoder:
    """Whatever is dropped or cut is counted in `notes`."""

    reader: Reader
    codec: Codec
    training: bool
    notes: Counter[str]

    def encode(self, batch: RecordBatch) -> Iterator[Corpus]:
        """The batch's sequences with their ids and labels, in one corpus or several."""
        target = self.codec.label_target
        if self.training and target is not None:
            batch = target.for_training(batch)
        at_once = _encodes_batches(self.codec) and self._filter is None
        for kept, corpus in self._at_once(batch) if at_once else self._one_by_one(batch):
            yield self._truncated(_with_labels_and_ids(corpus, kept, self.codec, self.notes))

    @cached_property
    def _filter(self) -> FiltersTraining | None:
        return self.reader if self.training and isinstance(self.reader, FiltersTraining) else None

    @cached_property
    def _longest_kept(self) -> float:
        if self.training and self.reader.max_length and not self.reader.truncate:
            return self.reader.max_length
        return np.inf

    def _at_once(self, batch: RecordBatch) -> Iterator[tuple[RecordBatch, Corpus]]:
        notes: Counter[str] = Counter()
        corpus = _encode_batch(batch, self.codec, notes)
        lengths = corpus.lengths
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
        limit = self.reader.max_length
        if not self.training or limit is None or corpus.lengths.max() <= limit:
            return corpus
        if self.reader.needs(Transcript):
            raise SeqexpError(
                "A truncated sequence loses its transcript. Set dataset.truncate=false."
            )
        truncated = corpus.truncated(limit)
        self.notes["sequences truncated by max_length"] += int((corpus.lengths > limit).sum())
        self.notes["tokens dropped by max_length"] += corpus.size - truncated.size
        return truncated


def encode_inputs(
    records: Iterable[Record], codec: Codec, notes: Counter[str]
) -> Iterator[Example | Record]:
    """For a prediction: each record's example, or else a record whose data is its error."""
    size = _INPUTS_AT_ONCE if _encodes_batches(codec) else 1
    for chunk in chunked(records, lambda record: 1, size):
        if len(chunk) > 1 and (examples := _encode_together(chunk, codec, notes)):
            yield from examples
            continue
        for record in chunk:
            try:
                unread = isinstance(record.data, SeqexpError)
                yield record if unread else encode(record, codec, notes)
            except SeqexpError as error:
                yield Record(record.id, error)


def _encode_together(records: list[Record], codec: Codec, notes: Counter[str]) -> list[Example]:
    """The records' examples, or none at all if one of them is faulty."""
    if any(isinstance(record.data, SeqexpError) for record in records):
        return []
    batch = RecordList.of(records)
    counted: Counter[str] = Counter()
    try:
        corpus = _with_labels_and_ids(_encode_batch(batch, codec, counted), batch, codec, counted)
    except SeqexpError:
        return []
    notes.update(counted)
    return [corpus.between(index, index + 1).as_example() for index in range(len(corpus))]


def _encodes_batches(codec: Codec) -> bool:
    """Whether `encode_batch` may stand in for `encode`, which a subclass may have overridden."""
    return type(codec).encode is BatchCodec.encode


def _encode_batch(batch: RecordBatch, codec: Codec, notes: Counter[str]) -> Corpus:
    assert isinstance(codec, BatchCodec)
    corpus = codec.encode_batch(batch, notes)
    if batch.ends and not batch.continues:
        for index in (int(corpus.lengths.argmin()), int(corpus.lengths.argmax())):
            check_length(batch.name(index), corpus.lengths[index])
    return corpus


def _with_labels_and_ids(
    corpus: Corpus, batch: RecordBatch, codec: Codec, notes: Counter[str]
) -> Corpus:
    if codec.label_target is not None:
        corpus = corpus.merged(codec.label_target.encode(batch, corpus.lengths, notes))
    return replace(corpus, texts={**corpus.texts, "id": Ragged.of_texts(batch.ids)})


def _bytes_held(encoded: tuple[Record, Example]) -> int:
    return sum(getattr(field, "nbytes", len(field)) for field in encoded[1].tokens.values())
