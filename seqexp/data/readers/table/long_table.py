"""A table with a row for each token, in any order, as sequences."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data import limits
from seqexp.data.formats.cells import Decimal, by_column, is_total, labels, moment, refuse, times
from seqexp.data.formats.tables import read_table
from seqexp.data.labels import distinct, given
from seqexp.data.readers.table.columns import Layout, Typing
from seqexp.data.readers.table.series import Series
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class LongTable:
    """The whole table is held in memory, since any row may belong to any sequence."""

    path: Path
    layout: Layout
    encoding: str
    missing: Sequence[str]
    time_format: str | None
    decimal: Decimal | None
    sets: Sequence[str] = ()
    """The columns whose cells may be lists."""

    @cached_property
    def cells(self) -> "pd.DataFrame":
        roles = self.layout.roles
        used = {name: (name,) for name in [*roles.values(), *self.layout.inputs]}
        # These tell the header from a title, and no row of JSON may lack them.
        required = {name: used[name] for role, name in roles.items() if role in ("id", "time")}
        table = read_table(self.path, required, used, self.encoding, self.sets)
        return table.reindex(columns=list(used), fill_value="")

    @cached_property
    def columns(self) -> dict[str, np.ndarray]:
        """The inputs and the label, with each static column filled in."""
        lists, label = self.layout.lists, self.layout.roles.get("label")
        typing = Typing(
            self.path, self.missing, self.decimal, lists["numeric"], lists["categorical"], label
        )
        names = [*self.layout.inputs, *filter(None, [label])]
        columns = typing.typed({name: self.cells[name] for name in names})
        for name in lists["static"]:
            fix = "Mend it, or take the column out of dataset.columns.static"
            columns[name] = self._constant(name, columns[name], fix)
        return columns

    @cached_property
    def clock(self) -> tuple[np.ndarray | None, bool]:
        """Each row's time, and whether the times are dates."""
        if "time" not in self.layout.roles:
            return None, False
        cells = self.cells[self.layout.roles["time"]]
        values, dated = times(cells.drop_duplicates(), self.path, self.time_format, self.decimal)
        values = values[cells.factorize()[0]]
        if (beyond := ~limits.bounded(values)).any():
            refuse(cells, beyond, self.path, f"is not {limits.BOUNDED}. Mend or remove the row")
        return values, dated

    @cached_property
    def sequences(self) -> dict[str, np.ndarray]:
        """Each id's rows in order of time. Rows that tie keep the file's order."""
        ids = self._names("id") if "id" in self.layout.roles else None
        if ids is None:
            found = {self.path.stem: np.arange(len(self.cells))}
        else:
            found = dict(sorted(ids.groupby(ids).indices.items(), key=lambda item: item[1][0]))
            if is_total(last := ids.iloc[-1]) and len(found[last]) == 1:
                refuse(
                    ids,
                    (ids == last).to_numpy(),
                    self.path,
                    "looks like a row of totals. Remove it",
                )
        if (clock := self.clock[0]) is None:
            return found
        return {id_: rows[np.argsort(clock[rows], kind="stable")] for id_, rows in found.items()}

    def splits(self, cutoffs: Sequence[str], otherwise: str) -> np.ndarray:
        """Each row's split."""
        if cutoffs:
            assert self.clock[0] is not None
            return np.array(SPLITS, object)[by_time(self.clock[0], self.clock[1], cutoffs)]
        if "split" in self.layout.roles:
            fix = "Mend it, or set dataset.columns.split=false"
            named = by_column(self.cells[self.layout.roles["split"]], self.path, fix)
            return np.where(named == role_of(otherwise), otherwise, named)
        return np.full(len(self.cells), otherwise, object)

    def records(self, splits: np.ndarray | None, notes: Counter[str]) -> Iterator[Record]:
        """A sequence that crosses splits is in each, with its earlier rows as context.

        Its own label is known only once it has ended, so only its last piece has that. Without
        `splits`, the rows are input for prediction.
        """
        roles, (clock, dated) = self.layout.roles, self.clock
        inputs = {name.strip(): self.columns[name] for name in self.layout.inputs}
        names = tuple(name for name, own in inputs.items() if own.dtype.kind == "f")
        values = np.column_stack([np.zeros((len(self.cells), 0)), *(inputs[n] for n in names)])
        tags = self.columns[roles["label"]] if "label" in roles else None
        found = {i: [] if tags is None else distinct(tags[r]) for i, r in self.sequences.items()}
        per_token = any(len(own) > 1 for own in found.values())
        if not roles.keys() & {"id", "time"}:
            # Here a blank row may be a token of which nothing is known.
            skipped = self.cells.index[-1] - self.cells.index[0] + 1 - len(self.cells)
            notes["blank rows left out (write NA in a row that is missing)"] += int(skipped)
        groups = None
        if "group" in roles and splits is not None:
            cells = self._names("group").to_numpy(object)
            groups = self._constant(roles["group"], cells, "Give each id one group")

        splits_of = np.full(len(self.cells), "train", object) if splits is None else splits
        places = {split: SPLITS.index(role_of(split)) for split in set(splits_of)}
        for id_, every in self.sequences.items():
            own = np.array([places[split] for split in splits_of[every]])
            last = splits_of[every[-1]]
            if (other := (own == own[-1]) & (splits_of[every] != last)).any():
                problem = f"is one of several test sets of {id_}. Give each id one test set"
                refuse(self.cells[roles["split"]].iloc[every], other, self.path, problem)
            if (back := np.diff(own, prepend=0) < 0).any():
                problem = (
                    f"comes after a row of a later split in {id_}, so the model would learn from "
                    "the future. Give each id one split, or order its rows train, valid, test"
                )
                refuse(self.cells[roles["split"]].iloc[every], back, self.path, problem)
            if clock is not None:
                ties = int((np.diff(clock[every]) == 0).sum())
                notes["rows at the time of the row before, kept in the file's order"] += ties
            crossing = "sequences that cross splits, whose earlier rows are context in the later"
            notes[crossing] += int(own[0] != own[-1])
            for split, start, stop in pieces(own):
                rows, ends = every[:stop], stop == len(every)
                series = Series(
                    values=values[rows],
                    names=names,
                    categories={n: c[rows] for n, c in inputs.items() if n not in names},
                    times=None if clock is None else clock[rows],
                    dated=dated,
                    label=found[id_][0] if ends and len(found[id_]) == 1 else None,
                    tags=tags[rows] if tags is not None and (ends or per_token) else None,
                    mixed=len(found[id_]) > 1,
                    context=start,
                    rows=self.cells.index.to_numpy()[rows] if splits is None else None,
                )
                group = None if groups is None else groups[rows[0]]
                yield Record(id_, series, last if ends else split, group)

    def _names(self, role: str) -> "pd.Series":
        cells = self.cells[self.layout.roles[role]]
        if (empty := (cells == "").to_numpy()).any():
            refuse(cells, empty, self.path, f"is no {role}. Fill it in or remove the row")
        return cells.map(dict(zip(once := cells.drop_duplicates(), labels(once), strict=True)))

    def _constant(self, name: str, column: np.ndarray, fix: str) -> np.ndarray:
        """The column with each sequence's one value in all its rows."""
        column = column.copy()
        for id_, rows in self.sequences.items():
            if len(filled := rows[given(column[rows])]):
                if (other := column[filled] != column[filled[0]]).any():
                    problem = f"is not the {name} that {id_} has in its other rows. {fix}"
                    refuse(self.cells[name].iloc[filled], other, self.path, problem)
                column[rows] = column[filled[0]]
        return column


def by_time(times: np.ndarray, dated: bool, cutoffs: Sequence[str]) -> np.ndarray:
    """Each row's place in `SPLITS`. The last cut-off begins test, and one before it valid."""
    edges = np.array([moment("cutoffs", cutoff, dated) for cutoff in cutoffs])
    if edges[0] > edges[-1]:
        raise SeqexpError("dataset.cutoffs must rise: where valid begins, then where test does.")
    return (times >= edges[0]).astype(int) + (times >= edges[-1])


def pieces(splits: np.ndarray) -> Iterator[tuple[str, int, int]]:
    """The split, start and stop of each run in a sequence's rising places in `SPLITS`."""
    edges = np.searchsorted(splits, range(len(SPLITS) + 1)).tolist()
    for split, start, stop in zip(SPLITS, edges, edges[1:], strict=False):
        if start < stop:
            yield split, start, stop
