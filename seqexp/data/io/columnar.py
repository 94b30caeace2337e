"""A table of any number of files, whose columns are loaded one at a time."""

from bisect import bisect_right
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from seqexp.data.io.class_labels import NO_LABEL, class_names
from seqexp.data.io.column import Column
from seqexp.data.io.headers import Columns, locate
from seqexp.data.io.spill import Spill
from seqexp.data.io.table_files import Part
from seqexp.data.io.tables import no_rows, table_batches


@dataclass(frozen=True)
class ColumnTable:
    """A column is loaded when it is asked for, so a table may be larger than memory.

    Attributes:
        name: Of its files, for messages.
        numbers: Gives each row's number in its file.
        files: The first row of each file, with its `Part`.
    """

    name: str
    columns: Mapping[str, Callable[[], Column]]
    numbers: Callable[[], np.ndarray]
    files: Mapping[int, Part] = field(default_factory=dict)

    def __contains__(self, name: str) -> bool:
        return name in self.columns

    def __getitem__(self, name: str) -> Column:
        return self.columns[name]()

    def files_of(self, rows: np.ndarray) -> np.ndarray | None:
        """The path of each row's file, if there are files."""
        paths = np.array([str(part.path) for part in self.files.values()], object)
        return paths[np.searchsorted([*self.files], rows, "right") - 1] if self.files else None


class _Stored(NamedTuple):
    """A `RowBatch` whose columns may be on disk. It begins at the table's row `start`."""

    path: Path
    start: int
    numbers: range | np.ndarray
    columns: dict[str, Callable[[], pa.Array]]

    def load(self, role: str) -> pa.Array:
        return self.columns[role]() if role in self.columns else pa.repeat("", len(self.numbers))


def read_columns(
    parts: Sequence[Part],
    required: Columns,
    optional: Columns,
    encoding: str,
    lists: Container[str] = (),
) -> ColumnTable:
    """The rows of `table_batches`, one file after another. What a file lacks of a role is empty."""
    columns = {**required, **optional}
    spill = Spill()
    batches: list[_Stored] = []
    files: dict[int, Part] = {}
    size = 0
    for part in parts:
        values = list(part.constants.values())
        indices = locate(part.path, list(part.constants), columns)
        needed = {role: names for role, names in required.items() if role not in indices}
        first = size
        classes = class_names(part.path, columns)
        for batch in table_batches(part.path, needed, columns, encoding, lists=lists):
            if count := len(batch.numbers):
                for role in classes:
                    cells = batch.columns[role]
                    batch.columns[role] = pc.if_else(pc.equal(cells, NO_LABEL), None, cells)
                constants = {role: pa.repeat(values[i], count) for role, i in indices.items()}
                stored = {r: spill.put(c, c.nbytes) for r, c in (constants | batch.columns).items()}
                batches.append(_Stored(part.path, size, batch.numbers, stored))
                files[first] = part
                size += count
    if not batches:
        raise no_rows(parts[0].path)

    def place(row: int) -> str:
        batch = batches[bisect_right(batches, row, key=lambda batch: batch.start) - 1]
        return f"{batch.path}, row {batch.numbers[row - batch.start]}"

    def column(role: str) -> Column:
        return Column.of([batch.load(role) for batch in batches], place)

    def numbers() -> np.ndarray:
        return np.concatenate([np.asarray(batch.numbers, np.int64) for batch in batches])

    found = {role for batch in batches for role in batch.columns}
    loaders = {role: partial(column, role) for role in columns if role in found}
    name = f"{parts[0].path} and the other parts" if len(parts) > 1 else str(parts[0].path)
    return ColumnTable(name, loaders, numbers, files)
