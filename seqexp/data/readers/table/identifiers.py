"""The columns that tell rows, series or entities apart, and so are no measurements."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from seqexp.data import entities
from seqexp.data.categorical import Categorical
from seqexp.data.entities import FEW_EACH, MANY, Evidence, count_rows, names_entity
from seqexp.data.labels import LONGEST_NUMBER, LabelColumn, is_present, keys_of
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
        dates_tell_labels: Whether each label has a period of its own, as in a sorted file.
    """

    left_out: list[str]
    groups: list[str]
    dates_tell_labels: bool

    @classmethod
    def of(cls, table: "LongTable", listed: Collection[str], asks: bool) -> "Identifiers":
        """The `listed` inputs stay. Unless `asks`, a column that may be a category is one."""
        static = dict(_static_columns(table))
        labels = _labels(table)
        inputs = [name for name in table.inputs if name not in listed]
        if table.tags is None and len(table.inputs) == 1:
            inputs = []  # It is the series to forecast.
        counters = {name: _counter(table, name, name in static, labels) for name in inputs}
        judged = {n: c for n, c in static.items() if n not in listed or names_entity(n)}
        found = counters | dict(_entities(table, judged, counters, labels))
        doubtful = [n for n in inputs if found[n] == Evidence.OPEN and (asks or counters[n])]
        if doubtful:
            raise _question(table, max(doubtful, key=lambda name: _count(static[name])))
        found = {name: evidence for name, evidence in found.items() if evidence > Evidence.OPEN}
        # A patient's weight may tell patients apart, and is still a measurement.
        measured = [name for name in static if _has_fractions(static[name])]
        left_out = [name for name in inputs if name in found and name not in measured]
        # Where the entity is what is predicted, every split needs each of them.
        shared = [n for n in found if n in static and not entities.are_paired(static[n], labels)]
        groups = _widest({n: found[n] for n in shared if _has_repeats(static[n])}, static)
        return cls(left_out, groups, _follow_in_time(table, labels))


def _question(table: "LongTable", name: str) -> SeqexpError:
    static, ignore = (",".join([*table.layout.lists[kind], name]) for kind in ("static", "ignore"))
    return SeqexpError(
        f"In {table.name}, {name} may be an identifier. If it names an entity, such as a patient, "
        f"whose sequences must share a split, set 'dataset.columns.group={name}'. If it is a "
        f"category or a measurement, set 'dataset.columns.static=[{static}]'. If it only numbers "
        f"the sequences, set 'dataset.columns.ignore=[{ignore}]'."
    )


def _labels(table: "LongTable") -> np.ndarray:
    """Each sequence's first label as a code, or -1. Many numbers count only as low or high."""
    if table.tags is None:
        return np.full(len(table.sequences), -1)
    first = table.tags[table.sequences.first(is_present(table.tags))]
    codes = Categorical.of(first).codes
    if not isinstance(first, Categorical) and _count(first) > MANY:
        codes = first > np.nanmedian(first)
    return np.where(is_present(first), codes, -1)


def _follow_in_time(table: "LongTable", labels: np.ndarray) -> bool:
    """Whether all the sequences of one label end before those of the next begin."""
    known = labels >= 0
    count = len(np.unique(labels[known]))
    if table.times is None or not table.times.dated:
        return False
    if count < 2 or known.sum() < max(MANY, FEW_EACH * count):
        return False
    offsets = table.sequences.offsets
    begins = table.times.values[offsets[:-1]][known]
    ends = table.times.values[offsets[1:] - 1][known]
    order = begins.argsort()
    changes = np.flatnonzero(np.diff(labels[known][order]))
    return len(changes) < count and bool((ends[order][changes] < begins[order][changes + 1]).all())


def _static_columns(table: "LongTable") -> Iterator[tuple[str, LabelColumn]]:
    """Each sequence's value, for the columns that never change within a sequence."""
    follows = table.sequences.follows[1:_GLANCE]
    for name, column in (table.others() | table.inputs).items():
        head = column[:_GLANCE]
        present = is_present(head)
        if not (np.diff(keys_of(head)) != 0)[follows & present[1:] & present[:-1]].any():
            values, differs = table.sequences.constant(column[:])
            if not differs.any():
                yield name, values


def _entities(
    table: "LongTable",
    static: dict[str, LabelColumn],
    counters: dict[str, Evidence],
    labels: np.ndarray,
) -> Iterator[tuple[str, Evidence]]:
    """Once entities are known, each gives one label, so that its age is not taken for its id."""
    if table.groups is not None:
        labels = _one_for_each(Categorical.of(table.groups), labels)

    def precedence(name: str) -> tuple[bool, int, bool]:
        return not names_entity(name), -_count(static[name]), _has_fractions(static[name])

    for name in sorted(static, key=precedence):
        evidence = entities.evidence_for(name, static[name], labels)
        evidence = max(evidence, counters.get(name, Evidence.NONE))
        if evidence > Evidence.OPEN:
            labels = _one_for_each(static[name], labels)
        yield name, evidence


def _one_for_each(groups: LabelColumn, labels: np.ndarray) -> np.ndarray:
    kept = ~is_present(groups)
    kept[np.unique(keys_of(groups), return_index=True)[1]] = True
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
    return count_rows(narrow[known], wide[known]) == _count(narrow[known])


def _counter(table: "LongTable", name: str, is_static: bool, labels: np.ndarray) -> Evidence:
    """Whether an input numbers the rows or the sequences, or tells their place in the file."""
    head = table.inputs[name][:_GLANCE]
    if isinstance(head, Categorical) or entities.names_category(name):
        return Evidence.NONE
    sequences = table.sequences
    steps = np.diff(head)[sequences.follows[1:_GLANCE]]
    is_one_way = not ((steps > 0).any() and (steps < 0).any())
    if not is_one_way and (_has_fractions(head) or _has_repeats(head)):
        return Evidence.NONE
    values = table.inputs[name][:]
    starts = sequences.offsets[:-1]
    in_file = np.minimum.reduceat(sequences.order, starts).argsort()
    spans = np.column_stack([f.reduceat(values, starts)[in_file] for f in (np.fmin, np.fmax)])
    is_sorted = is_one_way and (_rises(spans.ravel()) or _rises(spans[::-1].ravel()))
    if is_sorted and not (is_static or _has_fractions(head)):
        return Evidence.COUNT
    if _is_numbering(spans[:, 0] if is_static else values, is_sorted, len(starts)):
        return Evidence.COUNT
    # A file may be sorted by a measurement too. That matters only if its labels come in blocks.
    ordered = labels[in_file][labels[in_file] >= 0]
    if is_sorted and entities.smoothness(np.arange(len(ordered)), ordered) > 0.8:
        return Evidence.OPEN if is_static else Evidence.COUNT
    return Evidence.NONE


def _rises(values: np.ndarray) -> bool:
    steps = np.diff(values[is_present(values)])
    return bool((steps >= 0).all() and np.count_nonzero(steps) + 1 >= MANY)


def _is_numbering(values: np.ndarray, is_sorted: bool, sequences: int) -> bool:
    """Whether whole numbers seldom recur, and have no gaps or fewer than a measurement would."""
    distinct, counts = np.unique(values[is_present(values)], return_counts=True)
    if len(distinct) < MANY or _has_fractions(distinct) or abs(distinct).max() >= LONGEST_NUMBER:
        return False
    width = np.ptp(distinct) / np.gcd.reduce(np.diff(distinct).astype(np.int64))
    if width < len(distinct):
        return bool(counts.mean() <= FEW_EACH and (is_sorted or counts.min() == counts.max()))
    # Measurements as close together would coincide about ten times. One rising series need not.
    return bool(counts.max() == 1 and sequences >= MANY and width < len(distinct) ** 2 / 20)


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
        if count_rows(*keys) <= most and count_rows(moments, *keys) == rows:
            ids = ",".join(name.strip() for name in (*table.layout.ids, *names))
            raise SeqexpError(
                f"In {table.name}, {table.ids[worst]} has several rows at each time, one for each "
                f"{' and '.join(names)}. If those are separate series, set "
                f"'dataset.columns.id=[{ids}]'. If they name the measurements of one series, set "
                f"dataset.columns.name={names[0]} and dataset.columns.value. To keep the rows as "
                f"they are, set 'dataset.columns.categorical=[{','.join(names)}]'."
            )


def _count(column: LabelColumn) -> int:
    """The number of distinct values."""
    return count_rows(column[is_present(column)])


def _has_repeats(column: LabelColumn) -> bool:
    return bool(_count(column) < is_present(column).sum())


def _has_fractions(column: LabelColumn) -> bool:
    return not isinstance(column, Categorical) and bool((column % 1 > 0).any())
