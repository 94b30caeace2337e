"""Arrays that are no measurements: piano rolls, and ids for a language model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.corpus import Corpus, Example
from seqexp.data.kinds import Frames, Target
from seqexp.data.readers.table.series import series_of, validate_ids
from seqexp.data.readers.text.codec import TextCodec
from seqexp.data.readers.text.units import END
from seqexp.data.record import Record
from seqexp.data.record_batch import RecordBatch, RecordList
from seqexp.data.targets import NextLabelSet
from seqexp.data.vocabulary import rank_symbols
from seqexp.errors import SeqexpError


@dataclass(frozen=True, kw_only=True)
class RollCodec(Codec):
    """Rows of zeros and ones, each of which is also the target of the row before.

    Every column is a label, even one that training never uses.
    """

    counts: list[int]
    total: int

    input_kind = Frames
    target_kinds = (NextLabelSet,)

    @classmethod
    def fit(cls, train: Iterable[Record]) -> Self:
        width = next(iter(train)).data.values.shape[1]
        counts = sum((_roll(record, width).sum(axis=0) for record in train), np.zeros(width, int))
        return cls(counts=counts.astype(int).tolist(), total=sum(len(r.data.values) for r in train))

    def declare_input(self) -> Frames:
        return Frames(len(self.counts))

    def declare_target(self, kind: type[Target]) -> NextLabelSet:
        keys = list(map(str, range(len(self.counts))))
        return NextLabelSet(classes=keys, counts=self.counts, total=self.total, is_input=True)

    def describe(self) -> dict[str, float]:
        return {
            "columns": len(self.counts),
            "ones in a row": round(sum(self.counts) / self.total, 2),
        }

    def same_labels(self, other: Self) -> bool:
        return len(self.counts) == len(other.counts)

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        roll = _roll(record, len(self.counts))
        sets = {
            "label_set": roll,
            "unseen_labels": np.zeros(len(roll), np.int32),
            "has_set": np.ones(len(roll), bool),
        }
        targets = NextLabelSet.shifted(sets, offsets=np.array([0, len(roll)]))
        return Example({"frames": roll.astype(np.float32), **targets})


def _roll(record: Record, width: int) -> np.ndarray:
    place = f"Sequence {record.id}"
    values = series_of(record).values
    if values.shape[1] != width:
        raise SeqexpError(
            f"{place} has {values.shape[1]} columns, and the first training sequence has {width}. "
            "Give each as (tokens, labels)."
        )
    other = (values != 0) & (values != 1)
    if other.any():
        raise SeqexpError(
            f"{place} has the value {values[other][0]:g}, and task=next_multilabel needs zeros and "
            "ones. Save a roll of velocities as roll > 0, or use task=forecasting."
        )
    return values.astype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class IdCodec(TextCodec):
    """Each id is a word. The sequences do not continue one another."""

    running = False

    @classmethod
    def fit(cls, train: Iterable[Record]) -> Self:
        counts = Counter(word for record in train for word in _as_words(record).split())
        return cls(unit="word", symbols=rank_symbols(counts, [END]))

    def encode_batch(self, batch: RecordBatch, notes: Counter[str]) -> Corpus:
        records = [replace(record, data=_as_words(record)) for record in batch]
        return super().encode_batch(RecordList.of(records), notes)

    def accept(self, value: Any) -> Any:
        return value


def _as_words(record: Record) -> str:
    """A prompt is a text of ids already."""
    if isinstance(record.data, str):
        return record.data
    place = f"Sequence {record.id}"
    values = series_of(record).values
    if values.shape[1] != 1:
        raise SeqexpError(f"{place} has {values.shape[1]} columns. task=lm needs one, of ids.")
    validate_ids(values, lambda row: place)
    return " ".join(values[:, 0].astype(np.int64).astype(str))
