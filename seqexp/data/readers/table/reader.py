"""`dataset=table`: a long table of measurements, with a row for each token."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import numpy as np
from annotated_types import MaxLen, Predicate

from seqexp.data.categorical import Categorical
from seqexp.data.codec import Codec
from seqexp.data.io.cells import Decimal, Spellings
from seqexp.data.io.files import is_paperwork, warn_of_unread
from seqexp.data.io.finder import find_splits
from seqexp.data.io.frames import records_in
from seqexp.data.io.headers import Columns, by_name
from seqexp.data.io.table_files import Part, parts_by_split, tables_at, tables_in, tables_to_predict
from seqexp.data.io.tables import TABLE_SUFFIXES, decimal_in
from seqexp.data.io.times import is_time_format
from seqexp.data.labels import minus_one_flags, spell_number, withheld_labels
from seqexp.data.readers.table.batch import SeriesBatch
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.columns import TableColumns
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.identifiers import Identifiers, require_one_series_each
from seqexp.data.readers.table.leaks import copy_of_label
from seqexp.data.readers.table.series import Series
from seqexp.data.readers.table.series_reader import SeriesReader
from seqexp.data.readers.table.stand_in import stays
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.data.record_batch import Batched
from seqexp.data.split_names import split_in
from seqexp.data.splits import SplitOptions, shared_group
from seqexp.data.targets import LabelOptions, LabelSet, NextLabelSet, TokenLabelSet, Transcript
from seqexp.errors import SeqexpError, some
from seqexp.settings import Count, Encoding

if TYPE_CHECKING:
    from seqexp.data.readers.table.long_table import LongTable

_MISSING = ["NA", "N/A", "#N/A", "NaN", "null", "<NA>", "NaT", "\\N"]
_ABSENT = {
    "id": "none, so the table is one sequence",
    "time": "none, so rows keep the file's order",
    "label": "none (dataset.columns.label)",
}


@dataclass(kw_only=True)
class Table(SeriesReader):
    """A record's data is a `Series`. The settings are described in `conf/dataset/table.yaml`."""

    columns: TableColumns = field(default_factory=TableColumns)
    forecast: list[str] | None = None
    cutoffs: Annotated[list[str], MaxLen(2)] = field(default_factory=list)
    missing: list[str] = field(default_factory=_MISSING.copy)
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
    version = 7

    def __post_init__(self) -> None:
        self.grouped_by = self.columns.group or "group"
        if self.cutoffs and (self.columns.time is False or self.columns.split):
            raise SeqexpError("cutoffs need a time column, and take the place of a split column.")

    @property
    def by_time(self) -> bool:
        """To name a column of groups is to ask that some be held out."""
        return super().by_time and bool(self.split_by or not self.columns.group)

    def sources(self, root: Path) -> list[Path]:
        paths = [part.path for parts in self._files(root).values() for part in parts]
        if labels := self._labels_file(root):
            paths.append(labels)
        warn_of_unread(root, paths)
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        return self._with_labels(Batched(self._batches(root)))

    def read_inputs(self, path: Path) -> Iterator[Record]:
        beside = path / self.labels if self.labels else None
        paths = self._paths(path, beside if beside and beside.is_file() else None)
        file_each = self.columns.id is False
        tables = [[Part(file)] for file in paths] if file_each else tables_to_predict(path, paths)
        spellings = Spellings(self.settled_choices)
        load = partial(self._table, labels=None, spellings=spellings, predicting=True)
        spellings.readers += [partial(load, parts, notes=Counter()) for parts in tables]
        for parts in tables:
            table = load(parts, notes=self.notes)
            yield from self._with_labels(Batched(table.batches(table.pieces((), "train"))))

    def read_frame(self, frame: Any, name: str) -> list[Record]:
        return records_in(frame, name, self.read_inputs, self.columns.names().get("id", ()))

    def columns_used(self, codec: Codec) -> Columns:
        assert isinstance(codec, SeriesCodec)
        inputs = [*codec.numeric, *codec.categorical, *self.columns.inputs()]
        roles = {**self.columns.names(), **self.columns.required(labelled=True)}
        return {**by_name(inputs), **{f"role {role}": names for role, names in roles.items()}}

    def read_stand_in(self) -> Iterator[Record]:
        if self.columns != TableColumns() or self.cutoffs or self.labels:
            raise SeqexpError("The stand-in has its own columns and splits. Set dataset.root too.")
        return self._with_labels(stays({"train": 1200, "valid": 200, "test": 400}))

    def fitter(self) -> SeriesFitter:
        if self.columns.known and (self.outlook is None or self.outlook.classes):
            raise SeqexpError("dataset.columns.known is for task=forecasting. Leave it out.")
        cycles = self.calendar and not self.settled.get("dates_tell_labels")
        fitter = replace(self._fitter, min_count=self.min_count, cycles=cycles)
        return fitter if self.forecast is None else replace(fitter, forecast=self.forecast)

    def fit_for_tuning(self, train: Iterable[Record], base: Codec) -> Codec:
        assert isinstance(base, SeriesCodec)
        needed = sorted({*base.numeric, *base.categorical} & {*self.settled.get("identifiers", ())})
        if needed:
            raise SeqexpError(
                f"{some(needed)} identifies entities or rows here, and is an input of the run in "
                "init_from. List it in dataset.columns.categorical or .numeric, or train that run "
                "without it."
            )
        return self.fit(train)

    def label_options(self) -> LabelOptions:
        return replace(super().label_options(), name=self._fitter.label_column or "label")

    def split_options(self) -> SplitOptions:
        return replace(
            super().split_options(),
            advice=" Or divide the table in time, with dataset.cutoffs=[VALID,TEST].",
            cut_by="cutoffs" if self.cutoffs else None,
        )

    def _labels_file(self, root: Path) -> Path | None:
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
        if self.columns.id is not False:
            tables = tables_in(root, (*TABLE_SUFFIXES, ".tsf"), besides)
            return tables or tables_in(root, [".txt"], besides)
        # Where each file is a sequence, other tables of labels may lie beside them or above them.
        candidates = []
        for suffixes in (TABLE_SUFFIXES, [".txt"]):
            paths = tables_at(root, suffixes, besides, deep=True)
            candidates.append([path for path in paths if path.parent == root])
            candidates.append([path for path in paths if path.parent != root])
        top = candidates[0]
        has_plain = any(p.suffix.lower() in TABLE_SUFFIXES and not is_paperwork(p) for p in top)
        if any(split_in(path.name) for path in top) or (has_plain and self.labels is None):
            return top
        return max(candidates, key=len)

    def _files(self, root: Path) -> dict[str, list[Part]]:
        paths = self._paths(root, self._labels_file(root))
        if not paths:
            raise SeqexpError(
                f"Found no table in {root}. Point dataset.root at a CSV, Parquet or Excel file, or "
                "at a folder with train.csv, valid.csv and test.csv."
            )
        # Beside one file for training, several for test are each a test set.
        lone = [split_in(path.name) for path in paths].count("train") == 1
        file_each = self.columns.id is False and not lone
        try:
            splits = find_splits(root, paths, self.run_splits, file_each=file_each)
        except SeqexpError as error:
            raise SeqexpError(
                f"{error} If each file is a sequence, set dataset.columns.id=false. dataset.labels "
                "names a table of labels."
            ) from error
        files = parts_by_split(root, splits)
        if self.cutoffs and len(files) > 1:
            raise SeqexpError(f"The files in {root} are split already. Unset dataset.cutoffs.")
        return files

    def _table(
        self,
        parts: Sequence[Part],
        labels: Path | None,
        spellings: Spellings,
        notes: Counter[str],
        predicting: bool = False,
        settles: bool = False,
    ) -> "LongTable":
        # Arrow is imported only if there is no cache.
        from seqexp.data.readers.table.assembly import Assembly
        from seqexp.data.readers.table.inference import Inference
        from seqexp.data.readers.table.long_table import LongTable

        decimal = decimal_in(parts[0].path, self.decimal)
        source = Assembly(
            parts=parts,
            choices=self.columns,
            labels=labels,
            predicting=predicting,
            sets=bool(self.target_kind),
            encoding=self.encoding,
            time_format=self.time_format,
            decimal=decimal,
            spellings=spellings,
            notes=notes,
            missing=self.missing,
            settled=self.settled,
        ).assemble()
        numeric = source.layout.lists["numeric"]
        categorical = source.layout.lists["categorical"]
        label = source.layout.roles.get("label")
        if self.target_kind and label:
            # A set such as 1,2 is no number.
            categorical = [*categorical, label]
        inference = Inference(
            self.missing,
            decimal,
            numeric,
            categorical,
            label,
            notes,
            spellings,
            self.settled_choices,
            settles,
        )
        return LongTable(source, inference, predicting)

    def _tables(self, root: Path, files: dict[str, list[Part]]) -> Iterator["LongTable"]:
        """Each split's table. That for training is read first, and settles how the others are."""
        self.settled = {"normal_form": "NFKC", "units": {}, "identifiers": []}
        spellings = Spellings(self.settled_choices)
        load = partial(self._table, labels=self._labels_file(root), spellings=spellings)
        spellings.readers += [partial(load, parts, notes=Counter()) for parts in files.values()]
        first = {}
        if "train" in files and self.trained_codec is None:
            first["train"] = load(files["train"], notes=self.notes, settles=True)
            is_split = len(files) == len(SPLITS) or "split" in first["train"].layout.roles
            self._settle_identifiers(first["train"], lacks_splits=not is_split)
        self.grouped_by = self.columns.group or self.settled_choices.get("group", "group")
        for split, parts in files.items():
            table = first.pop(split, None) or load(parts, notes=self.notes)
            table.follow(self.settled_choices)
            yield table
        self.settled |= spellings.settled()

    def _settle_identifiers(self, table: "LongTable", lacks_splits: bool) -> None:
        listed = table.layout.listed | {
            n for n in table.inputs if n.strip() in (self.forecast or ())
        }
        require_one_series_each(table, listed)
        found = Identifiers.of(table, listed, asks=self.columns.group is not False)
        self.settled["identifiers"] = [name.strip() for name in found.left_out]
        self.settled["dates_tell_labels"] = found.dates_tell_labels
        if self.columns.group is not None:
            return
        if len(found.groups) == 1:
            self.settled["group"] = found.groups[0].strip()
        elif found.groups and not self._in_time and (lacks_splits or self.cross_validates):
            choices = " or ".join(f"dataset.columns.group={name}" for name in found.groups)
            raise SeqexpError(
                f"In {table.name}, {some(found.groups)} each identify entities, and a split can "
                f"keep only one kind apart. Set {choices}."
            )

    def _batches(self, root: Path) -> Iterator[SeriesBatch]:
        files = self._files(root)
        error = None
        flags: dict[Path, tuple[str, set[bool]]] = {}
        split_of_group: dict[str, str] = {}
        holds_out_groups = self.columns.group and not (self._in_time or self.cross_validates)
        found: set[str] = set()
        for (split, parts), table in zip(files.items(), self._tables(root, files), strict=True):
            pieces = table.pieces(self.cutoffs, split)
            roles = set(map(role_of, pieces.splits.counts()))
            if len(files) > 1 and roles != {role_of(split)}:
                raise SeqexpError(
                    f"{parts[0].path} is named for {role_of(split)}, and has rows of another "
                    "split. Move them, or go by the names with dataset.columns.split=false."
                )
            found |= roles
            self.notes.update(table.notes(pieces))
            yield from table.batches(pieces)
            if table.tags is not None:
                flags[parts[0].path] = split, minus_one_flags(table.tags)
                if "train" in roles:
                    error = error or copy_of_label(table, table.tags, parts[0].path)
            if holds_out_groups and table.groups is not None:
                groups = table.groups[pieces.sequences]
                error = error or shared_group(
                    split_of_group, groups, pieces.splits, self.grouped_by
                )
            if len(parts) > 1 and self.columns.id is not False:
                self.notes[f"files read as parts of one {role_of(split)} table"] += len(parts)
            if "train" in roles:
                self._fitter = self._fitter_for(table)

        empty = [split for split in self._splits_by_time() if split not in found]
        if empty:
            error = SeqexpError(f"dataset.cutoffs leave no row of {root} to {empty[0]}.")
        self.training_error = error or withheld_labels(flags)

    @property
    def _in_time(self) -> bool:
        return bool(self.cutoffs) or self.by_time

    def _splits_by_time(self) -> dict[str, str]:
        """The cut-off at which each of them begins."""
        return dict(zip(SPLITS[len(SPLITS) - len(self.cutoffs) :], self.cutoffs, strict=True))

    def _with_labels(self, records: Iterator[Record]) -> Iterator[Record]:
        return records if self.target_kind is None else map(_with_label_texts, records)

    def _fitter_for(self, table: "LongTable") -> SeriesFitter:
        layout = table.layout
        roles = _ABSENT | layout.roles
        if layout.ids:
            roles["id"] = " and ".join(layout.ids)
        if "group" in self.settled:
            roles["group"] = (
                f"{self.settled['group']} (dataset.columns.group names another, or false)"
            )
        if self.cutoffs:
            starts = self._splits_by_time().items()
            roles["split"] = ", ".join(f"{split} from {cutoff}" for split, cutoff in starts)
        if layout.unused:
            roles["not used"] = some(layout.unused, 40)
        if self.settled["identifiers"]:
            why = "not used, as identifiers (listing one under dataset.columns keeps it)"
            roles[why] = some(self.settled["identifiers"], 40)
        if self.calendar and self.settled.get("dates_tell_labels"):
            roles["not used, as each label has a period of its own"] = "the time of day and week"
        # Prophet and Nixtla call the target y, and their other columns are covariates.
        has_y = "y" in table.inputs and not isinstance(table.inputs["y"], Categorical)
        return SeriesFitter(
            forecast=["y"] if has_y and roles["time"] == "ds" and table.tags is None else None,
            roles=[f"{role}: {name.strip()}" for role, name in roles.items()],
            label_column=layout.roles["label"].strip() if "label" in layout.roles else None,
            listed=[n.strip() for n in (*layout.lists["categorical"], *layout.lists["known"])],
            known=[name.strip() for name in layout.lists["known"]],
            zone=table.zone() if self.outlook and table.times and table.times.dated else None,
        )


def _with_label_texts(record: Record) -> Record:
    """The record with the label column as texts, for sets and transcripts. "" is an empty set."""
    series: Series = record.data
    if series.tags is None:
        return record
    cells = [_as_text(cell) for cell in series.tags[series.context :].tolist()]
    return replace(record, label=_as_text(series.label), tags=[None] * series.context + cells)


def _as_text(cell: str | float | None) -> str:
    if isinstance(cell, float):
        return "" if np.isnan(cell) else spell_number(float(cell))
    return cell or ""
