"""The rows of a long table, in any order, as sequences in order of time."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.corpus import offsets_of
from seqexp.data.io.cells import Decimal, Spellings, is_total
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.io.times import Times
from seqexp.data.labels import LabelColumn, is_present, keys_of
from seqexp.data.record import role_of
from seqexp.data.split_names import split_of_cell
from seqexp.errors import SeqexpError

_TIME_OF_DAY = re.compile(r"\d\d?:\d\d").match
_LAST_CLOCK = 240_000
"""Midnight, as HHMMSS."""


@dataclass(frozen=True)
class Sequences:
    """Sequence i has the rows `order[offsets[i]:offsets[i + 1]]`. A position indexes `order`."""

    order: np.ndarray
    offsets: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray, times: Times | None) -> "Sequences":
        """Sort the rows by their keys, which count from 0, then by time, then by file order."""
        offsets = offsets_of(np.bincount(keys))
        if times is not None and times.remainders is not None:
            return cls(np.lexsort([times.remainders, times.values, keys]), offsets)
        by_key = cls(_stable_order(keys), offsets)
        if times is None or not by_key.falls(times.values).any():
            return by_key
        by_time = _stable_order(np.unique(times.values, return_inverse=True)[1])
        return cls(by_time[_stable_order(keys[by_time])], offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    @cached_property
    def lengths(self) -> np.ndarray:
        return np.diff(self.offsets)

    @cached_property
    def follows(self) -> np.ndarray:
        """For each position, whether the one before is of the same sequence."""
        follows = np.ones(len(self.order), bool)
        follows[self.offsets[:-1]] = False
        return follows

    def sequence_at(self, position: int | np.ndarray) -> np.ndarray:
        return self.offsets.searchsorted(position, "right") - 1

    def indices(self) -> np.ndarray:
        """The sequence at every position."""
        return np.arange(len(self)).repeat(self.lengths)

    def falls(self, values: np.ndarray) -> np.ndarray:
        """For each position, whether its row has a lower value than the one before it."""
        ordered = values[self.order]
        return np.append(False, ordered[1:] < ordered[:-1]) & self.follows

    def first(self, mask: np.ndarray) -> np.ndarray:
        """Each sequence's first position at which `mask` is true, or else its very first."""
        positions = np.append(np.flatnonzero(mask), len(mask))
        found = positions[positions.searchsorted(self.offsets[:-1])]
        return np.where(found < self.offsets[1:], found, self.offsets[:-1])

    def constant(self, column: LabelColumn) -> tuple[LabelColumn, np.ndarray]:
        """Each sequence's first value, and the positions that have another."""
        present = is_present(column)
        first = self.first(present)
        keys = keys_of(column)
        return column[first], present & (keys != keys[first].repeat(self.lengths))

    def refuse(self, column: Column, faulty: np.ndarray, problem: str, ids: np.ndarray) -> None:
        """Raise for the first faulty position, if any. `{id}` in `problem` stands for its id."""
        if faulty.any():
            position = int(faulty.argmax())
            problem = problem.replace("{id}", ids[self.sequence_at(position)])
            raise column.error(self.order[position], problem)


def _stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable `argsort` of keys from 0. NumPy's plain sort is several times faster than that."""
    packed = keys.astype(np.int64) << 32
    packed |= np.arange(len(keys))
    packed.sort()
    packed &= (1 << 32) - 1
    return packed


def sequences_in(table: ColumnTable, keys: np.ndarray, times: Times | None) -> Sequences:
    """As `Sequences.of`, but an id that two files may use for different sequences is refused.

    Files such as `site1.csv` and `site2.csv` may each count their ids from 1. So outside one
    export's shards, a sequence goes on in another file only if that file begins after the first
    has ended, as `2024.csv` does after `2023.csv`, or if the table was cut between these two rows.
    """
    sequences = Sequences.of(keys, times)
    parts = list(table.files.values())
    origins = Categorical.of([part.origin for part in parts])
    if len(origins.values) < 2:
        return sequences
    edges = np.array([*table.files, len(keys)])
    files = edges.searchsorted(sequences.order, "right") - 1
    crossings = np.flatnonzero((np.diff(origins.codes[files]) != 0) & sequences.follows[1:])
    sound = np.isin(sequences.order[crossings] + 1, edges)
    sound &= np.isin(sequences.order[crossings + 1], edges)
    if times is not None:
        earliest = np.fmin.reduceat(times.values, edges[:-1])
        latest = np.fmax.reduceat(times.values, edges[:-1])
        sound |= latest[files[crossings]] <= earliest[files[crossings + 1]]
    if sound.all():
        return sequences
    pair = crossings[sound.argmin()] + np.array([0, 1])
    one, other = (parts[file].path for file in files[pair])
    rows = table.numbers()[sequences.order[pair]]
    raise SeqexpError(
        f"{one}, row {rows[0]} and {other}, row {rows[1]} have the same id, and the second "
        "file does not begin after the first ends, so they may be of different sequences. If "
        "they are, make the ids differ between the files. If the files are one table, name "
        "them as its parts, as in part-1.csv and part-2.csv."
    )


def names_in(column: Column, role: str) -> Categorical:
    """A column of ids or groups. An empty cell is refused."""
    names = column.names()
    column.refuse((names.values == "")[names.codes], f"is no {role}. Fill it in or remove the row")
    return names


def keys_in(table: ColumnTable, names: Sequence[str]) -> Categorical:
    """Each row's id, in order of appearance. That of several columns is like `store/item`."""
    ids = names_in(table[names[0]], "id")
    for name in names[1:]:
        more = names_in(table[name], "id").map(lambda text: text.replace("/", "%2F"))
        pairs = ids.codes.astype(np.int64) << 32 | more.codes
        _, first, codes = np.unique(pairs, return_index=True, return_inverse=True)
        rows = np.sort(first)
        joined = ids[rows].to_numpy() + "/" + more[rows].to_numpy()
        ids = Categorical(joined, rows.searchsorted(first)[codes])
    return ids


def ids_in(table: ColumnTable, columns: Sequence[str], by_name: bool) -> Categorical:
    """Each row's id. The distinct ids are sorted if `by_name`, or else in order of appearance."""
    ids = keys_in(table, columns)
    if is_total(ids.values[ids.codes[-1]]) and (ids.codes == ids.codes[-1]).sum() == 1:
        raise table[columns[0]].error(len(ids) - 1, "looks like a row of totals. Remove it")
    if not by_name:
        return ids
    names = ids.values.tolist()
    order = np.array(sorted(range(len(names)), key=names.__getitem__))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order))
    return Categorical(ids.values[order], ranks[ids.codes])


def splits_in(column: Column, of_file: str, fix: str = "Fix it") -> Categorical:
    """Each row's split. A file's name may say which test set its test rows are."""
    splits = column.texts.map(split_of_cell)
    column.refuse(~splits.apply(bool, bool), f"is not train, valid or test. {fix}")
    return splits.map(lambda split: of_file if split == role_of(of_file) else split)


@dataclass(frozen=True)
class Clock:
    """Where a table's times are, and how they are spelled.

    Attributes:
        parts: The column of times, or that of dates and that of the time of day.
        date: A column called date, where the times were found only by their usual name.
    """

    parts: Sequence[str]
    date: str | None
    time_format: str | None
    decimal: Decimal | None
    spellings: Spellings

    @property
    def names(self) -> list[str]:
        return [*self.parts, self.date] if self.date else list(self.parts)

    def uses_date(self, table: ColumnTable) -> bool:
        """Whether the times are plainly times of day, on the days in `date`."""
        return bool(self.date and _TIME_OF_DAY(table[self.parts[0]].cell(0).texts[0]))

    def column(self, table: ColumnTable) -> Column:
        names = self.names[::-1] if self.uses_date(table) else self.parts
        column = table[names[0]]
        return column.at_clock(table[names[1]]) if len(names) > 1 else column

    def times(self, column: Column) -> Times:
        return column.times(self.time_format, self.decimal, self.spellings)

    def sequences(self, table: ColumnTable, keys: np.ndarray, times: Times) -> Sequences:
        """Sort the rows. Times that may be times of day are refused if the order depends on it."""
        sequences = sequences_in(table, keys, times)
        latest = np.fmax.reduce(times.values)
        if times.kind == "elapsed" and self.time_format is None and latest < 24 * 3600:
            problem = (
                "is earlier than the row before it, so it may be on the next day. Give dates too, "
                "or set dataset.time_format=elapsed"
            )
            self._require_rising(table, Sequences.of(keys, None), times.values, problem)
        if self.date and not times.dated and latest <= _LAST_CLOCK:
            problem = (
                "puts the row after one with a later date. If it is the time of day, set "
                "dataset.columns.time=date dataset.columns.clock=time. If it gives the order "
                "alone, set dataset.columns.time=time"
            )
            self._require_rising(table, sequences, _days(table[self.date]), problem)
        return sequences

    def _require_rising(
        self, table: ColumnTable, sequences: Sequences, values: np.ndarray, problem: str
    ) -> None:
        falls = sequences.falls(values)
        if falls.any():
            raise table[self.parts[0]].error(sequences.order[falls.argmax()], problem)


def _days(dates: Column) -> np.ndarray:
    """The dates in the first format that fits, which is enough to check an order, or else zeros."""
    for spelling in (None, "number", "day_first", "month_first"):
        with suppress(SeqexpError):
            return dates.times(spelling, "point").values
    return np.zeros(len(dates))
