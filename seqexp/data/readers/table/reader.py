"""`dataset=table`: a long table of measurements, with a row for each token."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, ClassVar

import numpy as np
from annotated_types import MaxLen, Predicate

from seqexp.data.blocks import BlockReader, Encoded
from seqexp.data.io.cells import Decimal
from seqexp.data.io.files import is_paperwork, warn_of_unread
from seqexp.data.io.frames import as_file
from seqexp.data.io.split_names import split_in
from seqexp.data.io.table_files import (
    Part,
    parts_by_split,
    tables_at,
    tables_in,
    tables_to_predict,
)
from seqexp.data.io.tables import TABLE_SUFFIXES, decimal_in
from seqexp.data.io.times import is_time_format
from seqexp.data.labels import Label, Labels, given, withheld_labels
from seqexp.data.readers.table.block import SeriesBlock
from seqexp.data.readers.table.codec import SeriesCodec, SeriesEncoder
from seqexp.data.readers.table.columns import Layout, TableColumns
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.leaks import copy_of_label, shared_group
from seqexp.data.readers.table.series import Series
from seqexp.data.readers.table.stand_in import stays
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.data.targets import LabelOptions, LabelSet, NextLabelSet, TokenLabelSet, Transcript
from seqexp.errors import SeqexpError, some
from seqexp.settings import Count, Encoding

if TYPE_CHECKING:
    from seqexp.data.readers.table.long_table import LongTable

_ABSENT = {
    "id": "none, so the table is one sequence",
    "time": "none, so rows keep the file's order",
    "label": "none (dataset.columns.label)",
}


@dataclass(kw_only=True)
class Table(BlockReader):
    """The settings are described in `conf/dataset/table.yaml`."""

    columns: TableColumns = field(default_factory=TableColumns)
    forecast: list[str] | None = None
    cutoffs: Annotated[list[str], MaxLen(2)] = field(default_factory=list)
    missing: list[str] = field(default_factory=lambda: ["NA", "N/A", "#N/A", "NaN", "null"])
    min_count: Count = 2
    calendar: bool = True
    time_format: Annotated[str, Predicate(is_time_format)] | None = None
    decimal: Decimal | None = None
    encoding: Encoding = "utf-8-sig"
    labels: str | None = None

    _fitter: SeriesFitter = field(default=SeriesFitter(), init=False)

    codec_type = SeriesCodec
    label_kinds = (LabelSet, Transcript, TokenLabelSet, NextLabelSet)
    stand_in = "simulated vital signs of hospital stays"
    splitting_advice = " Or divide the table in time, with dataset.cutoffs=[VALID,TEST]."
    version = 4
    corrections: ClassVar = {
        4: "Text such as Na is no longer missing, a stray leading zero no longer makes a column "
        "categorical, GMT+0200 is ahead of UTC, fine times keep their digits, and a compressed "
        "split is read."
    }

    def __post_init__(self) -> None:
        self.grouped_by = self.columns.group or "group"
        if self.cutoffs and (self.columns.time is False or self.columns.split):
            raise SeqexpError("cutoffs need a time column, and take the place of a split column.")

    def _labels(self, root: Path) -> Path | None:
        if self.labels is None:
            return None
        path = (root if root.is_dir() else root.parent) / Path(self.labels).expanduser()
        if not path.is_file():
            raise SeqexpError(
                f"dataset.labels={self.labels} is no file (looked for {path}). Give its path from "
                "the folder of dataset.root, or a full one."
            )
        return path

    def _paths(self, root: Path, labels: Path | None) -> list[Path]:
        besides = [labels] if labels else []
        kinds = TABLE_SUFFIXES, [".txt"]
        if self.columns.id is not False:
            return tables_in(root, kinds[0], besides) or tables_in(root, kinds[1], besides)
        # Where each file is a sequence, other tables of labels may lie beside them or above them.
        every = [tables_at(root, suffixes, besides, deep=True) for suffixes in kinds]
        levels = [[p for p in own if (p.parent == root) == top] for own in every for top in (1, 0)]
        named = any(split_in(path.name) for path in levels[0])
        plain = any(p.suffix.lower() in TABLE_SUFFIXES and not is_paperwork(p) for p in levels[0])
        return levels[0] if named or (plain and self.labels is None) else max(levels, key=len)

    def _files(self, root: Path) -> dict[str, list[Part]]:
        if not (paths := self._paths(root, self._labels(root))):
            raise SeqexpError(
                f"Found no table in {root}. Point dataset.root at a CSV, Parquet or Excel file, or "
                "at a folder with train.csv, valid.csv and test.csv."
            )
        # Beside one file for training, several for test are each a test set.
        lone = [split_in(path.name) for path in paths].count("train") == 1
        try:
            files = parts_by_split(root, paths, unrelated=self.columns.id is False and not lone)
        except SeqexpError as error:
            raise SeqexpError(
                f"{error} If each file is a sequence, set dataset.columns.id=false. dataset.labels "
                "names a table of labels."
            ) from error
        if self.cutoffs and len(files) > 1:
            raise SeqexpError(f"The files in {root} are split already. Unset dataset.cutoffs.")
        return files

    def sources(self, root: Path) -> list[Path]:
        paths = [part.path for parts in self._files(root).values() for part in parts]
        paths += filter(None, [self._labels(root)])
        warn_of_unread(root, paths)
        return paths

    def _table(self, parts: Sequence[Part], labels: Path | None, predicting: bool) -> "LongTable":
        # Arrow is imported only if there is no cache.
        from seqexp.data.readers.table.assembly import Assembly
        from seqexp.data.readers.table.inference import Inference
        from seqexp.data.readers.table.long_table import LongTable

        decimal = decimal_in(parts[0].path, self.decimal)
        table, layout, clock = Assembly(
            parts=parts,
            choices=self.columns,
            labels=labels,
            file_each=self.columns.id is False and (len(parts) > 1 or labels is not None),
            predicting=predicting,
            sets=bool(self.target_kind),
            encoding=self.encoding,
            time_format=self.time_format,
            decimal=decimal,
            notes=self.notes,
        ).table()
        lists, label = layout.lists, layout.roles.get("label")
        # A set such as 1,2 is no number.
        lists["categorical"] += [label] if self.target_kind and label else []
        return LongTable(
            table=table,
            layout=layout,
            clock=clock,
            inference=Inference(
                self.missing, decimal, lists["numeric"], lists["categorical"], label, self.notes
            ),
            name=parts[0].path.stem,
            training=not predicting,
            sparse=bool(self.columns.name),
            notes=self.notes,
        )

    def _blocks(self, root: Path) -> Iterator[SeriesBlock]:
        grouped: list[tuple[str, str, str]] = []
        files_with: Counter[str] = Counter()
        labels: dict[Path, tuple[str, set[bool]]] = {}
        self._untrainable, files, found = None, self._files(root), set()
        for split, parts in files.items():
            table = self._table(parts, self._labels(root), predicting=False)
            pieces = table.pieces(self.cutoffs, split)
            found |= (roles := set(map(role_of, pieces.splits.counts())))
            if len(files) > 1 and roles != {role_of(split)}:
                raise SeqexpError(
                    f"{parts[0].path} is named for {role_of(split)}, and has rows of another "
                    "split. Move them, or go by the names with dataset.columns.split=false."
                )
            yield from table.blocks(pieces)
            if table.tags is not None and len(files) > 1:
                are = Labels.numbers(table.tags)[given(table.tags)] == -1
                labels[parts[0].path] = split, set(np.unique(are).tolist())
            if table.groups is not None:
                own = table.groups[pieces.owners], pieces.splits.map(role_of).entries()
                grouped += zip(*own, table.ids[pieces.owners], strict=True)
            files_with.update(table.ids.tolist() if len(files) > 1 else ())
            if len(parts) > 1 and self.columns.id is not False:
                self.notes[f"files read as parts of one {role_of(split)} table"] += len(parts)
            if "train" in roles:
                self._fitter = self._fitter_for(table.layout)
                self._untrainable = copy_of_label(table, parts[0].path)
        again = sum(count > 1 for count in files_with.values())
        self.notes["ids in several splits' files, taken as unrelated sequences"] += again
        self._untrainable = self._untrainable or withheld_labels(labels)
        if self.columns.group and not (self.cutoffs or self.cross_validates):
            self._untrainable = self._untrainable or shared_group(grouped, self.columns.group)
        for split in {*SPLITS[len(SPLITS) - len(self.cutoffs) :]} - found:
            self._untrainable = SeqexpError(f"dataset.cutoffs leave no row of {root} to {split}.")

    def blocks(self) -> Iterator[SeriesBlock] | None:
        """A subclass may expect a record to be one sequence."""
        root = self.location()
        return self._blocks(root) if root is not None and type(self) is Table else None

    def read(self, root: Path) -> Iterator[Record]:
        return (record for block in self._blocks(root) for record in self.records_in(block))

    def read_inputs(self, path: Path) -> Iterator[Record]:
        beside = path / self.labels if self.labels else None
        paths = self._paths(path, beside if beside and beside.is_file() else None)
        file_each = self.columns.id is False
        for parts in (
            [[Part(own)] for own in paths] if file_each else tables_to_predict(path, paths)
        ):
            table = self._table(parts, None, predicting=True)
            for block in table.blocks(table.pieces((), "train")):
                yield from self.records_in(block)

    def read_frame(self, frame: Any, name: str) -> list[Record]:
        with as_file(frame, name, self.columns.names().get("id", ())) as path:
            return list(self.read_inputs(path))

    def read_stand_in(self) -> Iterator[Record]:
        if self.columns != TableColumns() or self.cutoffs or self.labels:
            raise SeqexpError("The stand-in has its own columns and splits. Set dataset.root too.")
        return map(self._labelled, stays({"train": 1200, "valid": 200, "test": 400}))

    def records_in(self, block: SeriesBlock) -> Iterator[Record]:
        return map(self._labelled, block.records())

    def encode_block(self, block: SeriesBlock, codec: SeriesCodec, notes: Counter[str]) -> Encoded:
        return SeriesEncoder(codec)(block, "Sequence {}", notes)

    def _labelled(self, record: Record) -> Record:
        """With the label column as texts. An empty cell is an empty set."""
        series: Series = record.data
        if self.target_kind is None or series.tags is None:
            return replace(record, label=series.label)
        cells = [_as_text(cell) for cell in series.tags.tolist()]
        tags = [None] * series.context + cells[series.context :]
        return replace(record, label=_as_text(series.label), tags=tags)

    def label_options(self) -> LabelOptions:
        return LabelOptions(
            name=self._fitter.label_column or "label", separator=self.label_separator
        )

    def _fitter_for(self, layout: Layout) -> SeriesFitter:
        roles = _ABSENT | layout.roles
        if self.cutoffs:
            begun = zip(SPLITS[-len(self.cutoffs) :], self.cutoffs, strict=True)
            roles["split"] = ", ".join(f"{split} from {cutoff}" for split, cutoff in begun)
        if layout.unused:
            roles["not used"] = some(layout.unused, 40)
        label = layout.roles.get("label")
        return SeriesFitter(
            roles=[f"{role}: {name.strip()}" for role, name in roles.items()],
            label_column=label and label.strip(),
            listed=[name.strip() for name in layout.lists["categorical"]],
        )

    def fit(self, train: Iterable[Record]) -> SeriesCodec:
        self._require_trainable()
        settings = replace(
            self._fitter, forecast=self.forecast, min_count=self.min_count, cycles=self.calendar
        )
        return settings.fit(train, self.notes)


def _as_text(cell: Label | None) -> str:
    if isinstance(cell, float):
        return "" if np.isnan(cell) else repr(cell).removesuffix(".0")
    return cell or ""
