"""Many records at once, stored by column, so that preparing them costs little for each."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any, ClassVar, Self

import numpy as np

from seqexp.data.categorical import Categorical, object_array
from seqexp.data.chunks import chunked
from seqexp.data.corpus import offsets_of
from seqexp.data.record import Record
from seqexp.errors import SeqexpError

BATCH_VALUES = 1 << 19
"""About how many values a reader puts in a batch, unless one sequence has more."""
BATCH_SEQUENCES = 1 << 14
LIST_RECORDS = 1 << 10
"""The most records that are gathered into one `RecordList`."""

LabelCells = Sequence[Any] | np.ndarray | Categorical
"""Labels as a reader gives them. None and NaN are missing."""


@dataclass(frozen=True, kw_only=True)
class RecordBatch(ABC):
    """Consecutive records. The arrays hold the fields of `Record`, or are None if none has one.

    A subclass adds the data. It lists its fields with an entry for each record in `per_record`.
    Such a field is an array, a `Categorical`, a dict of those, or None.
    """

    ids: np.ndarray
    splits: Categorical
    groups: np.ndarray | None = None
    parts_of: np.ndarray | None = None
    places: np.ndarray | None = None
    files: np.ndarray | None = None
    continues: bool = False
    """Whether it holds only the next part of the sequence that the batch before it left open."""
    ends: bool = True
    """Whether its last sequence is complete. Only text is long enough to come in parts."""

    per_record: ClassVar[tuple[str, ...]] = ()

    def __len__(self) -> int:
        return len(self.ids)

    @abstractmethod
    def __iter__(self) -> Iterator[Record]: ...

    def name(self, index: int) -> str:
        """What a message calls one of the records."""
        if self.places is not None and self.places[index]:
            return self.places[index]
        return f"Sequence {self.ids[index]}"

    def sequence_labels(self) -> LabelCells:
        """Each record's label."""
        return [None] * len(self)

    def token_labels(self, lengths: np.ndarray | None = None) -> tuple[LabelCells, np.ndarray]:
        """All records' tags end to end, and how many each record has.

        Given the sequences' `lengths`, there is a tag for each token, even if it is missing.
        """
        cells: list[Any] = []
        counts = []
        for index, record in enumerate(self):
            tags = record.tags
            if tags is None:
                tags = [] if lengths is None else [None] * lengths[index]
            if lengths is not None and len(tags) != lengths[index]:
                raise SeqexpError(
                    f"{self.name(index)} has {lengths[index]:,} tokens and {len(tags):,} tags. "
                    "Give one tag for each token."
                )
            cells.extend(tags)
            counts.append(len(tags))
        return cells, np.array(counts)

    def select(self, mask: np.ndarray) -> Self:
        """The records at which `mask` is true."""
        return self if mask.all() else replace(self, **self._selected_fields(mask))

    def _selected_fields(self, mask: np.ndarray) -> dict[str, Any]:
        names = ("ids", "splits", "groups", "parts_of", "places", "files", *self.per_record)
        return {name: _select(getattr(self, name), mask) for name in names}

    def by_split(self) -> Iterator[tuple[str, Self]]:
        """Each split's records, in order of the splits' first appearance."""
        for code in dict.fromkeys(self.splits.codes.tolist()):
            yield self.splits.values[code], self.select(self.splits.codes == code)


@dataclass(frozen=True, kw_only=True)
class RaggedBatch(RecordBatch):
    """Its fields in `per_row` hold the rows of all sequences, end to end."""

    lengths: np.ndarray

    per_row: ClassVar[tuple[str, ...]] = ()

    @classmethod
    @abstractmethod
    def of(cls, records: Sequence[Record]) -> Self:
        """Join records that have one `layout`."""

    @staticmethod
    @abstractmethod
    def layout(record: Record) -> object:
        """What a record must share with the others in a batch."""

    @staticmethod
    @abstractmethod
    def size(record: Record) -> int:
        """About how many values a record holds."""

    @classmethod
    def gather(cls, records: Iterable[Record]) -> Iterator[Self]:
        """The records in batches of this class. Those that came in one are left as they are."""
        least = BATCH_VALUES // BATCH_SEQUENCES
        records = iter(records)
        for run in records.batches() if isinstance(records, Batched) else [records]:
            if isinstance(run, cls):
                yield run
                continue
            for _, alike in groupby(run, cls.layout):
                yield from map(
                    cls.of, chunked(alike, lambda r: max(least, cls.size(r)), BATCH_VALUES)
                )

    @cached_property
    def offsets(self) -> np.ndarray:
        return offsets_of(self.lengths)

    def sequence_at(self, row: int) -> int:
        return int(self.offsets.searchsorted(row, "right")) - 1

    def _record(self, index: int, data: Any) -> Record:
        record = Record(self.ids[index], data, self.splits.values[self.splits.codes[index]])
        if self.groups is not None:
            record.group = self.groups[index]
        if self.places is not None:
            record.place = self.places[index]
        if self.files is not None:
            record.file = self.files[index]
        return record

    def at_rows(self, rows: np.ndarray, lengths: np.ndarray) -> Self:
        """The same records, made of copies of these rows."""
        fields = {name: _select(getattr(self, name), rows) for name in self.per_row}
        return replace(self, **fields, lengths=lengths)

    def _selected_fields(self, mask: np.ndarray) -> dict[str, Any]:
        rows = np.flatnonzero(mask.repeat(self.lengths))
        fields = {name: _select(getattr(self, name), rows) for name in self.per_row}
        return {**super()._selected_fields(mask), **fields, "lengths": self.lengths[mask]}


@dataclass(frozen=True, kw_only=True)
class RecordList(RecordBatch):
    """Records with any kind of data."""

    records: np.ndarray

    per_record = ("records",)

    @classmethod
    def of(cls, records: Sequence[Record]) -> Self:
        return cls(**record_columns(records), records=object_array(records))

    def __iter__(self) -> Iterator[Record]:
        for record, split in zip(self.records, self.splits, strict=True):
            yield record if record.split == split else replace(record, split=split)

    def sequence_labels(self) -> list[Any]:
        """A `Series` holds its label itself."""
        return [
            getattr(record.data, "label", None) if record.label is None else record.label
            for record in self.records
        ]


class Batched(Iterator[Record]):
    """An iterator of records, which `batches_of` can also take a batch at a time.

    A reader's `read` returns one to be fast. Code that iterates over it sees ordinary records.
    """

    def __init__(self, batches: Iterable[RecordBatch]) -> None:
        self._batches = iter(batches)
        self._records: Iterator[Record] = iter(())

    def __next__(self) -> Record:
        while (record := next(self._records, None)) is None:
            self._records = iter(next(self._batches))
        return record

    def batches(self) -> Iterator[RecordBatch]:
        """The records that have not been taken yet."""
        yield from batches_of(self._records)
        yield from self._batches


def batches_of(records: Iterable[Record]) -> Iterator[RecordBatch]:
    """The batches that the records came in, or else lists of them."""
    records = iter(records)
    if isinstance(records, Batched):
        yield from records.batches()
    while some := list(islice(records, LIST_RECORDS)):
        yield RecordList.of(some)


def record_columns(records: Sequence[Record]) -> dict[str, Any]:
    """The fields that every `RecordBatch` has."""
    return {
        "ids": object_array([record.id for record in records]),
        "splits": Categorical.of([record.split for record in records]),
        "groups": _unless_absent([record.group for record in records]),
        "parts_of": _unless_absent([record.part_of for record in records]),
        "places": _unless_absent([record.place for record in records]),
        "files": _unless_absent([record.file for record in records]),
    }


def batch_ranges(offsets: np.ndarray, values_per_row: int) -> Iterator[tuple[int, int]]:
    """Divide sequences into batches. Gives each one's first sequence, and that after its last."""
    rows = BATCH_VALUES // values_per_row + 1
    start = 0
    count = len(offsets) - 1
    while start < count:
        stop = int(offsets.searchsorted(offsets[start] + rows))
        stop = min(stop, start + BATCH_SEQUENCES, count)
        yield start, stop
        start = stop


def _unless_absent(values: list[str | None]) -> np.ndarray | None:
    return None if values.count(None) == len(values) else object_array(values)


def _select(field: Any, indices: np.ndarray) -> Any:
    if isinstance(field, dict):
        return {name: column[indices] for name, column in field.items()}
    return None if field is None else field[indices]
