"""Arrays that are no measurements: piano rolls, and ids for a language model."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.corpus import Example
from seqexp.data.kinds import Frames, Target
from seqexp.data.readers.table.series import Series
from seqexp.data.readers.text.codec import TextCodec
from seqexp.data.record import Record
from seqexp.data.targets import NextLabelSet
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
        unseen, known = np.zeros(len(roll), np.int32), np.ones(len(roll), bool)
        sets = {"label_set": roll, "unseen_labels": unseen, "has_set": known}
        return Example({"frames": roll.astype(np.float32), **NextLabelSet.shifted(sets)})


def _roll(record: Record, width: int) -> np.ndarray:
    place, data = f"Sequence {record.id}", record.data
    values = (data if isinstance(data, Series) else Series.of(place, data)).values
    if values.shape[1] != width:
        raise SeqexpError(
            f"{place} has {values.shape[1]} columns, and the first training sequence has {width}. "
            "Give each as (tokens, labels)."
        )
    if (other := (values != 0) & (values != 1)).any():
        raise SeqexpError(
            f"{place} has the value {values[other][0]:g}, and task=next_multilabel needs zeros and "
            "ones. Save a roll of velocities as roll > 0, or use task=forecasting."
        )
    return values.astype(np.uint8)


@dataclass(frozen=True, kw_only=True)
class IdCodec(TextCodec):
    """Each id is a word. The sequences do not continue one another."""

    running = False

    def encode(self, record: Record, notes: Counter[str]) -> Example:
        return super().encode(replace(record, data=as_words(record)), notes)

    def accept(self, value: Any) -> Any:
        return value


def as_words(record: Record) -> str:
    """A prompt is a text of ids already."""
    place, data = f"Sequence {record.id}", record.data
    if isinstance(data, str):
        return data
    series = data if isinstance(data, Series) else Series.of(place, data)
    if series.values.shape[1] != 1:
        raise SeqexpError(
            f"{place} has {series.values.shape[1]} columns. task=lm needs one, of ids."
        )
    return " ".join(series.as_ids(place).categories["0"])
