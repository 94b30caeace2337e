"""Rows of name and value, as health records have them, turned into a column for each name."""

from collections.abc import Sequence
from functools import cache, partial

import numpy as np

from seqexp.data import limits
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.io.sequences import Clock, Sequences, ids_in, names_in


def pivoted(
    table: ColumnTable, keys: dict[str, str], id_columns: Sequence[str], clock: Clock
) -> ColumnTable:
    """A row for each id and time. A repeated name begins another row.

    Args:
        keys: The columns of the roles name and value.
    """
    name_column = table[keys["name"]]
    names = names_in(name_column, "name")
    limits.check_count(name_column.place(0), len(names.values), limits.FEATURES, "names")
    ids = ids_in(table, id_columns, False).codes if id_columns else np.zeros_like(names.codes)
    first_rows, new_rows = _merge_rows(table, clock, ids, names.codes)
    values = cache(table.columns[keys["value"]])

    def measured(code: int) -> Column:
        rows = np.flatnonzero(names.codes == code)
        sources = np.full(len(first_rows), -1)
        sources[new_rows[rows]] = rows
        return values().take(sources)

    def shared(name: str) -> Column:
        """Any of the rows that become one may give the cell, and they must agree."""
        column = table[name]
        filled = column.filled()
        sources = first_rows.copy()
        sources[new_rows[filled]] = np.flatnonzero(filled)
        if name not in (*clock.names, *id_columns):
            texts = column.texts.codes
            problem = (
                f"is not the {name} of another row with that id and time. Fix it, or leave the "
                f"column out with dataset.columns.ignore=[{name}]"
            )
            column.refuse(filled & (texts != texts[sources[new_rows]]), problem)
        return column.take(sources)

    others = [name for name in table.columns if name not in (keys["name"], keys["value"])]
    clashes = names.apply(others.__contains__, bool)
    name_column.refuse(clashes, "is the name of a column too. Rename that column")
    columns = {name: partial(shared, name) for name in others}
    for code in names.values.argsort():
        columns[names.values[code]] = partial(measured, code)
    return ColumnTable(table.name, columns, lambda: table.numbers()[first_rows])


def _merge_rows(
    table: ColumnTable, clock: Clock, ids: np.ndarray, names: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The first old row of each new row, and the new row of each old one."""
    times = clock.times(clock.column(table))
    sequences = clock.sequences(table, ids, times)
    same_moment = times[sequences.order].ties() & sequences.follows
    moments = np.empty(len(ids), np.int64)
    moments[sequences.order] = (~same_moment).cumsum() - 1
    repeats = Sequences.of(np.unique(moments << 32 | names, return_inverse=True)[1], None)
    turns = np.empty(len(ids), np.int64)
    turns[repeats.order] = np.arange(len(ids)) - repeats.offsets[repeats.indices()]
    _, first, new = np.unique(moments << 32 | turns, return_index=True, return_inverse=True)
    return first, new
