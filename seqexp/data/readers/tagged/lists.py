"""JSON Lines and Parquet with a sentence in each row, as lists of its words and of their tags."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from seqexp.data.io.class_labels import class_names
from seqexp.data.io.headers import names_of, require
from seqexp.data.io.json_lines import refuse_surrogates
from seqexp.data.io.objects import objects_in
from seqexp.data.io.tables import no_rows
from seqexp.data.labels import text_of
from seqexp.data.readers.tagged.conll import WORD_NAMES
from seqexp.data.record import Record
from seqexp.data.split_names import split_named
from seqexp.errors import SeqexpError

_NO_TAG = {"-1": "", "-100": ""}
"""Hugging Face's ids for a class that is withheld, and for one that is not scored."""


@dataclass(frozen=True)
class ListFile:
    """`word` and `tag` are the user's choices. A file that is not `labelled` may lack its tags."""

    path: Path
    encoding: str
    word: str | None = None
    tag: str | None = None
    labelled: bool = True

    def records(self, name: str, split: str, notes: Counter[str]) -> Iterator[Record]:
        tag_names = None
        for number, row in objects_in(self.path, self.encoding):
            place = f"{self.path}, row {number}"
            if tag_names is None:
                word, tag = self._columns(place, row)
                tag_names = self._tag_names(tag)
            words = self._texts(row, word, number)
            tags = self._texts(row, tag, number) if tag else None
            if not words or not all(words):
                raise SeqexpError(f"{place} has an empty word, or none. Fill it in or remove it.")
            if tag:
                notes[f"words from {word}, with tags from {tag}"] += len(words)
            yield Record(
                id=f"{name}:{number}",
                data=words,
                split=split_named(row.get("split"), place, split),
                tags=tags and [tag_names.get(text, text) for text in tags],
                place=place,
            )
        if tag_names is None:
            raise no_rows(self.path)

    def _columns(self, place: str, row: dict[str, Any]) -> tuple[str, str | None]:
        lists = [name for name, cell in row.items() if isinstance(cell, list)]
        wanted = {"word": (self.word,) if self.word else WORD_NAMES, "tag": (self.tag or "",)}
        roles = ["word", "tag"] if self.tag and self.labelled else ["word"]
        require(f"{place}, among its lists,", lists, {role: wanted[role] for role in roles})
        found = names_of(place, lists, wanted)
        others = [found["tag"]] if "tag" in found else [n for n in lists if n != found["word"]]
        if len(others) != 1 and self.labelled:
            choices = " or ".join(f"dataset.columns.tag={name}" for name in others)
            fix = f"Choose with {choices}." if others else "Give it a list with each word's tag."
            raise SeqexpError(f"{place} has {len(others)} lists that could be its tags. {fix}")
        return found["word"], others[0] if len(others) == 1 else None

    def _texts(self, row: dict[str, Any], column: str, number: int) -> list[str]:
        cells = row.get(column)
        if not isinstance(cells, list) or any(isinstance(cell, list | dict) for cell in cells):
            raise SeqexpError(
                f"{self.path}, row {number}: {column} is not a list with a text or number for "
                "each word. Fix it, or choose with dataset.columns.word and dataset.columns.tag."
            )
        # White space can be a word.
        texts = [text_of(cell) or (cell if isinstance(cell, str) else "") for cell in cells]
        refuse_surrogates("".join(texts), column, self.path, number)
        return texts

    def _tag_names(self, column: str | None) -> dict[str, str]:
        """Hugging Face writes tags as ids, and their names in a Parquet file's metadata."""
        names = class_names(self.path, {"tag": (column or "",)}, in_lists=True).get("tag", [])
        return {str(index): name for index, name in enumerate(names)} | (_NO_TAG if names else {})
