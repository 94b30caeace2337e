"""A long table: a row an event, in any order."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from seqexp.data import blocks
from seqexp.data.categorical import Categorical
from seqexp.data.io.cells import Decimal
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable, read_columns
from seqexp.data.io.sequences import Clock, Sequences, ids_in, splits_in
from seqexp.data.io.table_files import Part
from seqexp.data.io.times import Times
from seqexp.data.readers.events.timeline import EventBlock
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class EventTable:
    """Its few columns are held in memory, since any row may belong to any sequence.

    Attributes:
        columns: The user's names for columns, which must exist unless they are `optional`.
        windowed: Whether a window is known, so that a row with no time is an empty sequence.
    """

    parts: Sequence[Part]
    usual_names: Mapping[str, Sequence[str]]
    columns: Mapping[str, str]
    optional: tuple[str, ...]
    marked: bool
    windowed: bool
    encoding: str
    time_format: str | None
    decimal: Decimal | None

    def blocks(self, split: str, by_name: bool) -> Iterator[EventBlock]:
        """The sequences in order of first appearance, or `by_name`."""
        table = self._table()
        ids = ids_in(table["id"], by_name)
        splits, keys = Categorical.of([split])[np.zeros(len(ids), np.int8)], ids.codes
        if "split" in table:
            splits = splits_in(table["split"], split)
            keys = np.unique(keys.astype(np.int64) << 32 | splits.codes, return_inverse=True)[1]
        marks = table["mark"].names() if "mark" in table else None
        marked = None if marks is None else (marks.values != "")[marks.codes]
        parts = [role for role in ("time", "clock") if role in table]
        clock = Clock(parts, "date" if "date" in table else None, self.time_format, self.decimal)
        times = self._times(table, clock, marked)
        empty = np.isnan(times["time"].values)
        if marked is not None and (unmarked := ~marked & ~empty).any():
            table["mark"].refuse(unmarked, "is no mark. Fill it in, or set dataset.marked=false")

        sequences = clock.sequences(table, keys, times["time"])
        first_rows = sequences.order[sequences.offsets[:-1]]
        names = ids[first_rows].entries()
        window = dict.fromkeys(("start", "end"), Times(np.full(len(names), np.nan), "number"))
        for edge in window.keys() & times:
            window[edge] = _edge(table, edge, times[edge], sequences, names)
        blank = np.flatnonzero(empty[sequences.order])
        for place in blank[sequences.lengths[sequences.owner(blank)] > 1][:1]:
            id_ = names[sequences.owner(place)]
            problem = f"is no time, though {id_} has other rows. Fill it in or remove the row"
            table["time"].refuse(sequences.order[place], problem)

        for first, stop in blocks.spans(sequences.offsets, blocks.CELLS // 4):
            rows = sequences.order[sequences.offsets[first] : sequences.offsets[stop]]
            own, start = times["time"][rows := rows[~empty[rows]]], window["start"][first:stop]
            lengths = sequences.lengths[first:stop] - empty[first_rows[first:stop]]
            remainders = own.remainders
            if remainders is not None and start.remainders is not None:
                remainders = remainders - start.remainders.repeat(lengths)
            yield EventBlock(
                ids=names[first:stop],
                splits=splits[first_rows[first:stop]],
                lengths=lengths,
                times=own.values,
                remainders=remainders,
                marks=None if marks is None else marks[rows],
                start=start.values,
                end=window["end"].values[first:stop],
                dated=own.dated,
            )

    def _table(self) -> ColumnTable:
        names = {**self.usual_names, **{role: (name,) for role, name in self.columns.items()}}
        if not self.marked:
            del names["mark"]
        if not self.columns.keys() & {"time", "clock"}:
            names["date"] = ("date",)
        needed = {"id", "time", *self.columns} - set(self.optional)
        required = {role: names[role] for role in names if role in needed}
        return read_columns(self.parts, required, names, self.encoding)

    def _times(
        self, table: ColumnTable, clock: Clock, marked: np.ndarray | None
    ) -> dict[str, Times]:
        """Each column of times, with NaN where a cell may be empty and is."""
        columns = {"time": clock.column(table)}
        columns |= {edge: table[edge] for edge in ("start", "end") if edge in table}
        if len(columns) == 1 and not self.windowed:
            return {"time": columns["time"].times(self.time_format, self.decimal)}
        # Read as one column, they settle each other's spelling.
        cells, size = Column.joined(list(columns.values())), len(columns["time"])
        filled = cells.filled().copy()
        filled[:size] |= not self.windowed or (False if marked is None else marked)
        if not filled.any():
            raise SeqexpError(f"{self.parts[0].path} has no times. Fill it or remove it.")
        found = cells.take(np.flatnonzero(filled)).times(self.time_format, self.decimal)
        found = found[filled.cumsum() - 1]
        found.values[~filled] = np.nan
        return {role: found[n * size : (n + 1) * size] for n, role in enumerate(columns)}


def _edge(
    table: ColumnTable, edge: str, times: Times, sequences: Sequences, ids: np.ndarray
) -> Times:
    """One end of each sequence's window, which at least one of its rows must give."""
    times = times[sequences.order]
    given = ~np.isnan(times.values)
    found = times[sequences.first(given)]
    expected = found.values.repeat(sequences.lengths)
    for place in np.flatnonzero(np.isnan(expected) | (given & (times.values != expected)))[:1]:
        id_ = ids[sequences.owner(place)]
        problem = f"cannot be the {edge} of the window of {id_}. Give each id one {edge}"
        table[edge].refuse(sequences.order[place], problem)
    return found
