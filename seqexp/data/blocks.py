"""Many sequences end to end in one record, so that preparing them costs little for each."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, islice
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from seqexp.data import limits
from seqexp.data.categorical import Categorical
from seqexp.data.codec import Codec
from seqexp.data.corpus import Example, text_columns
from seqexp.data.reader import Division, Reader
from seqexp.data.record import Record
from seqexp.data.splits import Listing, assign

CELLS = 1 << 19
"""About how many values a block holds, unless one sequence has more."""
SEQUENCES = 1 << 14


@dataclass(frozen=True, kw_only=True)
class Block(ABC):
    """A subclass names its fields that have an entry for each row, and for each sequence.

    Such a field is an array, a `Categorical`, a dict of those, or None.
    """

    ids: np.ndarray
    splits: Categorical
    lengths: np.ndarray
    groups: np.ndarray | None = None

    of_rows: ClassVar[tuple[str, ...]]
    of_sequences: ClassVar[tuple[str, ...]]

    def __len__(self) -> int:
        return len(self.ids)

    @cached_property
    def offsets(self) -> np.ndarray:
        return np.concatenate([[0], self.lengths.cumsum()])

    def id_at(self, row: int) -> str:
        return self.ids[self.offsets.searchsorted(row, "right") - 1]

    def labels(self) -> list[Any]:
        """Each sequence's label, by which folds are stratified."""
        return [None] * len(self)

    @abstractmethod
    def records(self) -> Iterator[Record]:
        """A record for each sequence."""

    def where(self, chosen: np.ndarray) -> Self:
        if chosen.all():
            return self
        rows, own = np.flatnonzero(chosen.repeat(self.lengths)), np.flatnonzero(chosen)
        names = ("ids", "splits", "lengths", "groups", *self.of_sequences)
        return replace(
            self,
            **{name: _taken(getattr(self, name), rows) for name in self.of_rows},
            **{name: _taken(getattr(self, name), own) for name in names},
        )

    def in_splits(self, splits: Categorical) -> Iterator[Record]:
        """The block as one record for each of these splits, of which each sequence has one."""
        for code in dict.fromkeys(splits.codes.tolist()):
            own = replace(self, splits=splits).where(splits.codes == code)
            yield Record(own.ids[0], own, splits.values[code])


def _taken(field: Any, chosen: np.ndarray) -> Any:
    if isinstance(field, dict):
        return {name: own[chosen] for name, own in field.items()}
    return None if field is None else field[chosen]


def spans(offsets: np.ndarray, rows: int) -> Iterator[tuple[int, int]]:
    """The start and stop of runs of whole sequences, which have about so many rows."""
    start, count = 0, len(offsets) - 1
    while start < count:
        stop = int(offsets.searchsorted(offsets[start] + rows))
        yield start, (start := min(stop, start + SEQUENCES, count))


B = TypeVar("B", bound=Block)


def gathered(
    records: Iterable[Record],
    join: Callable[[list[Record]], B],
    kind: Callable[[Any], Hashable],
    size: Callable[[Any], int],
) -> Iterator[B]:
    """The records' blocks. Single sequences whose data is of one `kind` are joined into some."""
    for key, run in groupby(records, lambda r: isinstance(r.data, Block) or (kind(r.data),)):
        if key is True:
            yield from (record.data for record in run)
            continue
        waiting, cells = [], 0
        for record in run:
            waiting.append(record)
            if (cells := cells + size(record.data)) >= CELLS or len(waiting) == SEQUENCES:
                yield join(waiting)
                waiting, cells = [], 0
        if waiting:
            yield join(waiting)


def common_fields(records: Sequence[Record], lengths: Iterable[int]) -> dict[str, Any]:
    """The fields that every `Block` has, from a record for each sequence."""
    groups = [record.group for record in records]
    return {
        "ids": np.array([record.id for record in records], object),
        "splits": Categorical.of([record.split for record in records]),
        "lengths": np.fromiter(lengths, np.int64, len(records)),
        "groups": np.array(groups, object) if any(group is not None for group in groups) else None,
    }


@dataclass(frozen=True)
class Encoded:
    """A block's examples, end to end. `lengths` counts their tokens."""

    lengths: np.ndarray
    tokens: dict[str, np.ndarray]
    static: dict[str, np.ndarray]

    def example(self) -> Example:
        """The example of a block that has only one sequence."""
        return Example({**self.tokens}, {name: own[0] for name, own in self.static.items()})

    def columns(self, ids: np.ndarray) -> dict[str, np.ndarray]:
        """As `Example.columns`."""
        longest = int(self.lengths.argmax())
        limits.check_count(
            f"Sequence {ids[longest]}", self.lengths[longest], limits.TOKENS, "tokens"
        )
        return {
            "offsets": self.lengths,
            **{f"tokens/{name}": own for name, own in self.tokens.items()},
            **{f"sequences/{name}": own for name, own in self.static.items()},
            **text_columns("id", ids.tolist()),
        }


@dataclass(kw_only=True)
class BlockReader(Reader):
    """A reader that builds its cache from blocks. `records` still gives single sequences."""

    @abstractmethod
    def blocks(self) -> Iterator[Block] | None:
        """The sequences of `records`, or None if they have to go one by one."""

    @abstractmethod
    def encode_block(self, block: Any, codec: Any, notes: Counter[str]) -> Encoded: ...

    def records_in(self, block: Any) -> Iterator[Record]:
        return block.records()

    def fit_labels(self, codec: Codec, train: Iterable[Record]) -> Codec:
        return super().fit_labels(codec, _Singly(train, self))

    def extracted(self, codec: Codec | None) -> Iterator[Record]:
        self.notes.clear()
        if (blocks := self.blocks()) is None:
            return self.records()
        return (record for block in blocks for record in block.in_splits(block.splits))

    def divided(self, records: Iterable[Record]) -> Division | None:
        if not any(isinstance(record.data, Block) for record in islice(records, 1)):
            return None
        ids, splits, groups, labels = (list[Any]() for _ in range(4))
        for record in records:
            ids += record.data.ids.tolist()
            splits += [record.split] * len(record.data)
            groups += self.groups_in(record)
            labels += record.data.labels() if self.cross_validates else []
        splits_now, description = assign(Listing(ids, splits, groups, labels=labels), self)
        return _Divided(records, Categorical.of(splits_now), description)

    def groups_in(self, record: Record) -> list[str | None]:
        if not isinstance(block := record.data, Block):
            return super().groups_in(record)
        return [None] * len(block) if block.groups is None else block.groups.tolist()

    def encode_records(
        self, records: Iterable[Record], split: str, codec: Codec, notes: Counter[str]
    ) -> Iterator[dict[str, np.ndarray]]:
        limit = (split == "train" and self.max_length) or np.inf
        for record in records:
            if isinstance(record.data, Block) and codec.label_target is None:
                own: Counter[str] = Counter()
                encoded = self.encode_block(record.data, codec, own)
                if encoded.lengths.max() <= limit:
                    notes.update(own)
                    yield encoded.columns(record.data.ids)
                    continue
            yield from super().encode_records(_Singly([record], self), split, codec, notes)


@dataclass(frozen=True)
class _Singly:
    """A record for each sequence. It can be iterated as often as `records` can."""

    records: Iterable[Record]
    reader: BlockReader

    def __iter__(self) -> Iterator[Record]:
        for record in self.records:
            is_block = isinstance(record.data, Block)
            yield from self.reader.records_in(record.data) if is_block else [record]


@dataclass
class _Divided:
    records: Iterable[Record]
    splits: Categorical
    description: dict[str, str]

    def __iter__(self) -> Iterator[Record]:
        start = 0
        for record in self.records:
            yield from record.data.in_splits(
                self.splits[start : (start := start + len(record.data))]
            )
