"""The rows of JSON Lines or Parquet as dicts, for files whose cells are lists or objects."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from seqexp.data.io.files import reading, suffix_of
from seqexp.data.io.json_lines import json_objects
from seqexp.data.io.parquet import parquet_batches, parquet_header
from seqexp.data.io.tables import JSON_LINES, PARQUET_SUFFIXES

NESTED_SUFFIXES = (*JSON_LINES, *PARQUET_SUFFIXES)

_ROWS_AT_ONCE = 256


def objects_in(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, Any]]]:
    """Each row's number and cells."""
    if suffix_of(path) in PARQUET_SUFFIXES:
        return enumerate(parquet_objects(path, parquet_header(path)), 1)
    return json_objects(path, encoding)


def parquet_objects(path: Path, columns: list[str]) -> Iterator[dict[str, Any]]:
    batches = parquet_batches(path, columns, _ROWS_AT_ONCE)
    with reading(path, "Parquet file"):
        yield from chain.from_iterable(batch.to_pylist() for batch in batches)
