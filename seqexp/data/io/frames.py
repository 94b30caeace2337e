"""A DataFrame as a table's file, so that it is read exactly as a saved one would be."""

import tempfile
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.io.headers import locate
from seqexp.data.record import Record
from seqexp.errors import SeqexpError


def is_frame(value: Any) -> bool:
    return hasattr(value, "to_parquet")


def records_in(
    frame: Any, name: str, read: Callable[[Path], Iterable[Record]], ids: Sequence[str] = ()
) -> list[Record]:
    """Read a frame as a file. Records and messages name the frame, and not that file.

    Args:
        ids: As for `write_frame`.
    """
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, f"{name}.parquet")
        write_frame(frame, name, path, ids)
        try:
            records = list(read(path))
        except SeqexpError as error:
            raise SeqexpError(str(error).replace(str(path), f"DataFrame {name}")) from error
    return [replace(record, id=record.id.replace(str(path), name)) for record in records]


def write_frame(frame: Any, name: str, path: Path, ids: Sequence[str] = ()) -> None:
    """Save a frame. Without a column of one of these `ids`, it is one sequence called `name`."""
    frame = frame.reset_index([n for n in frame.index.names if n not in (None, *frame.columns)])
    frame = frame.rename(columns=str)
    if frame.columns.has_duplicates:
        twice = frame.columns[frame.columns.duplicated()][0]
        raise SeqexpError(f"DataFrame {name} has two columns named {twice}. Rename one.")
    if ids and not locate(f"DataFrame {name}", list(frame.columns), {"id": ids}):
        frame = frame.assign(**{ids[0]: name})
    # Categories may be of any type, such as the intervals of `pd.cut`.
    for column in frame.columns[frame.dtypes == "category"]:
        if frame[column].cat.categories.dtype.kind == "O":
            frame[column] = frame[column].astype(object)
    for column in frame.columns[frame.dtypes == "object"]:
        frame[column] = frame[column].map(_as_cell, na_action="ignore")
    try:
        frame.to_parquet(path, index=False)
    except (ValueError, TypeError, NotImplementedError) as error:
        causes = ". ".join(map(str, error.args))
        raise SeqexpError(
            f"DataFrame {name} has a column that Parquet cannot hold: {causes}. Convert it to "
            "numbers or text."
        ) from error


def _as_cell(value: Any) -> Any:
    """Arrow refuses a column that has both numbers and text."""
    if isinstance(value, set | frozenset):
        return sorted(map(str, value))
    return list(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else str(value)
