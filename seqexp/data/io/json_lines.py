"""JSON Lines, with an object on each line."""

import json
import re
from collections.abc import Container, Iterable, Iterator
from functools import lru_cache
from pathlib import Path

from seqexp.data.io.files import lines_of
from seqexp.data.io.headers import Columns, names_of, require
from seqexp.errors import SeqexpError

TOO_DEEP = "is nested beyond the limit, which is Python's for recursion"

# Numbers stay as they were written, as in any other table. Python writes NaN for what is missing.
_DECODER = json.JSONDecoder(
    parse_int=str, parse_float=str, parse_constant=lambda name: None if name == "NaN" else name
)
_SURROGATE = re.compile("[\ud800-\udfff]")


def json_header(path: Path, encoding: str) -> list[str]:
    return list({key: None for _, item in json_objects(path, encoding) for key in item})


def json_rows(
    path: Path, required: Columns, columns: Columns, encoding: str, lists: Container[str]
) -> Iterator[tuple[int, dict[str, str]]]:
    """Each line's number, and the text of each role that it has."""
    return rows_of_objects(path, json_objects(path, encoding), required, columns, lists)


def rows_of_objects(
    path: Path,
    objects: Iterable[tuple[int, dict[str, object]]],
    required: Columns,
    columns: Columns,
    lists: Container[str],
) -> Iterator[tuple[int, dict[str, str]]]:
    """As `json_rows`, for numbered objects that have been read from the file."""

    @lru_cache
    def names_in(keys: tuple[str, ...]) -> dict[str, str]:
        require(f"{path}, row {number},", keys, required)
        return names_of(path, keys, columns)

    for number, item in objects:
        names = names_in(tuple(item)).items()
        yield number, {r: _text(item[n], n, path, number, r in lists) for r, n in names}


def _text(value: object, name: str, path: Path, number: int, lists: bool) -> str:
    if isinstance(value, list) and lists and all(isinstance(item, str) for item in value):
        return json.dumps(value)
    if isinstance(value, list | dict):
        raise SeqexpError(
            f"{path}, row {number}: {name} is a list or an object. Give each cell one number, "
            "date or text, or leave the column out."
        )
    text = "" if value is None else str(value).strip()
    refuse_surrogates(text, name, path, number)
    return text


def refuse_surrogates(text: str, name: str, path: Path, number: int) -> None:
    """JSON allows a lone surrogate, which UTF-8 cannot encode."""
    if not text.isascii() and _SURROGATE.search(text):
        raise SeqexpError(
            f"{path}, row {number}: {name} has half of a character's two \\u escapes. Remove it."
        )


def json_objects(path: Path, encoding: str) -> Iterator[tuple[int, dict[str, object]]]:
    """Each line's number and object. Numbers are given as the text that they were written as."""
    for number, line in enumerate(lines_of(path, encoding), 1):
        try:
            if not line.isspace():
                yield number, {**_DECODER.decode(line)}
        except RecursionError as error:
            raise SeqexpError(f"{path}, row {number} {TOO_DEEP}.") from error
        except (ValueError, TypeError) as error:
            raise SeqexpError(
                f"{path}, row {number}: not a JSON object. Write one object on each line."
            ) from error
