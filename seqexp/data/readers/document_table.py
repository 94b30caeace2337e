"""Tables with a document in each row."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

from seqexp.data.codec import Record
from seqexp.data.codecs.documents import Document
from seqexp.data.readers.files import SPLIT_NAMES
from seqexp.data.readers.tables import table_rows
from seqexp.errors import SeqexpError

_USUAL_NAMES = {
    "text": ("text_par", "text", "text1"),
    "label": ("label", "class"),
    "id": ("id",),
    "split": ("split",),
}
_MISSING = ("", "nan", "n/a", "#n/a", "<na>", "null")


@dataclass(frozen=True)
class DocumentTable:
    """`columns` has the user's names for columns, which must then exist."""

    path: Path
    columns: Mapping[str, str]
    encoding: str

    def labelled(self, split: str) -> Iterator[Record]:
        """`split` is that of rows that name none."""
        for number, place, row in self._rows("text", "label", *self.columns):
            if row["label"].lower() in _MISSING:
                raise SeqexpError(
                    f"{place}: the label is missing ({row['label']!r}). Fill it in or remove the "
                    "row. Unlabelled documents are for the predict command."
                )
            own = SPLIT_NAMES.get(row.get("split", split).lower())
            if own is None:
                raise SeqexpError(f"{place}: split {row['split']!r} is not train, valid or test.")
            name = row.get("id") or f"{self.path.stem}:{number}"
            yield Record(name, Document(row["text"], row["label"], place), own, row.get("source"))

    def unlabelled(self) -> Iterator[Record]:
        for number, place, row in self._rows("text"):
            yield Record(
                row.get("id") or f"{self.path}:{number}", Document(row["text"], None, place)
            )

    def _rows(self, *needed: str) -> Iterator[tuple[int, str, dict[str, str]]]:
        """Each document's number, which titles and blank rows do not move, its place and cells."""
        names = {**_USUAL_NAMES, **{role: (name,) for role, name in self.columns.items()}}
        if "text" not in self.columns:
            names["flat"] = ("text1",)
        rows = table_rows(self.path, {role: names[role] for role in needed}, names, self.encoding)
        number = 0
        for number, (line, row) in enumerate(rows, 1):
            row["text"] = row["text"] or row.get("flat", "")
            yield number, f"{self.path}, row {line}", row
        if not number:
            raise SeqexpError(f"{self.path} has no rows. Fill it or remove it.")
