"""Predictions and test outputs, which are nested JSON objects, as one flat sheet."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from seqexp.reporting.formats import csv_sheet, verbatim
from seqexp.runs.directory import plain, to_json
from seqexp.runs.resume import flatten


def prediction_sheet(lines: Iterable[Mapping[str, Any]]) -> str:
    """The lines as CSV. A nested key is a dotted column, and any list that is left is JSON."""
    rows = (row for line in lines for row in _rows(flatten(plain(line))))
    cells = [{k: to_json(v) if isinstance(v, list) else v for k, v in row.items()} for row in rows]
    return csv_sheet(cells, verbatim)


def _rows(line: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """A prediction that is all lists, in order of time, has a row for each of their entries."""
    lists = {key: value for key, value in line.items() if key != "id"}
    lengths = {len(value) if isinstance(value, list) else 0 for value in lists.values()}
    if len(lengths) != 1 or 0 in lengths:
        yield line
        return
    for position, entries in enumerate(zip(*lists.values(), strict=True), 1):
        cells = flatten(dict(zip(lists, entries, strict=True)))
        yield {"id": line["id"], "position": position, **cells}
