"""The sequences in one file: its lines, its rows' texts, all of its text, or its ids."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.io.files import lines_of, open_text, reading, uncompressed, zero_byte
from seqexp.data.io.headers import locate
from seqexp.data.io.json_lines import json_objects, refuse_surrogates
from seqexp.data.io.parquet import parquet_batches, parquet_header
from seqexp.data.io.split_names import split_named
from seqexp.data.readers.text import passages
from seqexp.data.readers.text.layout import WIKITEXT
from seqexp.data.readers.text.passages import Passage, in_parts
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, some

_PASSAGE_LINES = 20
_PARQUET_ROWS = 256
_HEADERS = {20240520: "uint16", 20240801: "uint32"}
"""llm.c's token files begin with 256 integers: one of these, a version, and the count of ids."""


@dataclass(frozen=True)
class TextFile:
    """`name` begins its sequences' ids. Unless it is read `verbatim`, text is put in NFC."""

    path: Path
    name: str
    split: str
    encoding: str
    verbatim: bool
    notes: Counter[str]

    def lines(self, skip_blank: bool) -> Iterator[Record]:
        def record(number: int, line: str) -> Record:
            text = line.removesuffix("\n") if self.verbatim else unicodedata.normalize("NFC", line)
            return Record(f"{self.name}:{number}", text, self.split, self._passage(number))

        def taken() -> list[Record]:
            self.notes["blank lines " + ("skipped" if skip_blank else "kept")] += len(blanks)
            return [] if skip_blank else blanks

        blanks: list[Record] = []
        has_text, newline = False, "\n" if self.verbatim else None
        for number, line in enumerate(lines_of(self.path, self.encoding, newline), 1):
            if line.isspace():
                blanks.append(record(number, line if self.verbatim else ""))
                continue
            if blanks:
                yield from taken()
                blanks = []
            has_text = True
            yield record(number, line)
        self._require(has_text)
        # Blank lines at the end are an editor's, except that WikiText's counts include them.
        if self.verbatim or uncompressed(self.path).suffix.lower() in WIKITEXT:
            yield from taken()

    def document(self) -> Iterator[Record]:
        has_text = False
        with open_text(self.path, self.encoding, newline="") as file:
            for part in in_parts(self.name, iter(lambda: file.read(passages.SIZE), "")):
                (text,) = part.texts
                if "\0" in text:
                    raise zero_byte(self.path)
                has_text = has_text or bool(text.strip())
                yield Record(self.name, replace(part, texts=[self._normal(text)]), self.split)
        self._require(has_text)

    def json_rows(self, column: str, skip_empty: bool) -> Iterator[Record]:
        def rows() -> Iterator[tuple[int, Any, Any]]:
            keys, names = None, {}
            for number, item in json_objects(self.path, self.encoding):
                if keys != item.keys():
                    keys = item.keys()
                    names = _columns(f"{self.path}, row {number},", [*keys], column)
                yield number, item[names["text"]], item.get(names.get("split", "split"))

        return self._documents(rows(), column, skip_empty)

    def parquet_rows(self, column: str, skip_empty: bool) -> Iterator[Record]:
        def rows() -> Iterator[tuple[int, Any, Any]]:
            names, number = _columns(self.path, parquet_header(self.path), column), 0
            for batch in parquet_batches(self.path, [*names.values()], _PARQUET_ROWS):
                with reading(self.path, "Parquet file"):
                    table = batch.to_pylist()
                for row in table:
                    number += 1
                    yield number, row[names["text"]], row.get(names.get("split"))

        return self._documents(rows(), column, skip_empty)

    def _documents(
        self, rows: Iterator[tuple[int, Any, Any]], column: str, skip_empty: bool
    ) -> Iterator[Record]:
        has_text = False
        for number, text, cell in rows:
            if not isinstance(text := "" if text is None else text, str):
                raise SeqexpError(
                    f"{self.path}, row {number}: {column} is a {type(text).__name__}, not a text. "
                    "Name the right column with dataset.text_column=NAME."
                )
            refuse_surrogates(text, column, self.path, number)
            has_text = has_text or bool(text)
            if skip_empty and not text:
                self.notes["rows without text skipped"] += 1
                continue
            split, name = self.split, f"{self.name}:{number}"
            if cell:
                split = split_named(str(cell), f"{self.path}, row {number}", split)
            group = name if number <= passages.SINGLES else self._passage(number) + "+"
            yield Record(name, self._normal(text), split, group)
        self._require(has_text)

    def ids(self, dtype: str) -> Iterator[Record]:
        """Little-endian integers, as nanoGPT writes them."""
        with reading(self.path, "token file"), self.path.open("rb") as file:
            size, header = self.path.stat().st_size, file.read(1024)
            start, claimed = 0, None
            if len(header) == 1024 and (words := np.frombuffer(header, "<i4"))[0] in _HEADERS:
                start, dtype, claimed = 1024, _HEADERS[words[0]], words[2]
            kind = np.dtype(dtype).newbyteorder("<")
            count, rest = divmod(size - start, kind.itemsize)
            if rest or claimed not in (None, count):
                raise SeqexpError(
                    f"{self.path} has {size:,} bytes, which does not fit ids of {dtype}. Copy it "
                    "again if it is cut off, or set dataset.token_dtype."
                )
            self._require(count > 0)
            file.seek(start)
            for first in range(0, count, passages.SIZE):
                ids = np.frombuffer(file.read(passages.SIZE * kind.itemsize), kind)
                if not first and len(ids) > 100 and ids.any() and not ids[1::2].any():
                    raise SeqexpError(
                        f"Every second id in {self.path} is 0, so they seem to be wider than "
                        f"{dtype}. Set dataset.token_dtype to the type that they were saved in."
                    )
                yield Record(self.name, Passage([self.name], [ids], first > 0, False), self.split)

    def _passage(self, number: int) -> str:
        return f"{self.name}:{(number - 1) // _PASSAGE_LINES}"

    def _normal(self, text: str) -> str:
        return text if self.verbatim else unicodedata.normalize("NFC", text)

    def _require(self, has_text: bool) -> None:
        if not has_text:
            raise SeqexpError(f"{self.path} has no text. Fill it or remove it.")


def _columns(place: object, header: list[str], text: str) -> dict[str, str]:
    """The names of the text's column, and of the split's if there is one."""
    found = locate(place, header, {"text": [text], "split": ["split"]})
    if "text" not in found:
        raise SeqexpError(
            f"{place} has no column named {text}; found {some(map(repr, header), 12) or 'none'}. "
            "Name the right one with dataset.text_column=NAME."
        )
    return {role: header[position] for role, position in found.items()}
