"""One long table from a split's files, rows of name and value, and a second table of labels."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from pathlib import Path

import numpy as np

from seqexp.data import limits
from seqexp.data.io.cells import Decimal, is_number
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable, read_columns
from seqexp.data.io.files import uncompressed
from seqexp.data.io.headers import Columns, locate
from seqexp.data.io.sequences import Clock, Sequences, ids_in, names_in
from seqexp.data.io.table_files import Part
from seqexp.data.io.tables import table_header
from seqexp.data.readers.table.columns import FILE_NAME, Layout, TableColumns
from seqexp.errors import SeqexpError, some

_OF_SEQUENCES = ("label", "split", "group")


@dataclass(frozen=True)
class Assembly:
    """`file_each` says that each file is a sequence. `sets` says that a label may be a list."""

    parts: Sequence[Part]
    choices: TableColumns
    labels: Path | None
    file_each: bool
    predicting: bool
    sets: bool
    encoding: str
    time_format: str | None
    decimal: Decimal | None
    notes: Counter[str]

    def table(self) -> tuple[ColumnTable, Layout, Clock | None]:
        parts, choices, path = self.parts, self.choices, self.parts[0].path
        if self.file_each:
            parts, choices = _named_for_files(parts), replace(choices, id=FILE_NAME)
        required = choices.required(labelled=not (self.predicting or self.labels))
        header = self._header(parts, required)
        keys = {role: header[place] for role, place in locate(path, header, required).items()}
        clock = self._clock(keys, header)
        # These tell the header from a title, and no row of JSON may lack them.
        needed = {name: (name,) for role, name in keys.items() if role != "label"}

        def read(names: Sequence[str]) -> ColumnTable:
            label = locate(path, names, choices.names()).get("label") if self.sets else None
            lists = [] if label is None else [names[label]]
            return read_columns(parts, needed, {n: (n,) for n in names}, self.encoding, lists)

        table, beside, ignored = None, None, list[str]()
        if choices.name:
            table = _widened(read(header), keys, clock)
            header = list(table.columns)
        if self.labels:
            beside, ignored = self._labels(self.labels, keys.get("id"), choices)
            # Those of the second table count, where both have a column.
            replaced = locate(path, header, {name: (name,) for name in list(beside.columns)[1:]})
            header = [name for place, name in enumerate(header) if place not in replaced.values()]
        added = list(beside.columns)[1:] if beside else []
        layout = choices.layout(path, [*header, *added], self.predicting)
        used = dict.fromkeys(
            [*layout.roles.values(), *layout.inputs, *(clock.names if clock else ())]
        )
        table = table or read([name for name in used if name not in added])
        if clock and clock.date in layout.inputs and clock.takes_date(table):
            inputs = [name for name in layout.inputs if name != clock.date]
            roles = {"time": clock.date, "clock": clock.parts[0]}
            layout = replace(layout, inputs=inputs, roles=layout.roles | roles)
        if beside:
            table = self._joined(table, layout.roles["id"], beside)
        return table, replace(layout, unused=[*layout.unused, *ignored]), clock

    def _clock(self, keys: dict[str, str], header: list[str]) -> Clock | None:
        if "time" not in keys:
            return None
        date = None if self.choices.time else locate("", header, {"date": ["date"]}).get("date")
        other = None if date is None or header[date] in keys.values() else header[date]
        parts = [keys[role] for role in ("time", "clock") if role in keys]
        return Clock(parts, other, self.time_format, self.decimal)

    def _header(self, parts: Sequence[Part], required: Columns) -> list[str]:
        """The names of all the files' columns."""
        header: list[str] = []
        counts: Counter[str] = Counter()
        for part in parts:
            constant = locate(part.path, list(part.constants), required)
            needed = {role: names for role, names in required.items() if role not in constant}
            own = table_header(part.path, needed, self.encoding)
            if all(map(is_number, own)) and not all(map(str.isdecimal, own)):
                raise SeqexpError(
                    f"{part.path} begins with numbers. Put a row of column names above them."
                )
            own += [name for name in part.constants if name not in own]
            if own != header:
                known = locate(part.path, header, {name: (name,) for name in own})
                own = [header[known[name]] if name in known else name for name in own]
                header = header + [name for name in own if name not in header]
            counts.update(set(own))
        if rare := [name for name in header if counts[name] < len(parts)]:
            self.notes[f"columns taken as empty in the files that lack them ({some(rare)})"] += len(
                rare
            )
        return header

    def _labels(
        self, path: Path, id_: str | None, choices: TableColumns
    ) -> tuple[ColumnTable, list[str]]:
        """Its ids and the columns that have a role or are listed, and the names of the rest.

        The rest are not inputs, since they tend to be other outcomes.
        """
        if id_ is None:
            raise SeqexpError("dataset.labels gives each id a label, so set dataset.columns.id.")
        names = choices.names()
        header = table_header(path, {"label": names.get("label", ())}, self.encoding)
        wanted = {role: names[role] for role in _OF_SEQUENCES if role in names}
        wanted |= {f"input {name}": (name,) for name in choices.inputs()}
        kept = [header[place] for place in locate(path, header, wanted).values()]
        ids = {"id": (id_, *TableColumns().names()["id"], "file")}
        key = header[locate(path, header, ids).get("id", 0)]
        if key in kept:
            raise SeqexpError(f"{path} needs a column of ids. Put it first, or name it id.")
        columns = {name: (name,) for name in (key, *kept)}
        table = read_columns([Part(path)], columns, {}, self.encoding, kept[:1] * self.sets)
        return table, [name for name in header if name not in columns]

    def _joined(self, table: ColumnTable, id_: str, beside: ColumnTable) -> ColumnTable:
        key, *added = beside.columns
        theirs, ours = names_in(beside[key], "id"), names_in(table[id_], "id")
        if self.file_each:
            files = {part.path.name: uncompressed(part.path).stem for part in self.parts}
            theirs = theirs.map(lambda name: files.get(name, name))
        if (again := theirs.codes != np.arange(len(theirs))).any():
            beside[key].refuse(again, "is in an earlier row too. Give each id one row")
        rows = dict(zip(theirs.values, range(len(theirs)), strict=True))
        found = np.array([rows.get(name, -1) for name in ours.values])
        if (found < 0).all():
            raise SeqexpError(
                f"No id of {self.parts[0].path} ({some(ours.values, 3)}) is in the column {key} of "
                f"{self.labels} ({some(theirs.values, 3)}). Put the ids in its first column."
            )
        self.notes["ids without a row in dataset.labels"] += int((found < 0).sum())
        more = {name: partial(_taken, beside, name, found[ours.codes]) for name in added}
        return replace(table, columns={**table.columns, **more})


def _named_for_files(parts: Sequence[Part]) -> list[Part]:
    """A file's name is its id, with as many of its folders as tell it from the others."""
    paths = [uncompressed(part.path).with_suffix("").parts for part in parts]
    for depth in range(1, max(map(len, paths)) + 1):
        if len(set(ids := ["/".join(path[-depth:]) for path in paths])) == len(ids):
            pairs = zip(parts, ids, strict=True)
            return [replace(p, constants={**p.constants, FILE_NAME: id_}) for p, id_ in pairs]
    twice = next(id_ for id_, count in Counter(ids).items() if count > 1)
    both = some(part.path for part, id_ in zip(parts, ids, strict=True) if id_ == twice)
    raise SeqexpError(f"{both} would be one sequence. Rename one, or keep a copy elsewhere.")


def _taken(table: ColumnTable, name: str, rows: np.ndarray) -> Column:
    return table[name].take(rows)


def _widened(table: ColumnTable, keys: dict[str, str], clock: Clock | None) -> ColumnTable:
    """A row for each id and time, with a column for each name. A repeated name gets a new row."""
    assert clock is not None
    size, names = len(table.numbers()), names_in(table[keys["name"]], "name")
    limits.check_count(table[keys["name"]].place(0), len(names.values), limits.FEATURES, "names")
    ids = ids_in(table[keys["id"]], False).codes if "id" in keys else np.zeros(size, np.int32)
    times = clock.column(table).times(clock.time_format, clock.decimal)
    sequences = clock.sequences(table, ids, times)
    moments = np.empty(size, np.int64)
    moments[sequences.order] = (~(times[sequences.order].ties() & sequences.follows)).cumsum() - 1
    repeats = Sequences.of(np.unique(moments << 32 | names.codes, return_inverse=True)[1], None)
    turns = np.empty(size, np.int64)
    turns[repeats.order] = np.arange(size) - repeats.offsets[repeats.owners()]
    _, firsts, rows = np.unique(moments << 32 | turns, return_index=True, return_inverse=True)
    values = cache(table.columns[keys["value"]])

    def measured(code: int) -> Column:
        sources, own = np.full(len(firsts), -1), np.flatnonzero(names.codes == code)
        sources[rows[own]] = own
        return values().take(sources)

    def shared(name: str) -> Column:
        """Any of the rows that become one may give it, and they must agree."""
        column = table[name]
        texts, filled, sources = column.texts.codes, np.flatnonzero(column.filled()), firsts.copy()
        sources[rows[filled]] = filled
        if name not in (*clock.names, keys.get("id")):
            for row in filled[texts[filled] != texts[sources[rows[filled]]]][:1]:
                problem = (
                    f"is not the {name} of another row with that id and time. Fix it, or leave "
                    f"the column out with dataset.columns.ignore=[{name}]"
                )
                column.refuse(row, problem)
        return column.take(sources)

    others = [name for name in table.columns if name not in (keys["name"], keys["value"])]
    for name in set(others) & set(names.values):
        problem = "is the name of a column too. Rename that column"
        table[keys["name"]].refuse(names.entries() == name, problem)
    columns = {name: partial(shared, name) for name in others}
    for name, code in sorted(zip(names.values, range(size), strict=False)):
        columns[name] = partial(measured, code)
    return ColumnTable(columns, lambda: table.numbers()[firsts])
