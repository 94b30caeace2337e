"""A DataFrame as a table's file, so that it is read exactly as a saved one would be."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqexp.data.formats.tables import locate
from seqexp.errors import SeqexpError


@contextmanager
def as_file(frame: Any, name: str, ids: Sequence[str]) -> Iterator[Path]:
    """A frame without a column of one of these `ids` is one sequence, which is called `name`."""
    frame = frame.reset_index([n for n in frame.index.names if n not in (None, *frame.columns)])
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise SeqexpError(f"DataFrame {name} has two columns named {twice}. Rename one.")
    if ids and not locate(f"DataFrame {name}", list(frame.columns), {"id": ids}):
        frame = frame.assign(**{ids[0]: name})
    for column in frame.columns[frame.dtypes == "object"]:
        frame[column] = frame[column].map(_as_cell, na_action="ignore")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.parquet")
        try:
            frame.to_parquet(path, index=False)
            yield path
        except SeqexpError as error:
            raise SeqexpError(str(error).replace(str(path), f"DataFrame {name}")) from error


def _as_cell(value: Any) -> Any:
    """Arrow refuses a column that has both numbers and text."""
    return list(map(str, value)) if isinstance(value, list) else str(value)
