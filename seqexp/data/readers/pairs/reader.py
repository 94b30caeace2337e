"""`dataset=pairs`: a table of texts, each with a target text or a label."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

from seqexp.data.codec import Codec
from seqexp.data.io.class_labels import unlabelled_rows
from seqexp.data.io.files import lines_of, suffix_of, warn_of_unread
from seqexp.data.io.finder import find_splits
from seqexp.data.io.frames import records_in
from seqexp.data.io.headers import Columns, locate
from seqexp.data.io.table_files import tables_at, tables_in
from seqexp.data.io.tables import JSON_LINES, TABLE_SUFFIXES, table_header, table_rows
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.data.labels import key_of, withheld_labels
from seqexp.data.readers.pairs.parallel import (
    Row,
    has_translations,
    parallel_files,
    parallel_rows,
    side_of,
    translation_rows,
)
from seqexp.data.readers.pairs.stand_in import spoken_numbers
from seqexp.data.readers.text.pretrained import BETWEEN_PARTS, TextReader
from seqexp.data.readers.text.words import WordCodec
from seqexp.data.record import Record
from seqexp.data.split_names import split_named
from seqexp.data.targets import Class, LabelOptions, LabelSet, Number, Transcript
from seqexp.data.text_columns import part_columns, parts_in, settle_columns
from seqexp.data.vocabulary import unit_for
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding

Role = Literal["source", "target", "id", "split", "group"]
Unit = Literal["word", "char"]

_ROLES = ("source", "target", "group")
_PLAIN = (".tsv", ".txt")
_USUAL_SIDES = {"source": ("source", "src"), "target": ("target", "tgt", "trg")}
_USUAL_NAMES = {
    "source": ("source", "src", "input", "text", "sentence", "word"),
    "target": ("target", "tgt", "trg", "output", "label", "labels", "class"),
    "id": ("id",),
    "split": ("split",),
}


@dataclass(kw_only=True)
class Pairs(TextReader):
    """Reads pairs of texts. A record's data is the source, as a `str`.

    Its `label` is the target, or a list of references. The fields are the keys of
    `conf/dataset/pairs.yaml`, which describes them.
    """

    columns: dict[Role, str | list[str] | None] = field(default_factory=dict)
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
    version = 5

    def __post_init__(self) -> None:
        if self.header:
            return
        for role, name in self.columns.items():
            if name and not (role in ("source", "target") and re.fullmatch("[1-9]", str(name))):
                raise SeqexpError(
                    "Without a header, dataset.columns.source and .target are numbers from 1."
                )

    @property
    def _chosen(self) -> Columns:
        return part_columns("source", self.columns)

    @property
    def _names(self) -> Columns:
        return {**_USUAL_NAMES, **self._chosen}

    def _files(self, root: Path) -> tuple[dict[Path, str], dict[Path, Path]]:
        """Each file's split, and for a file that holds only sources the file of their targets."""
        paths = tables_in(root, TABLE_SUFFIXES if self.header else _PLAIN)
        targets = {} if paths else parallel_files(root, {**_USUAL_SIDES, **self._chosen})
        if not (paths or targets):
            raise SeqexpError(
                f"Found no table in {root}. Point dataset.root at a table with the columns source "
                "and target, or at a folder with train.tsv, dev.tsv and test.tsv, or with files "
                "such as train.en and train.de."
            )
        return find_splits(root, paths or list(targets), self.run_splits), targets

    def sources(self, root: Path) -> list[Path]:
        splits, targets = self._files(root)
        paths = [*splits, *(targets[path] for path in splits if path in targets)]
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        records = list(self._records(root))
        return iter(self._merged(records) if self.needs(Transcript) else records)

    def _merged(self, records: list[Record]) -> list[Record]:
        """The rows of a split that share a source are one record, with several references."""
        merged: dict[tuple[str, str], Record] = {}
        for record in records:
            first = merged.setdefault((record.split, record.data), replace(record, label=[]))
            self.notes["rows that repeat another, read once"] += record.label in first.label
            first.label.append(record.label)
        return list(merged.values())

    def _records(self, root: Path) -> Iterator[Record]:
        sources: dict[tuple[str, str], str] = {}
        splits, targets = self._files(root)
        withheld = {path: (split, set[bool]()) for path, split in splits.items()}
        if self.header and not targets and not has_translations(next(iter(splits)), self.encoding):
            settle_columns(self, splits, _ROLES, self._names, self._chosen, self.encoding, False)
        self.grouped_by = self._names.get("group", [self.settled.get("group") or "source"])[0]
        for path, (file_split, flags) in withheld.items():
            rows = self._rows(path, labelled=True)
            if path in targets:
                rows = self._parallel_rows(path, targets[path], file_split)
            skips = self.follows("unlabelled_rows")
            skipped = unlabelled_rows(path, self._names["target"], self.notes) if skips else ()
            for number, (place, row) in enumerate(rows, 1):
                if number in skipped:
                    continue
                source, target = row["source"], row.get("target", "")
                split = split_named(row.get("split"), place, file_split)
                name = row.get("id") or f"{path.stem}:{number}"
                self._check_row(place, source, target)
                if sources.setdefault((split, name), source) != source:
                    raise SeqexpError(
                        f"{place}: another source has the id {name}. Rename the column, or fix it."
                    )
                flags.add(key_of(target) == -1)
                group = row.get("group") or (source.lower() if self.lowercase else source)
                yield Record(name, source, split, group, label=target, file=str(path))
        if self.needs(Class, Number):
            self.training_error = withheld_labels(withheld)

    def _parallel_rows(self, source: Path, target: Path, split: str) -> Iterator[Row]:
        """Aligned corpora have gaps. Only training may skip a line whose other side is empty."""
        for place, written in parallel_rows(source, target, self.encoding):
            row = _joined(written, ())
            if all(row.values()) or (any(row.values()) and split != "train"):
                yield place, row
            else:
                self.notes["pairs of lines skipped, since one or both are empty"] += 1

    def _check_row(self, place: str, source: str, target: str) -> None:
        if source.startswith('"') and source.count('"') % 2 and not target:
            raise SeqexpError(
                f"{place}: a quoted cell runs over several lines. Save the table as CSV."
            )
        if not source or not (target or self.needs(LabelSet) or not self.needs_labels):
            role = "target" if source else "source"
            raise SeqexpError(f"{place}: the {role} is empty. Fill it in or remove the row.")

    def read_inputs(self, path: Path) -> Iterator[Record]:
        """A table, or a .txt file or one side of a corpus with a source on each line."""
        for file in tables_at(path, (".txt", *TABLE_SUFFIXES), (), deep=False):
            as_lines = suffix_of(file) == ".txt"
            rows = self._lines(file, labelled=False) if as_lines else self._rows(file, False)
            is_table = suffix_of(file) in (*TABLE_SUFFIXES, *JSON_LINES, *WORKBOOK_SUFFIXES)
            if self.header and not is_table and side_of(file, {**_USUAL_SIDES, **self._chosen}):
                lines = parallel_rows(file, file, self.encoding)
                rows = ((place, _joined(row, ())) for place, row in lines if row["source"].strip())
            for number, (_, row) in enumerate(rows, 1):
                yield Record(row.get("id") or f"{file}:{number}", row["source"])

    def read_frame(self, frame: Any, name: str) -> list[Record]:
        return records_in(frame, name, self.read_inputs)

    def _rows(self, path: Path, labelled: bool) -> Iterator[Row]:
        """Each row's place, for messages, and its cells in one spelling."""
        if not self.header and suffix_of(path) in _PLAIN:
            yield from self._lines(path, labelled)
            return
        chosen = self._chosen
        entity = self.settled.get("group")
        names = {"group": (entity,), **self._names} if entity else self._names
        roles = [r for r in ("source", "target", *chosen) if labelled or r.startswith("source")]
        required = {role: names[role] for role in roles if role != "target" or self.needs_labels}
        if has_translations(path, self.encoding):
            if labelled and names["source"] == names["target"]:
                raise _both_sides(path, names["source"][0])
            rows = translation_rows(path, required, names, self.encoding)
            yield from ((place, _joined(row, chosen)) for place, row in rows)
            return
        try:
            header = table_header(path, required, self.encoding)
        except SeqexpError as error:
            if not chosen and suffix_of(path) in _PLAIN and "dataset.columns" in str(error):
                advice = "A file without a header needs dataset.header=false."
                raise SeqexpError(f"{error} {advice}") from error
            raise
        for role in required:
            fits = locate(path, header, {name: (name,) for name in names[role]})
            if len(fits) > 1:
                raise SeqexpError(
                    f"In {path}, the {role} could be the column {' or '.join(fits)}. Choose with "
                    f"dataset.columns.{role}=NAME."
                )
        if "target" in required:
            indices = locate(path, header, required)
            if any(i == indices["target"] for r, i in indices.items() if r.startswith("source")):
                raise _both_sides(path, indices["target"] + 1)
        lists = ["target"] if self.needs(LabelSet) else []
        for number, row in table_rows(path, required, names, self.encoding, False, lists):
            yield f"{path}, row {number}", _joined(row, chosen)

    def _lines(self, path: Path, labelled: bool) -> Iterator[Row]:
        chosen = [None if self.header else self.columns.get(role) for role in ("source", "target")]
        indices = [int(str(given or usual)) - 1 for usual, given in enumerate(chosen, 1)]
        if labelled and indices[0] == indices[1]:
            raise _both_sides(path, indices[0] + 1)
        for number, line in enumerate(lines_of(path, self.encoding), 1):
            cells = list(map(_plain, line.split("\t")))
            if labelled and any(cells[2:]) and not any(chosen):
                raise SeqexpError(
                    f"{path}, line {number} has more than a source and a target. Choose them, as "
                    "in dataset.columns.source=1 dataset.columns.target=2."
                )
            source, target = ("".join(cells[index : index + 1]) for index in indices)
            if not labelled and len(cells) == 1:
                source = cells[0]
            elif "source[1]" in self._chosen:
                source = _plain(BETWEEN_PARTS.join(cells))
            if not line.isspace():
                yield f"{path}, line {number}", {"source": source, "target": target}

    def columns_used(self, codec: Codec) -> Columns:
        return self._names

    def read_stand_in(self) -> Iterator[Record]:
        if self.target_kind and not self.needs(Transcript):
            raise SeqexpError("The stand-in has only target texts. Set dataset.root to your table.")
        return spoken_numbers()

    def label_options(self) -> LabelOptions:
        return LabelOptions(name="target", separator=self.label_separator, unit=self.target_unit)

    def fit(self, train: Iterable[Record]) -> Codec:
        # The longest part of a joined source decides, since the mark between them is no word.
        mark = BETWEEN_PARTS.strip() if "source[1]" in self._chosen else "\n"
        unit = self.unit or unit_for(max(record.data.split(mark), key=len) for record in train)
        plain = WordCodec.fit(train, unit, self.lowercase, self.min_count, self.max_vocabulary)
        return self.codec_for_model(plain, "pair" if "source[1]" in self._chosen else "line")


def _both_sides(path: Path, column: int | str) -> SeqexpError:
    return SeqexpError(
        f"Column {column} of {path} would be both the source and the target. Set "
        "dataset.columns.source and dataset.columns.target to different columns."
    )


def _joined(row: dict[str, str], chosen: Collection[str]) -> dict[str, str]:
    """The cells in one spelling, with the parts of the source as one text."""
    if "source[1]" in chosen:
        parts = parts_in(row, "source", chosen)
        row["source"] = BETWEEN_PARTS.join(parts) if any(parts) else ""
    return {role: _plain(cell) for role, cell in row.items()}


def _plain(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text).split())
