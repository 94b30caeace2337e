"""A long table: a row an event, in any order."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.formats.cells import Decimal, by_column, is_total, labels, refuse, times
from seqexp.data.formats.tables import read_table
from seqexp.data.readers.events.codec import Timeline
from seqexp.data.record import role_of
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    import pandas as pd

# A column called "start" or "end" often belongs to the event, so a window's must be named.
_USUAL_NAMES = {
    "id": ("id", "sequence", "sequence_id", "seq_id", "user", "user_id", "case_id"),
    "time": ("time", "timestamp", "datetime", "date"),
    "mark": ("mark", "event_type", "type", "event"),
    "split": ("split",),
}


@dataclass(frozen=True)
class EventTable:
    """The whole table is held in memory, since any row may belong to any sequence.

    Attributes:
        columns: The user's names for columns, which must exist unless they are `optional`.
        windowed: Whether a window is known, so that a row with no time is an empty sequence.
    """

    path: Path
    columns: Mapping[str, str]
    optional: tuple[str, ...]
    marked: bool
    windowed: bool
    encoding: str
    time_format: str | None
    decimal: Decimal | None

    def timelines(self, split: str) -> Iterator[tuple[str, str, Timeline]]:
        """Each sequence's id, split and events, in order of first appearance."""
        table = self._table(split)
        values, dated = self._times(table)
        empty = np.isnan(values["time"])
        marks = table["mark"].to_numpy() if "mark" in table else None
        if marks is not None and (unmarked := (marks == "") & ~empty).any():
            problem = "is no mark. Fill it in, or set dataset.marked=false"
            refuse(table["mark"], unmarked, self.path, problem)

        groups = table.groupby(["split", "id"]).indices
        for (own_split, id_), rows in sorted(groups.items(), key=lambda group: group[1][0]):
            window = {
                edge: self._edge(table, edge, values[edge][rows], rows)
                for edge in ("start", "end")
                if edge in table
            }
            if empty[rows].any() and len(rows) > 1:
                problem = f"is no time, though {id_} has other rows. Fill it in or remove the row"
                refuse(table["time"].iloc[rows], empty[rows], self.path, problem)
            # Tied events keep the order of their rows.
            rows = rows[np.argsort(values["time"][rows], kind="stable")][: (~empty[rows]).sum()]
            own_marks = None if marks is None else marks[rows].tolist()
            start, end = window.get("start"), window.get("end")
            yield id_, own_split, Timeline(values["time"][rows], own_marks, start, end, dated)

    def _table(self, split: str) -> "pd.DataFrame":
        names = {**_USUAL_NAMES, **{role: (name,) for role, name in self.columns.items()}}
        if not self.marked:
            del names["mark"]
        needed = {"id", "time", *self.columns} - set(self.optional)
        required = {role: names[role] for role in names if role in needed}
        table = read_table(self.path, required, names, self.encoding)
        if (nameless := (table["id"] == "").to_numpy()).any():
            refuse(table["id"], nameless, self.path, "is no id. Fill it in or remove the row")
        table = table.assign(
            **{role: labels(table[role]) for role in ("id", "mark") if role in table}
        )
        last = (table["id"] == table["id"].iloc[-1]).to_numpy()
        if last.sum() == 1 and is_total(table["id"].iloc[-1]):
            refuse(table["id"], last, self.path, "looks like a row of totals. Remove it")
        if "split" not in table:
            return table.assign(split=split)
        named = by_column(table["split"], self.path)
        return table.assign(split=np.where(named == role_of(split), split, named))

    def _times(self, table: "pd.DataFrame") -> tuple[dict[str, np.ndarray], bool]:
        """Each column of times, with NaN where a cell may be empty and is."""
        import pandas as pd

        # Read as one column, they settle each other's spelling.
        roles = [role for role in ("time", "start", "end") if role in table]
        cells = pd.concat([table[role] for role in roles])
        filled = (cells != "").to_numpy(copy=True)
        if not self.windowed:
            filled[: len(table)] = True
        elif "mark" in table:
            filled[: len(table)] |= (table["mark"] != "").to_numpy()
        values = np.full(len(cells), np.nan)
        if not filled.any():
            raise SeqexpError(f"{self.path} has no times. Fill it or remove it.")
        values[filled], dated = times(cells[filled], self.path, self.time_format, self.decimal)
        return dict(zip(roles, np.split(values, len(roles)), strict=True)), dated

    def _edge(
        self, table: "pd.DataFrame", edge: str, values: np.ndarray, rows: np.ndarray
    ) -> float:
        """One end of a sequence's window, which at least one of its rows must give."""
        given = ~np.isnan(values)
        value = values[given.argmax()]
        if (bad := given & (values != value) if given.any() else ~given).any():
            id_ = table["id"].iloc[rows[0]]
            problem = f"cannot be the {edge} of the window of {id_}. Give each id one {edge}"
            refuse(table[edge].iloc[rows], bad, self.path, problem)
        return float(value)
