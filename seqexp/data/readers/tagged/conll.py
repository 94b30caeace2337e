"""Files with a word on each line and a blank line after each sentence: CoNLL-U, and plain columns.

CoNLL-U is described at https://universaldependencies.org/format.html.
"""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path

from seqexp.data.formats.files import lines_of
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, alternatives

Column = str | None
"""A name, or a number that counts from 1 or, if it is negative, from the end."""

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_WORD_NAMES = ("form", "word", "token", "words", "tokens")
_TAG_NAMES = ("upos", "tag", "label", "ner", "pos", "tags", "labels")
_NO_WORD = re.compile(r"\d+[-.]\d+")
"""The ids of multiword ranges and of empty nodes."""
_SETTING = re.compile(r"#\s*([\w. ]+?)\s*=\s+(.*)")
_SAMPLE = 2000


def _cells(line: str) -> list[str]:
    """Nothing is quoted. Only tabs or plain spaces divide, so a word may be a no-break space."""
    line = line.rstrip(" \t\r\n")
    cells = line.split("\t") if "\t" in line else line.split(" ")
    return [cell.strip(" ") for cell in cells] if "\t" in line else list(filter(None, cells))


@dataclass(frozen=True)
class ConllFile:
    path: Path
    encoding: str
    word: Column = None
    tag: Column = None

    @cached_property
    def _sample(self) -> list[list[str]]:
        """The first lines that are surely rows."""
        rows = (_cells(line) for line in lines_of(self.path, self.encoding))
        return list(
            islice((r for r in rows if r and not r[0].startswith(("#", "-DOCSTART-"))), _SAMPLE)
        )

    @cached_property
    def _width(self) -> int:
        return Counter(map(len, self._sample)).most_common(1)[0][0] if self._sample else 0

    @cached_property
    def _header(self) -> list[str] | None:
        first = [cell.lower() for cell in self._sample[0]]
        return first if set(first) & set(_WORD_NAMES) and set(first) & set(_TAG_NAMES) else None

    @cached_property
    def _numbered(self) -> bool:
        """Whether the first column numbers each sentence's words."""
        rows = self._sample[self._header is not None :]
        ids = (row[0].isdecimal() or _NO_WORD.fullmatch(row[0]) for row in rows)
        return self._width > 2 and all(ids)

    @cached_property
    def names(self) -> list[str]:
        """Of the columns, where the format or the file gives them."""
        setting = _SETTING.match(next(lines_of(self.path, self.encoding), ""))
        if setting and setting[1] == "global.columns":
            return setting[2].lower().split()
        return self._header or (list(_CONLLU) if self._numbered and self._width == 10 else [])

    @property
    def has_columns(self) -> bool:
        """False for a text with a sentence on each line."""
        if self.path.suffix.lower() != ".txt":
            return True
        lines = list(islice(lines_of(self.path, self.encoding), _SAMPLE))
        divided = self._width == 1 or any("\t" in line or line.isspace() for line in lines[:-1])
        return divided and all(len(row) == self._width for row in self._sample)

    def _place(self, role: str, given: Column, usual: tuple[str, ...], otherwise: int) -> int:
        if given is None:
            return next((self.names.index(n) for n in usual if n in self.names), otherwise)
        if given.lower() in self.names:
            return self.names.index(given.lower())
        if re.fullmatch(r"-?[0-9]+", given) and 0 < abs(number := int(given)) <= self._width:
            return number - 1 if number > 0 else self._width + number
        named = f" {alternatives(given, self.names)}" if self.names else ""
        raise SeqexpError(
            f"dataset.columns.{role}={given}, but {self.path} has the columns 1 to "
            f"{self._width}.{named}"
        )

    def records(self, split: str, notes: Counter[str], needs_tags: bool = True) -> Iterator[Record]:
        """A record's data is its words. A tag of `_`, which CoNLL-U has for none, is empty."""
        if not self._sample:
            raise SeqexpError(f"{self.path} has no words. Fill it or remove it.")
        word = self._place(
            "word", self.word if self._width > 1 else None, _WORD_NAMES, self._numbered
        )
        tag = self._place("tag", self.tag if self._width > 1 else None, _TAG_NAMES, self._width - 1)
        if needs_tags and tag == word:
            raise SeqexpError(
                f"{self.path} has no column of tags beside its words. Give each word a line with "
                "its tag, and end each sentence with a blank line."
            )
        name = self.path.name if needs_tags else str(self.path)
        for number, (rows, settings, document) in enumerate(self._sentences(notes), 1):
            tags = [row[tag] if row[tag] != "_" or not self.names else "" for row in rows]
            yield Record(
                id=settings.get("sent_id") or f"{name}:{number}",
                data=[row[word] for row in rows],
                split=split,
                group=f"{name}:{document}" if document else None,
                tags=tags if tag != word else None,
            )

    def _sentences(
        self, notes: Counter[str]
    ) -> Iterator[tuple[list[list[str]], dict[str, str], int]]:
        """Each one's rows, the settings in its comments, and the number of its document."""
        document, lines = 0, enumerate(lines_of(self.path, self.encoding), 1)
        for _, block in groupby(lines, lambda pair: not _cells(pair[1])):
            rows: list[list[str]] = []
            settings: dict[str, str] = {}
            for number, line in block:
                cells, setting = _cells(line), _SETTING.match(line)
                if not cells or [cell.lower() for cell in cells] == self._header:
                    continue
                if cells[0] == "-DOCSTART-":
                    document += 1
                elif line.startswith("#") and self._is_comment(line, setting is not None):
                    document += bool(re.match(r"#\s*newdoc", line))
                    settings |= {setting[1]: setting[2].strip()} if setting else {}
                elif len(cells) != self._width or not all(cells[:2]):
                    raise SeqexpError(
                        f"{self.path}, line {number} has {len(list(filter(None, cells)))} filled "
                        f"column(s), and most lines have {self._width}. Give each word a line, "
                        "with tabs between the columns if a word holds a space."
                    )
                elif self._numbered and _NO_WORD.fullmatch(cells[0]):
                    notes["multiword ranges and empty nodes passed over"] += 1
                else:
                    rows.append(cells)
            if rows:
                yield rows, settings, document

    def _is_comment(self, line: str, is_setting: bool) -> bool:
        """A word may begin with # too, as a hashtag does, and then its line has all the columns."""
        return (
            self._numbered or (is_setting and "\t" not in line) or len(_cells(line)) != self._width
        )
