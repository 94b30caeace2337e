"""The sequences in one file: its lines, its rows' texts, all of its text, or its ids."""

import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from seqexp.data.io.files import lines_of, open_text, reading, suffix_of, zero_byte
from seqexp.data.io.headers import locate
from seqexp.data.io.json_lines import json_objects, refuse_surrogates
from seqexp.data.io.objects import parquet_objects
from seqexp.data.io.parquet import parquet_header
from seqexp.data.readers.text import batches, splits
from seqexp.data.readers.text.batches import Part, in_parts
from seqexp.data.readers.text.layout import WIKITEXT
from seqexp.data.split_names import split_named
from seqexp.errors import SeqexpError, some

_PASSAGE_LINES = 20
_HEADER_BYTES = 1024
_SAMPLE_BYTES = 1 << 16
_FEWEST_IDS = 50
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

    def lines(self, skip_blank: bool) -> Iterator[Part]:
        blanks: list[Part] = []
        has_text = False
        newline = "\n" if self.verbatim else None
        for number, line in enumerate(lines_of(self.path, self.encoding, newline), 1):
            if number % _PASSAGE_LINES == 1:
                group = self._passage(number)
            is_blank = line.isspace()
            if self.verbatim:
                text = line.removesuffix("\n")
            else:
                text = "" if is_blank else unicodedata.normalize("NFC", line)
            part = Part(f"{self.name}:{number}", text, self.split, group)
            if is_blank:
                blanks.append(part)
                continue
            if blanks:
                yield from self._kept(blanks, skip_blank)
                blanks = []
            has_text = True
            yield part
        self._require(has_text)
        # Blank lines at the end are an editor's, except that WikiText's counts include them.
        if self.verbatim or suffix_of(self.path) in WIKITEXT:
            yield from self._kept(blanks, skip_blank)

    def _kept(self, blanks: list[Part], skip: bool) -> list[Part]:
        self.notes["blank lines skipped" if skip else "blank lines kept"] += len(blanks)
        return [] if skip else blanks

    def document(self) -> Iterator[Part]:
        has_text = False
        with open_text(self.path, self.encoding, newline="") as file:
            blocks = iter(lambda: file.read(batches.SIZE), "")
            for part in in_parts(Part(self.name, "", self.split), blocks):
                if "\0" in part.text:
                    raise zero_byte(self.path)
                has_text |= bool(part.text.strip())
                yield part._replace(text=self._normal(part.text))
        self._require(has_text)

    def rows(self, format_: str, column: str, skip_empty: bool) -> Iterator[Part]:
        """The text of each row of JSON Lines or Parquet. A table's reader would strip it."""
        items = json_objects(self.path, self.encoding)
        if format_ == "parquet":
            names = _columns(self.path, parquet_header(self.path), column)
            items = enumerate(parquet_objects(self.path, list(names.values())), 1)
        has_text = False
        keys: Any = None
        for number, item in items:
            if keys != item.keys():
                keys = item.keys()
                names = _columns(f"{self.path}, row {number},", list(keys), column)
            text = item[names["text"]]
            if not isinstance(text, str | None):
                raise SeqexpError(
                    f"{self.path}, row {number}: {column} is a {type(text).__name__}, not a text. "
                    "Name the right column with dataset.text_column=NAME."
                )
            if text:
                refuse_surrogates(text, column, self.path, number)
                has_text = True
            elif skip_empty:
                self.notes["rows without text skipped"] += 1
                continue
            split = self.split
            if "split" in names and item[names["split"]]:
                split = split_named(str(item[names["split"]]), f"{self.path}, row {number}", split)
            name = f"{self.name}:{number}"
            group = name if number <= splits.SINGLES else self._passage(number) + "+"
            yield Part(name, self._normal(text or ""), split, group)
        self._require(has_text)

    def ids(self, dtype: str | None) -> Iterator[Part]:
        """Little-endian integers. Without a `dtype` they must look like nanoGPT's uint16."""
        with reading(self.path, "token file"), self.path.open("rb") as file:
            size = self.path.stat().st_size
            header = file.read(_HEADER_BYTES)
            start = 0
            claimed = None
            if len(header) == _HEADER_BYTES:
                magic, _, length = np.frombuffer(header, "<i4")[:3]
                if magic in _HEADERS:
                    start, dtype, claimed = _HEADER_BYTES, _HEADERS[magic], length
            file.seek(start)
            dtype = self._checked_dtype(file.read(_SAMPLE_BYTES), dtype)
            kind = np.dtype(dtype).newbyteorder("<")
            count, rest = divmod(size - start, kind.itemsize)
            if rest or claimed not in (None, count):
                raise SeqexpError(
                    f"{self.path} has {size:,} bytes, which does not fit ids of {dtype}. Copy it "
                    "again if it is cut off, or set dataset.token_dtype."
                )
            self._require(count > 0)
            file.seek(start)
            for first in range(0, count, batches.SIZE):
                ids = np.frombuffer(file.read(batches.SIZE * kind.itemsize), kind)
                yield Part(self.name, ids, self.split, continues=first > 0, ends=False)

    def _checked_dtype(self, sample: bytes, given: str | None) -> str:
        dtype = given or "uint16"
        seeming = _seeming_dtype(sample)
        low, high = _alternate(sample, dtype)
        has_gaps = len(low) > _FEWEST_IDS and low.any() and not high.any()
        if seeming != dtype and (given is None or has_gaps):
            raise SeqexpError(
                f"The ids in {self.path} look like {seeming}, and not like {dtype}. Say which "
                f"type they were saved in, as in dataset.token_dtype={seeming}."
            )
        return dtype

    def _passage(self, number: int) -> str:
        return f"{self.name}:{(number - 1) // _PASSAGE_LINES}"

    def _normal(self, text: str) -> str:
        return text if self.verbatim else unicodedata.normalize("NFC", text)

    def _require(self, has_text: bool) -> None:
        if not has_text:
            raise SeqexpError(f"{self.path} has no text. Fill it or remove it.")


def _alternate(sample: bytes, dtype: str) -> np.ndarray:
    """(2, N) the integers at even and at odd positions."""
    kind = np.dtype(dtype).newbyteorder("<")
    return np.frombuffer(sample, kind, len(sample) // (2 * kind.itemsize) * 2).reshape(-1, 2).T


def _seeming_dtype(sample: bytes) -> str:
    """Ids at even and odd positions are alike, and the low and high halves of ids are not."""
    for half, whole in (("uint32", "uint64"), ("uint16", "uint32")):
        low, high = _alternate(sample, half)
        if len(low) >= 8 and low.max() > 256 * int(high.max()):
            return whole
    low, high = _alternate(sample, "uint8").astype(float)
    if len(low) <= _FEWEST_IDS:
        return "uint16"
    error = np.sqrt((low.var() + high.var()) / len(low))
    return "uint8" if abs(low.mean() - high.mean()) < 4 * error else "uint16"


def _columns(place: object, header: list[str], text: str) -> dict[str, str]:
    """The names of the text's column, and of the split's if there is one."""
    found = locate(place, header, {"text": [text], "split": ["split"]})
    if "text" not in found:
        raise SeqexpError(
            f"{place} has no column named {text}; found {some(map(repr, header), 12) or 'none'}. "
            "Name the right one with dataset.text_column=NAME."
        )
    return {role: header[position] for role, position in found.items()}
