"""Parquet files, read in batches. Arrow is imported only when one is opened."""

import json
from collections.abc import Container, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqexp.data import limits
from seqexp.data.io.files import reading
from seqexp.errors import SeqexpError


def parquet_header(path: Path) -> list[str]:
    with open_parquet(path) as file:
        return list(file.schema_arrow.names)


def parquet_rows(
    path: Path, names: Mapping[str, str], lists: Container[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """The cells of `parquet_columns`, row by row and as stripped text."""
    for numbers, columns in parquet_columns(path, names, lists):
        with reading(path, "Parquet file"):
            cells = [map(str.strip, as_text(column).to_pylist()) for column in columns.values()]
        rows = (dict(zip(names, row, strict=True)) for row in zip(*cells, strict=True))
        yield from enumerate(rows, numbers.start)


def parquet_columns(
    path: Path, names: Mapping[str, str], lists: Container[str]
) -> Iterator[tuple[range, dict[str, Any]]]:
    """Each batch's row numbers, counted from 1, and an Arrow array for each role in `names`."""
    first = 1
    for batch in parquet_batches(path, list(names.values())):
        with reading(path, "Parquet file"):
            columns = {r: _converted(path, n, batch[n], r in lists) for r, n in names.items()}
        yield range(first, first + len(batch)), columns
        first += len(batch)


def parquet_batches(path: Path, columns: list[str], size: int = 1 << 16) -> Iterator[Any]:
    """Arrow's batches of at most `size` rows, once the file's header is found within the limits."""
    with open_parquet(path) as file:
        about, columns = file.metadata, list(dict.fromkeys(columns))
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        rows = max(about.num_rows, sum(group.num_rows for group in groups))
        limits.check_claim(path, f"{rows:,} rows", (rows, len(columns)), 8)
        limits.check_claim(path, "its pages", [sum(g.total_byte_size for g in groups)], 1)
        # Arrow keeps what it has read of earlier row groups, unless each is asked for alone.
        for number in range(len(groups)):
            yield from file.iter_batches(size, [number], columns)


def _converted(path: Path, name: str, column: Any, lists: bool) -> Any:
    """Numbers and timestamps as they are, durations in seconds, and anything else as text."""
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.dictionary_decode()
    kind = column.type
    if lists and (pa.types.is_list(kind) or pa.types.is_large_list(kind)):
        sets = [json.dumps(list(map(str, cell or []))) for cell in column.to_pylist()]
        return pa.array(sets, pa.string())
    if pa.types.is_duration(kind):
        return pa.array(column.to_pandas().dt.total_seconds())
    if pa.types.is_integer(kind) or pa.types.is_timestamp(kind) or kind in ("float", "double"):
        return column
    try:
        return as_text(column)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise SeqexpError(
            f"{path}: the column {name} holds {kind}. Give each cell one number, date or text, or "
            "leave the column out."
        ) from error


def as_text(column: Any) -> Any:
    """An Arrow array of text, which is empty for null and NaN.

    Arrow spells a float with the fewest digits that give it back, so nothing is lost.
    """
    import pyarrow as pa

    if pa.types.is_floating(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)
    column = column.cast(pa.string())
    return column.fill_null("") if column.null_count else column


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        reading(path, "Parquet file"),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        yield file
