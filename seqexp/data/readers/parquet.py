"""Parquet files, as the rows of text that any other table gives."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqexp.data import limits
from seqexp.data.readers.files import reading
from seqexp.errors import SeqexpError

PARQUET_SUFFIXES = (".parquet", ".pq")


def parquet_header(path: Path) -> list[str]:
    with _opened(path) as file:
        return list(file.schema_arrow.names)


def parquet_rows(path: Path, names: Mapping[str, str]) -> Iterator[tuple[int, dict[str, str]]]:
    """`names` has each role's column. Rows count from 1."""
    with _opened(path) as file:
        about, columns = file.metadata, list(dict.fromkeys(names.values()))
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        rows = max(about.num_rows, sum(group.num_rows for group in groups))
        limits.check_claim(path, f"{rows:,} rows", (rows, len(columns)), 8)
        limits.check_claim(path, "its pages", [sum(g.total_byte_size for g in groups)], 1)
        first = 1
        for batch in file.iter_batches(columns=columns):
            texts = zip(*(_texts(path, name, batch[name]) for name in names.values()), strict=True)
            yield from enumerate((dict(zip(names, row, strict=True)) for row in texts), first)
            first += len(batch)


def _texts(path: Path, name: str, column: Any) -> list[str]:
    """Arrow spells a float with the fewest digits that give it back, so nothing is lost."""
    import pyarrow as pa

    if pa.types.is_duration(column.type):
        column = pa.array(column.to_pandas().dt.total_seconds())
    try:
        if pa.types.is_floating(column.type):
            # This makes NaN an empty cell.
            column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
        return [(text or "").strip() for text in column.cast(pa.string()).to_pylist()]
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise SeqexpError(
            f"{path}: the column {name} holds {column.type}. Give each cell one number, date or "
            "text, or leave the column out."
        ) from error


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow.parquet as pq
    except ImportError as error:
        raise SeqexpError(f"Reading {path} needs pyarrow: pip install pyarrow.") from error
    with (
        reading(path, "Parquet file"),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        yield file
