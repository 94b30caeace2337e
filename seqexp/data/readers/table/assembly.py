"""One long table from a split's files, rows of name and value, and a second table of labels."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.entities import names_entity
from seqexp.data.io.cells import Decimal, Spellings, is_number
from seqexp.data.io.column import Column
from seqexp.data.io.columnar import ColumnTable, read_columns
from seqexp.data.io.files import uncompressed
from seqexp.data.io.headers import Columns, by_name, locate, names_of, require
from seqexp.data.io.sequences import Clock, keys_in
from seqexp.data.io.table_files import Part
from seqexp.data.io.tables import table_header
from seqexp.data.io.tsf import VALUES
from seqexp.data.readers.table.columns import FILE_NAME, USUAL_NAMES, Layout, TableColumns
from seqexp.data.readers.table.pivot import pivoted
from seqexp.data.readers.table.wide import lengthened, steps_in
from seqexp.errors import SeqexpError, some


@dataclass(frozen=True)
class Assembled:
    """A table with a row for each token, the roles of its columns, and its first file.

    Attributes:
        sparse: Whether it was made from rows of name and value, so that it may lack any column.
    """

    table: ColumnTable
    layout: Layout
    clock: Clock | None
    path: Path
    sparse: bool


@dataclass(frozen=True)
class Assembly:
    """`labels` is the second table. `sets` says that a label may be a list."""

    parts: Sequence[Part]
    choices: TableColumns
    labels: Path | None
    predicting: bool
    sets: bool
    encoding: str
    time_format: str | None
    decimal: Decimal | None
    spellings: Spellings
    notes: Counter[str]
    missing: list[str]
    settled: dict[str, Any]

    def assemble(self) -> Assembled:
        if self.choices.id is False and (len(self.parts) > 1 or self.labels):
            # Each file is a sequence.
            choices = replace(self.choices, id=FILE_NAME)
            return replace(self, parts=_named_for_files(self.parts), choices=choices).assemble()
        path = self.parts[0].path
        required = self.choices.required(labelled=not (self.predicting or self.labels))
        table = None
        try:
            header = self._header(required)
        except SeqexpError as error:
            table = self._lengthened(error)
            header = list(table.columns)
            require(path, header, required)
        keys = names_of(path, header, required)
        ids = self.choices.ids(path, header)
        clock = self._clock(keys, header)

        if self.choices.name:
            assert clock is not None
            table = pivoted(self._read(header, keys), keys, ids, clock)
            header = list(table.columns)
        beside, added, ignored = (
            self._read_labels(self.labels, ids) if self.labels else (None, [], [])
        )
        # Where both tables have a column, that of the second counts.
        replaced = locate(path, header, by_name(added)).values()
        header = [name for index, name in enumerate(header) if index not in replaced]
        layout = self.choices.layout(path, [*header, *added], self.predicting)
        layout = replace(layout, unused=[*layout.unused, *ignored])

        if table is None:
            used = [*layout.roles.values(), *ids, *layout.inputs, *(clock.names if clock else ())]
            entities = [] if self.predicting else [n for n in header if names_entity(n)]
            table = self._read([n for n in used if n not in added], keys, entities)
        if clock and clock.date in layout.inputs and clock.uses_date(table):
            inputs = [name for name in layout.inputs if name != clock.date]
            roles = {"time": clock.date, "clock": clock.parts[0]}
            layout = replace(layout, inputs=inputs, roles=layout.roles | roles)
        if beside:
            table = self._joined(table, ids, beside, added)
        return Assembled(table, layout, clock, path, sparse=bool(self.choices.name))

    def _lengthened(self, error: SeqexpError) -> ColumnTable:
        """The files as a row for each series. `error` says why they are no long table."""
        path = self.parts[0].path
        named = {"id": self.choices.names().get("id", ())}
        try:
            header = self._header(named)  # It may lie below a title.
        except SeqexpError:
            header = self._header({})
        is_long = "time" in names_of(path, header, self.choices.names()) or self.choices.id is False
        if is_long or not (VALUES in header or len(steps_in(header)) > 1):
            raise error
        rows = self._read(header, names_of(path, header, named))
        table = lengthened(rows, self.choices.ids(path, header), header[0], self.missing)
        if table is None:
            advice = "If each row is a series, dataset.columns.id must name each one differently."
            raise SeqexpError(f"{error} {advice}")
        note = "rows read as a whole series each"
        if "@horizon" in rows:
            note += f", for task.horizon={rows['@horizon'].texts.values[0]}"
        self.notes[note] += len(rows.numbers())
        self.settled["wide"] = True
        return table

    def _read(
        self, names: Sequence[str], keys: dict[str, str], entities: Sequence[str] = ()
    ) -> ColumnTable:
        """The `entities` are read too, unless their cells are of a kind that cannot be."""
        if set(entities) - set(names):
            with suppress(SeqexpError):
                return self._read([*names, *entities], keys)
        names = list(dict.fromkeys(names))
        # These tell the header from a title, and no row of JSON may lack them.
        required = by_name(name for role, name in keys.items() if role != "label")
        roles = names_of(self.parts[0].path, names, self.choices.names()) if self.sets else {}
        lists = [roles["label"]] if "label" in roles else []
        return read_columns(self.parts, required, by_name(names), self.encoding, lists)

    def _clock(self, keys: dict[str, str], header: list[str]) -> Clock | None:
        if "time" not in keys:
            return None
        date = None
        if not self.choices.time:
            date = names_of(self.parts[0].path, header, by_name(["date"])).get("date")
        parts = [keys[role] for role in ("time", "clock") if role in keys]
        date = None if date in keys.values() else date
        return Clock(parts, date, self.time_format, self.decimal, self.spellings)

    def _header(self, required: Columns) -> list[str]:
        """The names of all the files' columns."""
        header: list[str] = []
        counts: Counter[str] = Counter()
        for part in self.parts:
            constant = locate(part.path, list(part.constants), required)
            needed = {role: names for role, names in required.items() if role not in constant}
            names = table_header(part.path, needed, self.encoding)
            if all(map(is_number, names)) and not all(map(str.isdecimal, names)):
                raise SeqexpError(
                    f"{part.path} begins with numbers. Put a row of column names above them."
                )
            names += [name for name in part.constants if name not in names]
            if names != header:
                known = names_of(part.path, header, by_name(names))
                names = [known.get(name, name) for name in names]
                header = header + [name for name in names if name not in header]
            counts.update(set(names))
        rare = [name for name in header if counts[name] < len(self.parts)]
        if rare:
            note = f"columns taken as empty in the files that lack them ({some(rare)})"
            self.notes[note] += len(rare)
        return header

    def _read_labels(self, path: Path, ids: list[str]) -> tuple[ColumnTable, list[str], list[str]]:
        """The second table, ids first, and the names of its used columns and of the others.

        The others are not inputs, since they tend to be other outcomes.
        """
        if not ids:
            raise SeqexpError("dataset.labels gives each id a label, so set dataset.columns.id.")
        names = self.choices.names()
        header = table_header(path, {"label": names.get("label", ())}, self.encoding)
        wanted = {role: names[role] for role in names if role in ("label", "split", "group")}
        wanted |= {f"input {name}": (name,) for name in self.choices.inputs()}
        kept = list(names_of(path, header, wanted).values())
        usual = {"id": (ids[0], *USUAL_NAMES["id"], "file")}
        keys = [names_of(path, header, usual).get("id", header[0])]
        if len(ids) > 1:
            keys = self.choices.ids(path, header)
        if keys[0] in kept and len(ids) == 1:
            raise SeqexpError(f"{path} needs a column of ids. Put it first, or name it id.")
        others = [name for name in header if name not in (*keys, *kept)]
        columns = by_name([*keys, *kept, *filter(names_entity, others)])
        lists = kept[:1] if self.sets else []
        table = read_columns([Part(path)], columns, {}, self.encoding, lists)
        return table, [name for name in kept if name not in keys], others

    def _joined(
        self, table: ColumnTable, id_columns: list[str], beside: ColumnTable, added: list[str]
    ) -> ColumnTable:
        """The table, with the columns of the second table for each row's id."""
        names = list(beside.columns)
        key = names[0]
        labelled = keys_in(beside, names[: len(id_columns)])
        ids = keys_in(table, id_columns)
        added = [name for name in names[len(id_columns) :] if name in added or name not in table]
        if self.choices.id == FILE_NAME:
            stems = {part.path.name: uncompressed(part.path).stem for part in self.parts}
            labelled = labelled.map(lambda name: stems.get(name, name))
        repeated = labelled.codes != np.arange(len(labelled))
        beside[key].refuse(repeated, "is in an earlier row too. Give each id one row")
        row_of = {name: row for row, name in enumerate(labelled.values)}
        rows = np.array([row_of.get(name, -1) for name in ids.values])
        if (rows < 0).all():
            raise SeqexpError(
                f"No id of {self.parts[0].path} ({some(ids.values, 3)}) is in the column {key} of "
                f"{self.labels} ({some(labelled.values, 3)}). Put the ids in its first column."
            )
        self.notes["ids without a row in dataset.labels"] += int((rows < 0).sum())

        def column(name: str) -> Column:
            return beside[name].take(rows[ids.codes])

        return replace(table, columns={**table.columns, **{n: partial(column, n) for n in added}})


def _named_for_files(parts: Sequence[Part]) -> list[Part]:
    """A file's name is its id, with as many of its folders as tell it from the others."""
    paths = [uncompressed(part.path).with_suffix("").parts for part in parts]
    for depth in range(1, max(map(len, paths)) + 1):
        ids = ["/".join(path[-depth:]) for path in paths]
        if len(set(ids)) == len(ids):
            pairs = zip(parts, ids, strict=True)
            return [replace(p, constants={**p.constants, FILE_NAME: id_}) for p, id_ in pairs]
    twice = next(id_ for id_, count in Counter(ids).items() if count > 1)
    both = some(part.path for part, id_ in zip(parts, ids, strict=True) if id_ == twice)
    raise SeqexpError(f"{both} would be one sequence. Rename one, or keep a copy elsewhere.")
