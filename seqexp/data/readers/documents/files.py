"""Documents in the rows of a table, or in a folder for each class."""

from collections.abc import Container, Iterator
from dataclasses import dataclass
from pathlib import Path

from seqexp.data.io.cells import Cells, Decimal, is_number, is_total, numbers
from seqexp.data.io.files import lines_of
from seqexp.data.io.headers import Columns
from seqexp.data.io.tables import table_rows
from seqexp.data.labels import key_of
from seqexp.data.readers.documents.codec import Document
from seqexp.data.record import Record
from seqexp.data.split_names import split_named
from seqexp.data.text_columns import parts_in
from seqexp.errors import SeqexpError

_USUAL_NAMES = {
    "text": ("text_par", "text", "text1"),
    "label": ("label", "class", "labels"),
    "id": ("id",),
    "split": ("split",),
}
# Not "NA" or "None", which are real classes too often.
_MISSING = ("", "nan", "n/a", "<na>", "null", "#n/a", "#div/0!", "#name?", "#ref!", "#value!")


@dataclass(frozen=True)
class DocumentTable:
    """`columns` has the user's names for columns, which must then exist."""

    path: Path
    columns: Columns
    encoding: str
    decimal: Decimal | None
    sets: bool = False
    """Whether a label is a set, which may be empty."""
    needs_labels: bool = True
    entity: str | None = None
    """The column that was found to hold the source. Other files of the run may lack it."""

    def labelled(self, split: str, skipped: Container[int] = ()) -> Iterator[Record]:
        """`split` is that of rows that name none. The rows numbered in `skipped` are left out."""
        plain = {} if self.sets else self._plain_numbers()
        for number, line, row in self._rows("text", "label", *self.columns):
            if line in skipped:
                continue
            place = f"{self.path}, row {line}"
            is_missing = row["label"].lower() in _MISSING and (row["label"] or not self.sets)
            if is_missing and self.needs_labels:
                raise SeqexpError(
                    f"{place}: the label is missing ({row['label']!r}). Fill it in or remove the "
                    "row. Unlabelled documents are for the predict command and task=masked."
                )
            row_split = split_named(row.get("split"), place, split)
            name = row.get("id") or f"{self.path.stem}:{number}"
            document = Document(row["text"], plain.get(row["label"], row["label"]), place)
            yield document_record(name, document, row_split, row.get("source"))
        if is_total(row["text"]) and is_number(row["label"]):
            raise SeqexpError(f"{place} looks like a row of totals. Remove it.")

    def unlabelled(self) -> Iterator[Record]:
        for number, line, row in self._rows("text"):
            document = Document(row["text"], None, f"{self.path}, row {line}")
            yield Record(row.get("id") or f"{self.path}:{number}", document)

    def _plain_numbers(self) -> dict[str, str]:
        """The labels that Python would not read as the column means them, such as "2,5"."""
        first: dict[str, int] = {}
        for _, line, row in self._rows("text", "label"):
            first.setdefault(row["label"], line)
        found = {line: label for label, line in first.items() if is_number(label)}
        values = numbers(Cells.in_rows(self.path, [*found], found.values()), self.decimal).tolist()
        pairs = zip(found.values(), values, strict=True)
        return {
            label: repr(value)
            for label, value in pairs
            if key_of(label) != value and not label.isdecimal()
        }

    def names(self) -> Columns:
        flat = {} if "text" in self.columns else {"flat": ("text1",)}
        source = {"source": (self.entity,)} if self.entity else {}
        return {**_USUAL_NAMES, **source, **self.columns, **flat}

    def _rows(self, *needed: str) -> Iterator[tuple[int, int, dict[str, str]]]:
        """Each document's number, which titles and blank rows do not move, its row and cells."""
        names = self.names()
        required = {role: names[role] for role in names if role.partition("[")[0] in needed}
        if not self.needs_labels:
            required.pop("label", None)
        lists = ["label"] if self.sets else []
        rows = table_rows(self.path, required, names, self.encoding, lists=lists)
        for number, (line, row) in enumerate(rows, 1):
            parts = filter(None, parts_in(row, "text", names))
            row["text"] = "\n\n".join(parts) or row.get("flat", "")
            yield number, line, {"label": "", **row}


def document_record(name: str, document: Document, split: str, source: str | None = None) -> Record:
    """Copies of one text are one source, so that a held-out split has no training text."""
    group = source or " ".join(document.text.split())
    return Record(name, document, split, group, document.label, place=document.place)


def read_document(path: Path, label: str | None, encoding: str) -> Document:
    return Document("".join(lines_of(path, encoding)), label, str(path))
