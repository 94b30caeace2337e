"""The columns that tell rows, series or entities apart, and so are no measurements."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.entities import MANY, Evidence, evidence_for, names_category, names_entity
from seqexp.data.labels import LONGEST_NUMBER, LabelColumn, is_present
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    from seqexp.data.readers.table.long_table import LongTable

_GLANCE = 2000
"""The rows that show of most inputs that they are no identifier."""
_TIES = 8
"""A column may part fewer tied rows than this by chance."""


@dataclass(frozen=True)
class Identifiers:
    """What the training table shows.

    Attributes:
        left_out: The inputs that identify entities or count rows.
        groups: The column of entities that a split should keep together. There are several if
            none of them contains the others.
    """

    left_out: list[str]
    groups: list[str]

    @classmethod
    def of(cls, table: "LongTable", listed: Collection[str], asks: bool) -> "Identifiers":
        """The `listed` inputs stay. If `asks`, a column that may be a category is refused."""
        static = dict(_static_columns(table))
        inputs = [name for name in table.inputs if name not in listed]
        counters = [name for name in inputs if _is_counter(table, name, static.get(name))]
        if table.tags is None and len(table.inputs) == 1:
            counters = []  # It is the series to forecast.
        judged = {n: c for n, c in static.items() if n not in listed or names_entity(n)}
        found = dict(_entities(table, judged, counters))
        for name in inputs:
            if asks and found.get(name) == Evidence.OPEN:
                raise SeqexpError(
                    f"In {table.name}, {name} may identify an entity, such as a patient, whose "
                    f"sequences must share a split. If so, set 'dataset.columns.group={name}'. If "
                    f"it is an input, such as a ward, set 'dataset.columns.static=[{name}]'."
                )
        found = {name: evidence for name, evidence in found.items() if evidence > Evidence.OPEN}
        # A patient's weight may tell patients apart, and is still a measurement.
        entities = [name for name in found if not _has_fractions(static[name])]
        left_out = [name for name in inputs if name in counters or name in entities]
        shared = {n: e for n, e in found.items() if _count(static[n]) < is_present(static[n]).sum()}
        return cls(left_out, _widest(shared, static))


def _static_columns(table: "LongTable") -> Iterator[tuple[str, LabelColumn]]:
    """Each sequence's value, for the columns that never change within a sequence."""
    follows = table.sequences.follows[1:_GLANCE]
    for name, column in (table.others() | table.inputs).items():
        head = column[:_GLANCE]
        present = is_present(head)
        if not (np.diff(_keys(head)) != 0)[follows & present[1:] & present[:-1]].any():
            values, differs = table.sequences.constant(column[:])
            if not differs.any():
                yield name, values


def _entities(
    table: "LongTable", static: dict[str, LabelColumn], counters: Collection[str]
) -> Iterator[tuple[str, Evidence]]:
    """Once entities are known, each gives one label, so that its age is not taken for its id."""
    labels = np.full(len(table.sequences), -1)
    if table.tags is not None:
        first = table.tags[table.sequences.first(is_present(table.tags))]
        labels = np.where(is_present(first), Categorical.of(first).codes, -1)
    if table.groups is not None:
        labels = _one_for_each(Categorical.of(table.groups), labels)

    def precedence(name: str) -> tuple[bool, int, bool]:
        return not names_entity(name), -_count(static[name]), _has_fractions(static[name])

    for name in sorted(static, key=precedence):
        evidence = evidence_for(name, static[name], labels)
        if name in counters:
            evidence = max(evidence, Evidence.COUNT)
        if evidence > Evidence.OPEN:
            labels = _one_for_each(static[name], labels)
        yield name, evidence


def _one_for_each(entities: LabelColumn, labels: np.ndarray) -> np.ndarray:
    kept = ~is_present(entities)
    kept[np.unique(_keys(entities), return_index=True)[1]] = True
    return np.where(kept, labels, -1)


def _widest(found: dict[str, Evidence], static: dict[str, LabelColumn]) -> list[str]:
    """Of the columns with the best evidence, that which holds the others, as households do."""
    best = max(found.values(), default=Evidence.NONE)
    names = [name for name in found if found[name] == best]
    for wide in sorted(names, key=lambda name: _count(static[name])):
        if all(_lies_within(static[name], static[wide]) for name in names):
            return [wide]
    return names if best > Evidence.COUNT else names[:1]


def _lies_within(narrow: LabelColumn, wide: LabelColumn) -> bool:
    known = is_present(narrow) & is_present(wide)
    return _combinations(narrow[known], wide[known]) == _count(narrow[known])


def _is_counter(table: "LongTable", name: str, static: LabelColumn | None) -> bool:
    """Whole numbers that rise or fall through the file, or that number its rows in any order."""
    head = table.inputs[name][:_GLANCE]
    if isinstance(head, Categorical) or _has_fractions(head) or names_category(name):
        return False
    values = table.inputs[name][:]
    if not ((values % 1 == 0) & (np.abs(values) < LONGEST_NUMBER)).all():
        return False
    starts = table.sequences.offsets[:-1]
    in_file = np.minimum.reduceat(table.sequences.order, starts).argsort()
    spans = np.column_stack([f.reduceat(values, starts)[in_file] for f in (np.minimum, np.maximum)])
    for steps in (np.diff(spans.ravel()), np.diff(spans[::-1].ravel())):
        if (steps >= 0).all() and np.count_nonzero(steps) + 1 >= MANY:
            return True
    if static is None and len(np.unique(head)) < len(head):
        return False
    distinct, counts = np.unique(values if static is None else spans[:, 0], return_counts=True)
    if len(distinct) < MANY or counts.min() < counts.max():
        return False
    width = np.ptp(distinct) / np.gcd.reduce(np.diff(distinct).astype(np.int64))
    # Measurements as close together would coincide about ten times. One rising series need not.
    return bool(width < len(distinct) or (len(starts) >= MANY and width < len(distinct) ** 2 / 20))


def require_one_series_each(table: "LongTable", listed: Collection[str]) -> None:
    """Refuse an id whose rows are several series, with the same times and another key."""
    if table.times is None:
        return
    sequences = table.sequences
    tied = table.times.ties() & sequences.follows
    ties = np.add.reduceat(tied, sequences.offsets[:-1], dtype=np.int64)
    worst = int(ties.argmax())
    span = slice(sequences.offsets[worst], sequences.offsets[worst + 1])
    rows = sequences.lengths[worst]
    if ties[worst] < max(_TIES, rows / 5):
        return
    moments = (~tied[span]).cumsum()
    # A series has rows at half of the times or more, which the items of a basket do not.
    most = min(2 * rows / moments[-1], rows / 3)
    columns = {name: column[span] for name, column in table.inputs.items() if name not in listed}
    columns = {name: column for name, column in columns.items() if 1 < _count(column) <= most}
    for names in (*combinations(columns, 1), *combinations(columns, 2)):
        keys = [columns[name] for name in names]
        if _combinations(*keys) <= most and _combinations(moments, *keys) == rows:
            ids = ",".join(name.strip() for name in (*table.layout.ids, *names))
            raise SeqexpError(
                f"In {table.name}, {table.ids[worst]} has several rows at each time, one for each "
                f"{' and '.join(names)}. If those are separate series, set "
                f"'dataset.columns.id=[{ids}]'. If they name the measurements of one series, set "
                f"dataset.columns.name={names[0]} and dataset.columns.value. To keep the rows as "
                f"they are, set 'dataset.columns.categorical=[{','.join(names)}]'."
            )


def _keys(column: LabelColumn) -> np.ndarray:
    return column.codes if isinstance(column, Categorical) else column


def _count(column: LabelColumn) -> int:
    """The number of distinct values."""
    return len(np.unique(_keys(column)[is_present(column)]))


def _combinations(*columns: LabelColumn) -> int:
    """The number of distinct rows that these columns make."""
    codes = np.zeros(len(columns[0]), np.int64)
    for column in columns:
        more = np.unique(_keys(column), return_inverse=True)[1]
        distinct, codes = np.unique(codes << 32 | more, return_inverse=True)
    return len(distinct)


def _has_fractions(column: LabelColumn) -> bool:
    return not isinstance(column, Categorical) and bool((column % 1 > 0).any())
