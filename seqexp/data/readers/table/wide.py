"""Tables with a row for each series, turned into long ones with the columns id, time and y."""

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.io.cells import is_number
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable
from seqexp.data.io.sequences import keys_in
from seqexp.data.io.tsf import START, VALUES
from seqexp.errors import SeqexpError

_UNIT = "hour|day|week|month|quarter|year|period|step"
_NUMERIC = r"(?:-|Q\d\W)?\d[\d\WTQMW]*(?:Z|UTC|[AP]M)?"
_NAMED = r"[\d\W]*(?:jan|feb|ma[ry]|apr|ju[nl]|aug|sep|oct|nov|dec)[a-z]*\W[\d\W]+"
_TIME = f"(?i:{_NUMERIC}|{_NAMED})"
_STEP = re.compile(rf"(?i:(?:[vdtw]|{_UNIT})[ _]?(?=\d+$))?({_TIME})").fullmatch
_MONTHS = {"monthly": 1, "quarterly": 3, "yearly": 12}
_SECONDS = {"4_seconds": 4, "minutely": 60, "half_hourly": 1800, "hourly": 3600}
_SECONDS |= {f"{minutes}_minutes": 60 * minutes for minutes in (5, 10, 15)}
_SECONDS |= {"daily": 86_400, "weekly": 7 * 86_400}


def steps_in(header: Iterable[str]) -> dict[str, str]:
    """The columns that are named for times, such as V2, d_1 or a date, each with its time."""
    return {name: found[1] for name in header if (found := _STEP(name.strip()))}


def lengthened(
    table: ColumnTable, ids: list[str], first: str, missing: list[str]
) -> ColumnTable | None:
    """A row for each value. None unless `ids` or the `first` column give each row a name."""
    columns = dict(table.columns)
    cell = table[first].texts.values[0]
    is_time = re.fullmatch(_TIME, cell) or re.fullmatch(_UNIT, first.lower())
    has_names = VALUES in table or not (is_time or is_number(cell))
    # A DataFrame without ids is given its own name in each row.
    if has_names and (not ids or len(keys_in(table, ids).values) == 1):
        ids = ids or ["id"]
        columns[ids[0]] = columns.pop(first)
    table = replace(table, columns=columns)
    if not ids or len(keys_in(table, ids).values) < len(table.numbers()):
        return None
    steps = steps_in(name for name in columns if name not in ids)
    if "y" in columns:
        raise SeqexpError(f"{table.name} has a column y, as its values will be called. Rename it.")
    series, times, values = _of_tsf(table) if VALUES in table else _of_steps(table, steps, missing)

    def repeated(name: str) -> Column:
        return table[name].take(series)

    others = [name for name in columns if name not in steps and not name.startswith("@")]
    columns = {name: partial(repeated, name) for name in others}
    columns |= {"time": lambda: times, "y": lambda: values}
    return ColumnTable(table.name, columns, lambda: table.numbers()[series])


def _of_steps(
    table: ColumnTable, steps: dict[str, str], missing: list[str]
) -> tuple[np.ndarray, Column, Column]:
    """Each value's row, the times and the values. Empty cells at a row's ends are padding."""
    cells = Column.joined([table[name] for name in steps])
    filled = cells.filled() & ~pc.is_in(cells.text, pa.array(missing, pa.string())).to_numpy()
    filled = filled.reshape(len(steps), -1).T
    filled[:, -1] |= ~filled.any(axis=1)  # An empty series stays, as one missing value.
    begun = np.logical_or.accumulate(filled, axis=1)
    goes_on = np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
    series, step = np.nonzero(begun & goes_on)
    times = Column.of([pa.array(steps.values())], lambda _: f"{table.name}, header")
    problem = "numbers two columns. Give one variable in this form, or several in a long table"
    times.refuse(times.texts.codes != np.arange(len(steps)), problem)
    return series, times.take(step), cells.take(step * len(filled) + series)


def _of_tsf(table: ColumnTable) -> tuple[np.ndarray, Column, Column]:
    """As `_of_steps`. Without a first date and a frequency, the times count from 1."""
    lists = pc.split_pattern(table[VALUES].values, ",")
    series = pc.list_parent_indices(lists).to_numpy()
    step = np.arange(len(series)) - series.searchsorted(series)
    times = step + 1
    if START in table and "@frequency" in table:
        iso = pc.replace_substring_regex(table[START].text, r" (\d+)-(\d+)-", r" \1:\2:")
        starts = replace(table[START], values=iso).times("year_first", None).values
        times = _later(starts.astype("datetime64[s]")[series], step, table["@frequency"])
    cells = pc.list_flatten(lists)
    place = table[VALUES].place
    values = Column(pc.if_else(pc.equal(cells, "?"), "", cells), lambda row: place(series[row]))
    return series, Column.of([pa.array(times)], values.place), values


def _later(starts: np.ndarray, steps: np.ndarray, frequency: Column) -> np.ndarray:
    name = frequency.texts.values[0]
    problem = f"will not do as @frequency. Give all files one of {', '.join(_SECONDS | _MONTHS)}"
    frequency.refuse((frequency.texts.codes > 0) | (name not in _SECONDS | _MONTHS), problem)
    if name in _SECONDS:
        return starts + steps * _SECONDS[name]
    first = starts.astype("datetime64[M]")
    months = first + steps * _MONTHS[name]
    # A series that begins on the 31st stays within each month.
    return np.minimum(months + (starts - first), months + 1 - np.timedelta64(86_400, "s"))
