"""Parquet files, read in batches. Arrow is imported only when one is opened."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from seqexp.data import limits
from seqexp.data.io.files import reading


def parquet_header(path: Path) -> list[str]:
    with open_parquet(path) as file:
        return list(file.schema_arrow.names)


def parquet_batches(path: Path, columns: list[str], size: int = 1 << 16) -> Iterator[Any]:
    """Arrow's batches of at most `size` rows, once the file's header is found within the limits."""
    with open_parquet(path) as file:
        about = file.metadata
        columns = list(dict.fromkeys(columns))
        groups = [about.row_group(number) for number in range(about.num_row_groups)]
        rows = max(about.num_rows, sum(group.num_rows for group in groups))
        limits.check_claim(path, f"{rows:,} rows", (rows, len(columns)), 8)
        limits.check_claim(path, "its pages", [sum(g.total_byte_size for g in groups)], 1)
        # Arrow keeps what it has read of earlier row groups, unless each is asked for alone.
        for number in range(len(groups)):
            yield from file.iter_batches(size, [number], columns)


@contextmanager
def open_parquet(path: Path) -> Iterator[Any]:
    import pyarrow.parquet as pq

    with (
        reading(path, "Parquet file"),
        pq.ParquetFile(path, page_checksum_verification=True) as file,
    ):
        yield file
