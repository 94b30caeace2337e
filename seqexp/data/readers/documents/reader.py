"""`dataset=documents`: labelled documents, in tables or in a folder for each class."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from seqexp.data.codec import Codec
from seqexp.data.io.cells import Decimal
from seqexp.data.io.class_labels import unlabelled_rows
from seqexp.data.io.files import files_in, suffix_of, warn_of_unread
from seqexp.data.io.finder import class_files, find_splits, name_under
from seqexp.data.io.frames import records_in
from seqexp.data.io.headers import Columns
from seqexp.data.io.table_files import tables_at, tables_in
from seqexp.data.io.tables import TABLE_SUFFIXES, decimal_in
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.data.labels import code_of, key_of, withheld_labels
from seqexp.data.moments import moments
from seqexp.data.readers.documents.codec import WORD_PATTERN, Breaks, DocumentCodec, log_sizes
from seqexp.data.readers.documents.files import DocumentTable, document_record, read_document
from seqexp.data.readers.documents.stand_in import dated_passages
from seqexp.data.readers.text.pretrained import PretrainedCodec, TextReader
from seqexp.data.record import Record
from seqexp.data.split_names import split_in
from seqexp.data.targets import Class, LabelOptions, LabelSet, Number
from seqexp.data.text_columns import part_columns, settle_columns
from seqexp.data.vocabulary import covering_count, rank_symbols
from seqexp.errors import SeqexpError
from seqexp.settings import Count, Encoding

Role = Literal["id", "text", "label", "split", "source"]
_ROLES = ("text", "label", "source")


class PretrainedDocumentCodec(PretrainedCodec):
    plain_type = DocumentCodec
    encoding_packages = DocumentCodec.encoding_packages


@dataclass(kw_only=True)
class Documents(TextReader):
    """Reads labelled documents. A record's data is a `Document`, and its `label` is the target.

    The fields are the keys of `conf/dataset/documents.yaml`, which describes them.
    """

    columns: dict[Role, str | list[str] | None] = field(default_factory=dict)
    encoding: Encoding = "utf-8-sig"
    decimal: Decimal | None = None
    ordinal: bool | None = None
    order: list[str] | None = None
    paragraphs: Breaks = "line"
    language: str = "en"
    lowercase: bool = True
    min_count: Count | Literal["auto"] = "auto"
    max_vocabulary: Count | None = None
    max_words: Count = 100
    target_kind: str | None = field(default=Class.__name__, init=False)

    codec_type = DocumentCodec
    pretrained_codec = PretrainedDocumentCodec
    label_kinds = (Class, Number, LabelSet)
    stand_in = "passages of State of the Union addresses, labelled with their half-century"
    version = 8
    grouped_by = "source"

    def __post_init__(self) -> None:
        if self.order is not None:
            if self.ordinal is False:
                raise SeqexpError("Classes have no order: leave either order or ordinal unset.")
            if len(set(map(key_of, self.order))) < max(2, len(self.order)):
                raise SeqexpError(f"order={self.order} must list two or more labels, each once.")

    def _tables(self, root: Path) -> dict[Path, str]:
        """Each table's split, or none if the documents are in class folders."""
        if not root.is_dir():
            return {root: "train"}
        classes = {label for _, _, label in _text_files(root, Counter())}
        tables = tables_at(root, TABLE_SUFFIXES, (), deep=False) if classes else tables_in(root)
        if not tables and not classes:
            raise SeqexpError(
                f"Found no documents in {root}. Point dataset.root at a table of texts and labels "
                "(.csv, .tsv or .jsonl), at a folder with train.csv, dev.csv and test.csv, or at "
                "one with a folder of .txt files for each class."
            )
        named = any(split_in(path.name) for path in tables)
        return find_splits(root, tables, self.run_splits) if named or len(classes) < 2 else {}

    def _table(self, path: Path) -> DocumentTable:
        named = part_columns("text", self.columns)
        decimal = decimal_in(path, self.decimal)
        sets = self.needs(LabelSet)
        return DocumentTable(path, named, self.encoding, decimal, sets, self.needs_labels)

    def sources(self, root: Path) -> list[Path]:
        tables = list(self._tables(root))
        if not tables:
            return [path for path, _, _ in _text_files(root, Counter())]
        warn_of_unread(root, tables)
        return tables

    def read(self, root: Path) -> Iterator[Record]:
        tables = self._tables(root)
        if not tables:
            for path, split, label in _text_files(root, self.notes):
                document = read_document(path, label, self.encoding)
                yield document_record(name_under(root, path), document, split)
        withheld = {path: (split, set[bool]()) for path, split in tables.items()}
        if tables:
            table = self._table(next(iter(tables)))
            settle_columns(self, tables, _ROLES, table.names(), table.columns, self.encoding, True)
        self.grouped_by = self.settled.get("group") or "source"
        for path, (split, flags) in withheld.items():
            table = replace(self._table(path), entity=self.settled.get("group"))
            skips = self.follows("unlabelled_rows")
            skipped = unlabelled_rows(path, table.names()["label"], self.notes) if skips else ()
            for record in table.labelled(split, skipped):
                flags.add(key_of(record.label) == -1)
                yield replace(record, file=str(path))
        self.training_error = withheld_labels(withheld)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        tables = set(tables_at(path, TABLE_SUFFIXES, (), deep=True))
        for file in files_in(path, [""], deep=True):
            if file in tables and suffix_of(file) in (*TABLE_SUFFIXES, *WORKBOOK_SUFFIXES):
                yield from self._table(file).unlabelled()
            elif file == path or file.suffix.lower() == ".txt":
                yield Record(str(file), read_document(file, None, self.encoding))

    def read_frame(self, frame: Any, name: str) -> list[Record]:
        return records_in(frame, name, self.read_inputs)

    def columns_used(self, codec: Codec) -> Columns:
        return self._table(Path()).names()

    def read_stand_in(self) -> Iterator[Record]:
        return dated_passages()

    def label_options(self) -> LabelOptions:
        return LabelOptions(separator=self.label_separator, ordinal=self.ordinal, order=self.order)

    def fit(self, train: Iterable[Record]) -> Codec:
        if self.needs(Class):
            self._require_two_labels(train)
        codec = DocumentCodec(
            language=self.language,
            lowercase=self.lowercase,
            breaks=self.paragraphs,
            word_pattern=WORD_PATTERN,
            max_words=self.max_words,
            symbols=[],
            has_paragraphs=False,
            size_mean=[],
            size_deviation=[],
        )
        words: Counter[str] = Counter()
        has_paragraphs = False
        sizes = []
        for record in train:
            segmented = codec.segment(record.data)
            words.update(word for _, sentence in segmented for word in sentence)
            has_paragraphs |= segmented[-1][0] > 0
            sizes.append(log_sizes(segmented))
        mean, deviation = moments([np.array(sizes)])
        codec = replace(
            codec,
            symbols=rank_symbols(words, (), self._min_count(words), self.max_vocabulary),
            has_paragraphs=has_paragraphs,
            size_mean=mean,
            size_deviation=deviation,
        )
        return self.codec_for_model(codec, "document")

    def _require_two_labels(self, train: Iterable[Record]) -> None:
        first = next(iter(train)).data.label
        if all(code_of(record.data.label) == code_of(first) for record in train):
            raise SeqexpError(
                f"Every training document in {self.root} has the label {first!r}. There must be "
                "two or more labels: check dataset.root and dataset.columns.label."
            )

    def _min_count(self, words: Counter[str]) -> int:
        if isinstance(self.min_count, int):
            return self.min_count
        count = covering_count(words)
        note = f"rare words taken as <unk>, by dataset.min_count={count} as chosen from the data"
        if not self.pretrained:
            self.notes[note] = sum(times < count for times in words.values())
        return count


def _text_files(root: Path, notes: Counter[str]) -> Iterator[tuple[Path, str, str]]:
    return class_files(root, [".txt"], ".txt", notes)
