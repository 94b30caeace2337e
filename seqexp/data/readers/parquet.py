"""Parquet files, as the columns of text that any other table gives."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    import pandas as pd


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def parquet_header(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(file.schema_arrow.names)


def parquet_blocks(path: Path, names: Mapping[str, str], rows: int) -> Iterator["pd.DataFrame"]:
    """`names` has each role's column. Rows count from 1."""
    import pandas as pd

    with _opened(path) as file:
        first = 1
        for batch in file.iter_batches(rows, columns=list(dict.fromkeys(names.values()))):
            texts = {role: _texts(path, name, batch[name]) for role, name in names.items()}
            yield pd.DataFrame(texts, range(first, first + len(batch)), dtype=object)
            first += len(batch)


def _texts(path: Path, name: str, column: Any) -> list[str]:
    """Arrow spells a float with the fewest digits that give it back, so nothing is lost."""
    import pyarrow as pa

    if pa.types.is_duration(column.type):
        column = pa.array(column.to_pandas().dt.total_seconds())
    try:
        return [(text or "").strip() for text in column.cast(pa.string()).to_pylist()]
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise SeqexpError(
            f"{path}: the column {name} holds {column.type}. Give each cell one number, date or "
            "text, or leave the column out."
        ) from error


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise SeqexpError(
            f"Reading {path} needs pyarrow: pip install 'seqexp[parquet]'."
        ) from error
    try:
        with pq.ParquetFile(path) as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise SeqexpError(f"Cannot read {path} as Parquet: {error}") from error
