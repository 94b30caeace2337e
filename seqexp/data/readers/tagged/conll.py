"""Files with a word on each line and a blank line after each sentence: CoNLL-U, and plain columns.

CoNLL-U is described at https://universaldependencies.org/format.html.
"""

import re
from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby, islice
from pathlib import Path
from typing import NamedTuple

from seqexp.data.io.files import lines_of, suffix_of
from seqexp.data.readers.tagged.doubts import tag_doubt, word_doubt
from seqexp.data.record import Record
from seqexp.errors import SeqexpError, alternatives

Column = str | None
"""A name, or a number that counts from 1 or, if it is negative, from the end."""

_CONLLU = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
WORD_NAMES = ("form", "word", "token", "words", "tokens")
_TAG_NAMES = ("upos", "tag", "tags", "label", "labels")
_ID = re.compile(r"\d+([-.]\d+)?")
"""A word's number, or that of a multiword range or an empty node."""
_SETTING = re.compile(r"#\s*([\w. ]+?)\s*=\s*(.*)")
_SPAN_TAG = re.compile(r"O|[BIESLUM]-.+")
_QUOTED = re.compile(r'"([^"]|"")+"')
_SAMPLE = 2000
_CONLL_2012 = 11
"""Its columns up to the named entities. One for each predicate follows, and coreference last."""


def _cells(line: str) -> list[str]:
    """Nothing is quoted. Only tabs or plain spaces divide, so a word may be a no-break space."""
    # Files that were joined end to end keep their byte order marks.
    line = line.removeprefix("\ufeff").rstrip(" \t\r\n")
    if "\t" in line:
        return [cell.strip(" ") for cell in line.split("\t")]
    return list(filter(None, line.split(" ")))


def has_columns(path: Path, encoding: str, tags: Container[str]) -> bool:
    """False for a text with a sentence on each line. `tags` are those of the run."""
    if suffix_of(path) not in (".txt", ".tsv"):
        return True
    lines = list(islice(lines_of(path, encoding), _SAMPLE))
    rows = [cells for cells in map(_cells, lines) if cells and cells[0] != "#"]
    certain = sum(len(cells) == 1 for cells in rows) + sum("\t" in line.strip() for line in lines)
    if 2 * certain > len(rows):
        return True
    # A sentence may end in a tag's spelling, as in a full stop, but few end in a tag with letters.
    places = Counter(
        (len(cells), index)
        for cells in rows
        for index, cell in enumerate(cells)
        if index and (cell in tags or _SPAN_TAG.fullmatch(cell)) and cell.upper() != cell.lower()
    )
    if any(count > max(1, len(rows) / 2) for count in places.values()):
        return True
    # Another set's tags show only by their capitals, in blocks of lines of one width.
    blocks = sum(not is_blank for is_blank, _ in groupby(lines, str.isspace))
    capitals = sum(bool(re.fullmatch("[A-Z][^a-z]*", cells[-1])) for cells in rows)
    is_even = len(set(map(len, rows))) == 1
    return is_even and 1 < blocks <= len(rows) / 2 and 2 * capitals > len(rows)


class Sentence(NamedTuple):
    rows: list[list[str]]
    settings: dict[str, str]
    """From the comments above it."""
    document: int
    """0 if the file marks none."""


@dataclass(frozen=True)
class ConllFile:
    """`word` and `tag` are the user's choices. A file that is not `labelled` may lack its tags."""

    path: Path
    encoding: str
    word: Column = None
    tag: Column = None
    labelled: bool = True

    @cached_property
    def _first_line(self) -> str:
        return next(lines_of(self.path, self.encoding), "")

    @property
    def is_ragged(self) -> bool:
        """Whether sentences may differ in their number of columns, as in CoNLL-2012."""
        return self._first_line.startswith("#begin document") and self.width > _CONLL_2012

    @cached_property
    def _first_rows(self) -> list[list[str]]:
        rows = (_cells(line) for line in lines_of(self.path, self.encoding))
        sure = (row for row in rows if row and not row[0].startswith(("#", "-DOCSTART-")))
        found = list(islice(sure, _SAMPLE))
        if not found:
            raise SeqexpError(f"{self.path} has no words. Fill it or remove it.")
        return found

    @cached_property
    def _header(self) -> list[str] | None:
        """The first row, if it names the column of words, and what follows that is no tag."""
        first, *rows = self._first_rows
        names = [cell.lower() for cell in first]
        if not rows or _ID.fullmatch(first[0]) or not set(names) & set(WORD_NAMES):
            return None
        if len(first) == 1:
            return names if suffix_of(self.path) == ".tsv" else None
        is_tag = any(row[-1] == first[-1] for row in rows if row != first)
        return None if is_tag or any(map(_SPAN_TAG.fullmatch, first)) else names

    @cached_property
    def _sample(self) -> list[list[str]]:
        """The first lines that are surely whole rows, since they have the commonest width."""
        rows = self._first_rows[1:] if self._header else self._first_rows
        width = Counter(map(len, rows)).most_common(1)[0][0]
        return [row for row in rows if len(row) == width]

    @cached_property
    def width(self) -> int:
        return len(self._sample[0])

    @cached_property
    def _numbered(self) -> bool:
        """Whether the first column numbers each sentence's words."""
        wide = self.width > (2 if self.labelled else 1) and self.word != "1"
        return wide and all(_ID.fullmatch(row[0]) for row in self._sample)

    @cached_property
    def _names(self) -> list[str]:
        """The columns' names, where the format or the file gives them."""
        setting = _SETTING.match(self._first_line)
        if setting and setting[1] == "global.columns":
            return setting[2].lower().split()
        if self._header:
            return self._header
        return list(_CONLLU) if self._numbered and self.width == len(_CONLLU) else []

    def _index(self, role: str, given: Column, usual: tuple[str, ...], otherwise: int) -> int:
        if given is None:
            return next((self._names.index(n) for n in usual if n in self._names), otherwise)
        if given.lower() in self._names:
            return self._names.index(given.lower())
        number = int(given) if re.fullmatch(r"-?[0-9]+", given) else 0
        if 0 < abs(number) <= self.width:
            return number - 1 if number > 0 else self.width + number
        if role == "tag" and not self.labelled:
            return self.width
        named = f" {alternatives(given, self._names)}" if self._names else ""
        raise SeqexpError(
            f"dataset.columns.{role}={given}, but {self.path} has the columns 1 to "
            f"{self.width}.{named}"
        )

    def _columns(self) -> tuple[int, int | None]:
        """The indices of the column of words, and of that of tags if there is one."""
        word = 0
        if self.width > 1:
            word = self._index("word", self.word, WORD_NAMES, 1 if self._numbered else 0)
        tag = self._index("tag", self.tag, _TAG_NAMES, self.width - 1)
        if word != tag and max(word, tag) < self.width:
            return word, tag
        if self.labelled or word >= self.width:
            raise SeqexpError(
                f"{self.path} has no column of tags beside its words. Give each word a line with "
                "its tag, and end each sentence with a blank line."
            )
        return word, None

    def question(self) -> str | None:
        """What to ask, if a column that was taken only for its place seems to be the wrong one."""
        word, tag = self._columns()
        columns = list(zip(*self._sample, strict=True))
        doubts = []
        if self.word is None and not set(self._names) & set(WORD_NAMES):
            doubts.append(word_doubt(columns, word))
        if self.tag is None and tag is not None and not set(self._names) & set(_TAG_NAMES):
            doubts.append(tag_doubt(columns, word, tag))
        return f"In {self.path}, {' Also, '.join(filter(None, doubts))}" if any(doubts) else None

    def records(self, name: str, split: str, notes: Counter[str]) -> Iterator[Record]:
        """A record's data is its words. A tag of `_`, which CoNLL-U has for none, is empty."""
        word, tag = self._columns()
        for number, (rows, settings, document) in enumerate(self._sentences(notes), 1):
            tags = None
            if tag is not None:
                notes[f"words from column {word + 1}, with tags from column {tag + 1}"] += len(rows)
                tags = ["" if self._names and row[tag] == "_" else row[tag] for row in rows]
            yield Record(
                id=settings.get("sent_id") or f"{name}:{number}",
                data=[row[word] for row in rows],
                split=split,
                group=f"{name}:{document}" if document else None,
                tags=tags,
            )

    def _sentences(self, notes: Counter[str]) -> Iterator[Sentence]:
        document = 0
        is_ragged = self.is_ragged
        lines = enumerate(lines_of(self.path, self.encoding), 1)
        split_lines = ((number, line, _cells(line)) for number, line in lines)
        for is_blank, block in groupby(split_lines, lambda item: not item[2]):
            if is_blank:
                continue
            rows: list[list[str]] = []
            settings: dict[str, str] = {}
            for number, line, written in block:
                cells = written
                if is_ragged and len(cells) > _CONLL_2012:
                    cells = [*cells[:-1], *"*" * self.width][: self.width - 1] + cells[-1:]
                if [cell.lower() for cell in cells] == self._header:
                    notes["header rows passed over"] += 1
                elif cells[0] == "-DOCSTART-":
                    document += 1
                elif cells[0].startswith("#") and self._is_comment(cells, within=bool(rows)):
                    notes["comments passed over"] += 1
                    document += bool(re.search(r"#\s*(newdoc|begin document)", line))
                    if setting := _SETTING.search(line):
                        settings[setting[1]] = setting[2].strip()
                elif problem := self._problem(cells, rows):
                    raise SeqexpError(f"{self.path}, line {number} {problem}")
                elif self._numbered and not cells[0].isdecimal():
                    notes["multiword ranges and empty nodes passed over"] += 1
                else:
                    rows.append(cells)
            if rows:
                yield Sentence(rows, settings, document)

    @cached_property
    def _last_cells(self) -> set[str]:
        return {row[-1] for row in self._sample} | {"#"}

    def _is_comment(self, cells: list[str], within: bool) -> bool:
        """Comments stand above a sentence. A word may begin with # too, as a hashtag does."""
        if self._numbered or within:
            return self._numbered
        hashtag = re.fullmatch(r"#[^\s=]+", cells[0]) and "=" not in cells
        tagged = cells[-1] in self._last_cells or _SPAN_TAG.fullmatch(cells[-1])
        return not (len(cells) == self.width and (hashtag or tagged))

    def _problem(self, cells: list[str], before: list[list[str]]) -> str | None:
        if len(cells) != self.width or not all(cells[:2]):
            return (
                f"has {len(list(filter(None, cells)))} filled column(s), and most lines have "
                f"{self.width}. Give each word a line, with tabs between the columns if a word "
                "holds a space."
            )
        has_tags = self.width > (2 if self._numbered else 1)
        if '""""' in cells or (has_tags and _QUOTED.fullmatch(cells[-1])):
            return "is quoted, as spreadsheets save it. Save the file without any quoting."
        # A number that every row of a sentence has is the sentence's own.
        shared = len(before) > 1 and before[0][0] == before[-1][0] != cells[0]
        if self._numbered and (shared or not _ID.fullmatch(cells[0])):
            return (
                f"begins with {cells[0][:40]!r}, so the first column does not count a sentence's "
                "words. End each sentence with a blank line. If that column holds the words, set "
                "dataset.columns.word=1."
            )
        return None
