"""`dataset=pairs`: a table of texts, each with a target text or a label."""

import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from seqexp.data.formats.files import by_split, files_in, lines_of, split_named
from seqexp.data.formats.tables import TABLE_SUFFIXES, table_rows
from seqexp.data.reader import Reader
from seqexp.data.readers.pairs.stand_in import spoken_numbers
from seqexp.data.readers.text.words import WordCodec
from seqexp.data.record import Record
from seqexp.data.targets import Class, LabelOptions, LabelSet, Number, Transcript
from seqexp.data.vocabulary import unit_for
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding

Role = Literal["source", "target", "id", "split"]
Unit = Literal["word", "char"]

_USUAL_NAMES = {
    "source": ("source", "src", "input", "text", "sentence", "word"),
    "target": ("target", "tgt", "trg", "output", "label", "labels", "class"),
    "id": ("id",),
    "split": ("split",),
}


@dataclass(kw_only=True)
class Pairs(Reader):
    """The settings are described in `conf/dataset/pairs.yaml`."""

    columns: dict[Role, str | None] = field(default_factory=dict)
    header: bool = True
    encoding: Encoding = "utf-8-sig"
    unit: Unit | None = None
    target_unit: Unit | None = None
    lowercase: bool = False
    min_count: Count = 1
    max_vocabulary: Count | None = None

    codec_type = WordCodec
    label_kinds = (Transcript, Class, Number, LabelSet)
    stand_in = "numbers in figures, and as they are said"
    grouped_by = "source"

    def _files(self, root: Path) -> dict[str, Path]:
        if not (paths := files_in(root, TABLE_SUFFIXES if self.header else (".tsv", ".txt"))):
            raise SeqexpError(
                f"Found no table in {root}. Point dataset.root at a table with the columns source "
                "and target, or at a folder with train.tsv, dev.tsv and test.tsv."
            )
        return by_split(paths) if root.is_dir() else {"train": root}

    def sources(self, root: Path) -> list[Path]:
        return list(self._files(root).values())

    def read(self, root: Path) -> Iterator[Record]:
        """For a target text, the rows of a split that share a source are one record."""
        merged: dict[tuple[str, str], Record] = {}
        for split, path in self._files(root).items():
            for number, (place, row) in enumerate(self._rows(path, "source", "target"), 1):
                needed = ["source"] if self.needs(LabelSet) else ["source", "target"]
                for role in (role for role in needed if not row[role]):
                    raise SeqexpError(
                        f"{place}: the {role} is empty. Fill it in or remove the row."
                    )
                own, source = split_named(row.get("split", split), place), row["source"]
                name = row.get("id") or f"{path.stem}:{number}"
                record = Record(name, source, own, group=source, label=row["target"])
                if self.needs(Transcript):
                    known = merged.setdefault((own, source), replace(record, label=[])).label
                    self.notes["rows that repeat another, read once"] += record.label in known
                    known.append(record.label)
                else:
                    merged[own, f"{number}:{path}"] = record
        trained = {record.data for record in merged.values() if record.split == "train"}
        for record in merged.values():
            again = record.split != "train" and record.data in trained
            self.notes[f"{record.split} sources that training has too"] += again
            yield record

    def read_inputs(self, path: Path) -> Iterator[Record]:
        """A table, or a .txt file with a source on each line."""
        for file in files_in(path, (".txt", *TABLE_SUFFIXES)):
            rows = (
                self._lines(file) if file.suffix.lower() == ".txt" else self._rows(file, "source")
            )
            for number, (_, row) in enumerate(rows, 1):
                yield Record(row.get("id") or f"{file}:{number}", row["source"])

    def _rows(self, path: Path, *needed: str) -> Iterator[tuple[str, dict[str, str]]]:
        """Each row's place, for messages, and its cells in one spelling."""
        names = _USUAL_NAMES | {role: (name,) for role, name in self.columns.items() if name}
        required = {role: names[role] for role in needed}
        if not self.header:
            yield from self._lines(path)
            return
        lists = ["target"] * self.needs(LabelSet)
        for number, row in table_rows(path, required, names, self.encoding, False, lists):
            yield f"{path}, row {number}", {role: _plain(cell) for role, cell in row.items()}

    def _lines(self, path: Path) -> Iterator[tuple[str, dict[str, str]]]:
        for number, line in enumerate(lines_of(path, self.encoding), 1):
            if not line.isspace():
                source, target, *_ = map(_plain, [*line.split("\t"), ""])
                yield f"{path}, line {number}", {"source": source, "target": target}

    def read_stand_in(self) -> Iterator[Record]:
        if not self.needs(Transcript):
            raise SeqexpError("The stand-in has only target texts. Set dataset.root to your table.")
        return spoken_numbers()

    def label_options(self) -> LabelOptions:
        return LabelOptions(name="target", separator=self.label_separator, unit=self.target_unit)

    def fit(self, train: Iterable[Record]) -> WordCodec:
        unit = self.unit or unit_for(record.data for record in train)
        return WordCodec.fit(train, unit, self.lowercase, self.min_count, self.max_vocabulary)


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
