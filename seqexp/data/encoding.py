"""From the records of one split to its arrays, less what the limits on training data remove."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.data.chunks import chunked
from seqexp.data.codec import BatchCodec, Codec, check_length
from seqexp.data.corpus import Corpus, Example, Ragged
from seqexp.data.reader import FiltersTraining, Reader
from seqexp.data.record import Record
from seqexp.data.record_batch import RecordBatch, RecordList
from seqexp.data.targets import Transcript
from seqexp.errors import SeqexpError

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
        at_once = type(self.codec).encode is BatchCodec.encode and self._filter is None
        for kept, corpus in self._at_once(batch) if at_once else self._one_by_one(batch):
            if target is not None:
                corpus = corpus.merged(target.encode(kept, corpus.lengths, self.notes))
            ids = Corpus(corpus.offsets, {}, texts={"id": Ragged.of_texts(kept.ids.tolist())})
            yield self._truncated(corpus.merged(ids))

    @cached_property
    def _filter(self) -> FiltersTraining | None:
        return self.reader if self.training and isinstance(self.reader, FiltersTraining) else None

    @cached_property
    def _longest_kept(self) -> float:
        if self.training and self.reader.max_length and not self.reader.truncate:
            return self.reader.max_length
        return np.inf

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


def _bytes_held(encoded: tuple[Record, Example]) -> int:
    return sum(getattr(field, "nbytes", len(field)) for field in encoded[1].tokens.values())
