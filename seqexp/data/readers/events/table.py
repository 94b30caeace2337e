"""A long table of events, with a row for each, in any order."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from seqexp.data.categorical import Categorical, object_array
from seqexp.data.entities import Evidence, evidence_for
from seqexp.data.io.cells import Decimal, Spellings, normalised
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.io.sequences import Clock, Sequences, ids_in, splits_in
from seqexp.data.io.times import Times
from seqexp.data.readers.events.timeline import EventBatch
from seqexp.data.record_batch import batch_ranges
from seqexp.errors import SeqexpError


@dataclass(frozen=True)
class EventTable:
    """Its few columns are held in memory, since any row may belong to any sequence.

    Attributes:
        table: Has its columns under their roles.
        windowed: Whether a start is known, so that a row with no time is an empty sequence.
        found_group: The name of the column of groups, unless the user gave it.
    """

    table: ColumnTable
    windowed: bool
    found_group: str | None
    time_format: str | None
    decimal: Decimal | None
    spellings: Spellings

    def batches(self, split: str, by_name: bool) -> Iterator[EventBatch]:
        """The sequences in order of first appearance, or `by_name`."""
        table = self.table
        ids = ids_in(table, ["id"], by_name)
        keys = ids.codes
        splits = Categorical.full(len(ids), split)
        if "split" in table:
            splits = splits_in(table["split"], split)
            keys = np.unique(keys.astype(np.int64) << 32 | splits.codes, return_inverse=True)[1]
        times = self._times["time"]
        timeless = np.isnan(times.values)
        if self._marks is not None:
            problem = "is no mark. Fill it in, or set dataset.marked=false"
            table["mark"].refuse(~self._has_mark & ~timeless, problem)

        sequences = self._clock.sequences(table, keys, times)
        first_rows = sequences.order[sequences.offsets[:-1]]
        names = ids[first_rows].to_numpy()
        groups = self._groups(sequences, names)
        start = self._edge("start", sequences, names)
        end = self._edge("end", sequences, names)
        faulty = timeless[sequences.order] & (sequences.lengths > 1).repeat(sequences.lengths)
        problem = "is no time, though {id} has other rows. Fill it in or remove the row"
        sequences.refuse(table["time"], faulty, problem, names)

        for first, stop in batch_ranges(sequences.offsets, 4):
            span = slice(first, stop)
            rows = sequences.order[sequences.offsets[first] : sequences.offsets[stop]]
            rows = rows[~timeless[rows]]
            lengths = sequences.lengths[span] - timeless[first_rows[span]]
            events = times[rows]
            remainders = events.remainders
            if remainders is not None and start.remainders is not None:
                remainders = remainders - start.remainders[span].repeat(lengths)
            yield EventBatch(
                ids=names[span],
                splits=splits[first_rows[span]],
                groups=None if groups is None else groups[span],
                places=object_array([f"{table.name}, id {name}" for name in names[span]]),
                files=table.files_of(first_rows[span]),
                lengths=lengths,
                times=events.values,
                remainders=remainders,
                marks=None if self._marks is None else self._marks[rows],
                start=start.values[span],
                end=end.values[span],
                dated=times.dated,
            )

    def _groups(self, sequences: Sequences, ids: np.ndarray) -> np.ndarray | None:
        """Each sequence's group. A column that was only found by its name may be no such thing."""
        if "group" not in self.table:
            return None
        column = self.table["group"]
        groups, differs = sequences.constant(normalised(column.names(), "NFKC")[sequences.order])
        if self.found_group is None:
            problem = "is not the group that {id} has in its other rows. Give each id one group"
            sequences.refuse(column, differs, problem, ids)
        elif (
            differs.any()
            or evidence_for(self.found_group, groups, np.full(len(ids), -1)) < Evidence.NAME
        ):
            return None
        return Categorical.of(groups).map(lambda group: group or None).to_numpy()

    @cached_property
    def _marks(self) -> Categorical | None:
        return self.table["mark"].names() if "mark" in self.table else None

    @cached_property
    def _has_mark(self) -> np.ndarray:
        return np.zeros(1, bool) if self._marks is None else self._marks.apply(bool, bool)

    @cached_property
    def _clock(self) -> Clock:
        parts = [role for role in ("time", "clock") if role in self.table]
        date = "date" if "date" in self.table else None
        return Clock(parts, date, self.time_format, self.decimal, self.spellings)

    @cached_property
    def _times(self) -> dict[str, Times]:
        """Each column of times, with NaN where a cell may be empty and is."""
        columns = {"time": self._clock.column(self.table)}
        columns |= {edge: self.table[edge] for edge in ("start", "end") if edge in self.table}
        if len(columns) == 1 and not self.windowed:
            return {"time": self._clock.times(columns["time"])}
        # Read as one column, they settle each other's spelling.
        cells = Column.joined(list(columns.values()))
        size = len(columns["time"])
        parsed = cells.filled().copy()
        parsed[:size] |= self._has_mark if self.windowed else True
        if not parsed.any():
            raise SeqexpError(f"{self.table.name} has no times. Fill it or remove it.")
        times = self._clock.times(cells.take(np.flatnonzero(parsed)))
        times = times[parsed.cumsum() - 1]
        times.values[~parsed] = np.nan
        return {role: times[n * size : (n + 1) * size] for n, role in enumerate(columns)}

    def _edge(self, edge: str, sequences: Sequences, ids: np.ndarray) -> Times:
        """One end of each sequence's window, which at least one of its rows must give."""
        if edge not in self.table:
            return Times(np.full(len(ids), np.nan), "number")
        times = self._times[edge][sequences.order]
        present = ~np.isnan(times.values)
        found = times[sequences.first(present)]
        expected = found.values.repeat(sequences.lengths)
        faulty = np.isnan(expected) | (present & (times.values != expected))
        problem = f"cannot be the {edge} of the window of {{id}}. Give each id one {edge}"
        sequences.refuse(self.table[edge], faulty, problem, ids)
        return found
