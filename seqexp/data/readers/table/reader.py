"""`dataset=table`: a long table of measurements, with a row for each token."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated

import numpy as np
from annotated_types import MaxLen, Predicate

from seqexp.data.formats.cells import Decimal, is_time_format
from seqexp.data.formats.files import by_split, files_in
from seqexp.data.formats.tables import TABLE_SUFFIXES, decimal_in
from seqexp.data.labels import Label, given
from seqexp.data.reader import Reader
from seqexp.data.readers.table.codec import SeriesCodec
from seqexp.data.readers.table.columns import Layout, TableColumns
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.long_table import LongTable
from seqexp.data.readers.table.series import Series
from seqexp.data.readers.table.stand_in import stays
from seqexp.data.record import SPLITS, Record, role_of
from seqexp.data.targets import LabelOptions, LabelSet, NextLabelSet, TokenLabelSet, Transcript
from seqexp.errors import SeqexpError, some
from seqexp.settings import Count, Encoding

_ABSENT = {
    "id": "none, so the table is one sequence",
    "time": "none, so rows keep the file's order",
    "label": "none (dataset.columns.label)",
}

_EVIDENCE = 10
"""How often, on average, a pairing must recur before it counts as more than chance."""


@dataclass(kw_only=True)
class Table(Reader):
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

    _fitter: SeriesFitter = field(default=SeriesFitter(), init=False)
    _unfit: SeqexpError | None = field(default=None, init=False)
    """Why the data just read cannot be trained on. It may still be scored by a trained run."""

    codec_type = SeriesCodec
    label_kinds = (LabelSet, Transcript, TokenLabelSet, NextLabelSet)
    stand_in = "simulated vital signs of hospital stays"
    splitting_advice = " Or divide the table in time, with dataset.cutoffs=[VALID,TEST]."
    version = 3

    def __post_init__(self) -> None:
        self.grouped_by = self.columns.group or "group"
        if self.cutoffs and (self.columns.time is False or self.columns.split):
            raise SeqexpError("cutoffs need a time column, and take the place of a split column.")

    def _files(self, root: Path) -> dict[str, Path]:
        if not (paths := files_in(root, TABLE_SUFFIXES)):
            raise SeqexpError(
                f"Found no table in {root}. Point dataset.root at a CSV or Parquet file, or at a "
                "folder with train.csv, valid.csv and test.csv."
            )
        files = by_split(paths) if root.is_dir() else {"train": root}
        if self.cutoffs and len(files) > 1:
            raise SeqexpError(f"The files in {root} are split already. Unset dataset.cutoffs.")
        return files

    def sources(self, root: Path) -> list[Path]:
        return list(self._files(root).values())

    def _table(self, path: Path, predicting: bool) -> LongTable:
        layout = self.columns.layout(path, self.encoding, predicting)
        decimal = decimal_in(path, self.decimal)
        sets = [layout.roles["label"]] if self.target_kind and "label" in layout.roles else []
        # A set such as 1,2 is no number.
        layout.lists["categorical"] = [*layout.lists["categorical"], *sets]
        return LongTable(path, layout, self.encoding, self.missing, self.time_format, decimal, sets)

    def read(self, root: Path) -> Iterator[Record]:
        seen: list[Record] = []
        files_with: Counter[str] = Counter()
        self._unfit, files = None, self._files(root)
        for split, path in files.items():
            table = self._table(path, predicting=False)
            splits = table.splits(self.cutoffs, split)
            if len(files) > 1 and set(map(role_of, set(splits))) != {role_of(split)}:
                raise SeqexpError(
                    f"{path} is named for {role_of(split)}, and has rows of another split. Move "
                    "them, or go by the names with dataset.columns.split=false."
                )
            # The corpus must not depend on the order of the rows.
            for record in sorted(table.records(splits, self.notes), key=lambda record: record.id):
                seen.append(replace(record, data=None, split=role_of(record.split)))
                yield self._labelled(record)
            files_with.update(table.sequences.keys())
            if "train" in splits:
                self._fitter, self._unfit = self._fitter_for(table.layout), copy_of_label(table)
        again = sum(count > 1 for count in files_with.values())
        self.notes["ids in several splits' files, taken as unrelated sequences"] += again
        if self.columns.group and not self.cutoffs:
            self._unfit = self._unfit or shared_group(seen, self.columns.group)
        for split in {*SPLITS[len(SPLITS) - len(self.cutoffs) :]} - {r.split for r in seen}:
            self._unfit = SeqexpError(f"dataset.cutoffs leave no row of {root} to {split}.")

    def read_inputs(self, path: Path) -> Iterator[Record]:
        for file in files_in(path, TABLE_SUFFIXES):
            yield from map(self._labelled, self._table(file, True).records(None, self.notes))

    def read_stand_in(self) -> Iterator[Record]:
        if self.columns != TableColumns() or self.cutoffs:
            raise SeqexpError("The stand-in has its own columns and splits. Set dataset.root too.")
        return map(self._labelled, stays({"train": 1200, "valid": 200, "test": 400}))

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
        if self._unfit is not None:
            raise self._unfit
        settings = replace(
            self._fitter, forecast=self.forecast, min_count=self.min_count, cycles=self.calendar
        )
        return settings.fit(train, self.notes)


def _as_text(cell: Label | None) -> str:
    if isinstance(cell, float):
        return "" if np.isnan(cell) else repr(cell).removesuffix(".0")
    return cell or ""


def copy_of_label(table: LongTable) -> SeqexpError | None:
    """An input that is the label under another name or coding, unless the user listed it."""
    import pandas as pd

    if (label := table.layout.roles.get("label")) is None:
        return None
    tags, sequence = table.columns[label], np.zeros(len(table.cells), int)
    for number, rows in enumerate(table.sequences.values()):
        sequence[rows] = number
    known = given(tags)
    tags, sequence = tags[known], sequence[known]
    frame = pd.DataFrame({"sequence": sequence, "label": tags})
    if (classes := frame["label"].nunique()) < 2:
        return None
    recurs = len(frame.drop_duplicates()) >= _EVIDENCE * classes
    listed = {name for names in table.layout.lists.values() for name in names}
    for name in (name for name in table.layout.inputs if name not in listed):
        own = frame.assign(sequence=table.columns[name][known])
        paired = own["sequence"].nunique(dropna=False) == classes == len(own.drop_duplicates())
        if paired and (recurs or (own["sequence"].to_numpy() == tags).all()):
            return SeqexpError(
                f"In {table.path}, {name} gives the label {label} away: each of its values goes "
                f"with one label. Leave it out with dataset.columns.ignore=[{name}], or list it "
                "in dataset.columns.categorical or .numeric if it is known beforehand."
            )
    return None


def shared_group(records: Iterable[Record], column: str) -> SeqexpError | None:
    """A group that is in two splits, or too few groups to hold one out for each missing split."""
    splits: dict[str | None, Record] = {}
    for record in records:
        if (first := splits.setdefault(record.group, record)).split != record.split:
            return SeqexpError(
                f"The {column} {record.group} is in {first.split} (id {first.id}) and in "
                f"{record.split} (id {record.id}). Give each {column} one split."
            )
    found = [record.split for record in splits.values()]
    if found.count("train") <= len(set(SPLITS) - set(found)):
        return SeqexpError(
            f"{found.count('train')} training {column}(s) are too few to hold one out for each "
            "split. Add more, or split with dataset.columns.split or dataset.cutoffs."
        )
    return None
