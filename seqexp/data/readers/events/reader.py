"""`dataset=events`: times, RMTPP pairs, EasyTPP JSON or a long table."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from annotated_types import Predicate

from seqexp.data.codec import Codec
from seqexp.data.entities import names_entity
from seqexp.data.io.cells import Decimal, Spellings, normalised
from seqexp.data.io.files import files_in, suffix_of, warn_of_unread
from seqexp.data.io.finder import find_splits
from seqexp.data.io.frames import records_in
from seqexp.data.io.headers import Columns, names_of
from seqexp.data.io.table_files import Part, parts_by_split, tables_in, tables_to_predict
from seqexp.data.io.tables import TABLE_SUFFIXES, decimal_in, table_header
from seqexp.data.io.times import is_time_format
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
from seqexp.data.reader import Reader
from seqexp.data.readers.events.codec import EventCodec, fit_events
from seqexp.data.readers.events.lines import (
    is_easytpp,
    is_paired,
    partner,
    read_easytpp,
    read_lines,
    time_files,
)
from seqexp.data.readers.events.stand_in import Process, simulate
from seqexp.data.readers.events.timeline import EventBatch
from seqexp.data.readers.events.window import in_window
from seqexp.data.record import Record, role_of
from seqexp.data.record_batch import Batched
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural, Positive

Role = Literal["id", "time", "clock", "mark", "start", "end", "split", "group"]
_SUFFIXES = (".txt", ".json", *TABLE_SUFFIXES)
# A column called "start" or "end" often belongs to the event, so a window's must be named.
_USUAL_NAMES = {
    "id": ("id", "sequence", "sequence_id", "seq_id", "user", "user_id", "case_id"),
    "time": ("time", "timestamp", "datetime", "date"),
    "mark": ("mark", "event_type", "type", "event"),
    "split": ("split",),
}


@dataclass(kw_only=True)
class Events(Reader):
    """A record's data is a `Timeline`. The settings are described in `conf/dataset/events.yaml`."""

    format: Literal["times", "rmtpp", "easytpp", "table"] | None = None
    fold: Natural | None = None
    columns: dict[Role, str | Literal[False] | None] = field(default_factory=dict)
    marked: bool = True
    start: str | None = None
    end: str | None = None
    time_format: Annotated[str, Predicate(is_time_format)] | None = None
    date_unit: Literal["seconds", "minutes", "hours", "days"] = "days"
    decimal: Decimal | None = None
    resolution: Positive | None = None
    encoding: Encoding = "utf-8-sig"

    codec_type = EventCodec
    stand_in = "a simulated Hawkes process with three marks"
    version = 3

    def sources(self, root: Path) -> list[Path]:
        paths = [part.path for parts in self._files(root).values() for part in parts]
        # The other folds are left out on purpose.
        folds = filter(is_paired, files_in(root, [""])) if is_paired(paths[0]) else ()
        paths += list(filter(None, map(self._marks_of, paths)))
        warn_of_unread(root, [*paths, *folds])
        return paths

    def read(self, root: Path) -> Iterator[Record]:
        return Batched(self._batches(root))

    def read_inputs(self, path: Path) -> Iterator[Record]:
        paths = tables_in(path, _SUFFIXES)
        paths = time_files(paths, self._pair if path.is_dir() else None) or paths
        tables = tables_to_predict(path, paths)
        spellings = self._spellings(tables, predicting=True)
        for parts in tables:
            yield from Batched(self._read(parts, "test", spellings, predicting=True))

    def read_frame(self, frame: Any, name: str) -> list[Record]:
        reader = copy(self)
        reader.format = "table"
        return records_in(frame, name, reader.read_inputs, self._column_names()["id"])

    def columns_used(self, codec: Codec) -> Columns:
        return self._column_names()

    def read_stand_in(self) -> Iterator[Record]:
        if self.start is not None or self.end is not None:
            raise SeqexpError("The stand-in has its own window. Set dataset.root too.")
        process = Process(marks=3 if self.marked else 0)
        return simulate(process, {"train": 1000, "valid": 200, "test": 500})

    def fit(self, train: Iterable[Record]) -> EventCodec:
        try:
            codec = fit_events(train, self.date_unit, self.resolution)
        except SeqexpError as error:
            raise SeqexpError(f"{self.root or self.stand_in}: {error}") from error
        alike = len(codec.symbols) - len(set(map(str.casefold, codec.symbols)))
        self.notes["marks that differ from another only in letter case"] += alike
        return codec

    @property
    def _pair(self) -> int | None:
        """Which RMTPP files to read. Under `folds`, `fold` counts seqexp's own."""
        return None if self.cross_validates else self.fold

    def _files(self, root: Path) -> dict[str, list[Part]]:
        paths = tables_in(root, _SUFFIXES)
        if not paths:
            raise SeqexpError(
                f"Found no events in {root}. Point dataset.root at a table, or at a folder with "
                "train.txt, train.json, train.csv or time-1-train.txt."
            )
        paths = time_files(paths, self._pair) or paths
        if not root.is_dir():
            root = paths[0]
        return parts_by_split(root, find_splits(root, paths, self.run_splits))

    def _format(self, path: Path) -> str:
        suffix = suffix_of(path)
        if self.format:
            return self.format
        if is_paired(path):
            return "rmtpp"
        if suffix == ".json" or (suffix == ".jsonl" and is_easytpp(path, self.encoding)):
            return "easytpp"
        is_table = suffix in (*TABLE_SUFFIXES, *WORKBOOK_SUFFIXES)
        return "table" if is_table or any(self.columns.values()) else "times"

    def _marks_of(self, path: Path) -> Path | None:
        if self._format(path) != "rmtpp" or not self.marked:
            return None
        if not is_paired(path):
            raise SeqexpError(f"{path} is no RMTPP file. Name it like time-1-train.txt.")
        return partner(path, "event")

    def _column_names(self) -> dict[str, Sequence[str]]:
        """The names that each role's column may have."""
        names: dict[str, Sequence[str]] = dict(_USUAL_NAMES)
        names |= {role: (name,) for role, name in self.columns.items() if name}
        if names.get("group") in [("false",), ("False",)]:
            del names["group"]
        if not self.marked:
            del names["mark"]
        if not (self.columns.get("time") or self.columns.get("clock")):
            names["date"] = ("date",)
        return names

    def _batches(self, root: Path) -> Iterator[EventBatch]:
        files = self._files(root)
        self.settled = {"normal_form": "NFKC"}
        if self.trained_codec is None and self.columns.get("group") is None:
            self.settled |= self._group_in(next(iter(files.values()))[0])
        self.grouped_by = self.settled_choices.get("group") or self.columns.get("group") or "group"
        spellings = self._spellings(files.values(), predicting=False)
        for split, parts in files.items():
            if len(parts) > 1:
                self.notes[f"files read as parts of the {role_of(split)} split"] += len(parts)
            yield from self._read(parts, split, spellings, predicting=False)
        self.settled |= spellings.settled()

    def _group_in(self, part: Part) -> dict[str, str]:
        """The first column without another role that is named for entities, as `user_id` is."""
        if self._format(part.path) != "table":
            return {}
        names = self._column_names()
        required = {} if part.constants else {role: names[role] for role in ("id", "time")}
        header = [*table_header(part.path, required, self.encoding), *part.constants]
        taken = names_of(part.path, header, names).values()
        found = [name for name in header if names_entity(name) and name not in taken]
        return {"group": found[0]} if found else {}

    def _spellings(self, tables: Iterable[Sequence[Part]], predicting: bool) -> Spellings:
        spellings = Spellings(self.settled_choices)

        def read(parts: Sequence[Part]) -> object:
            return next(self._read_table(parts, "train", spellings, predicting))

        spellings.readers += [partial(read, parts) for parts in tables]
        return spellings

    def _read(
        self, parts: Sequence[Part], split: str, spellings: Spellings, predicting: bool
    ) -> Iterator[EventBatch]:
        kind = self._format(parts[0].path)
        start = self.start
        if start is None and self.end is not None and kind == "times":
            start = "0"
        if kind == "table":
            batches = self._read_table(parts, split, spellings, predicting)
        else:
            batches = EventBatch.gather(self._read_lines(parts, split, predicting))
        found_any = False
        for batch in batches:
            marks = None
            if self.marked and batch.marks is not None:
                marks = normalised(batch.marks, self.settled_choices.get("normal_form"))
            batch = in_window(replace(batch, marks=marks), start, self.end)
            empty = batch.token_counts == 0
            if empty.any():
                self.notes["empty sequences skipped, since they have no window"] += int(empty.sum())
            if not empty.all():
                found_any = True
                yield batch.select(~empty)
        if not found_any:
            raise SeqexpError(f"{parts[0].path} has no events. Fill it or remove it.")

    def _read_table(
        self, parts: Sequence[Part], split: str, spellings: Spellings, predicting: bool
    ) -> Iterator[EventBatch]:
        # Arrow is imported only if there is no cache.
        from seqexp.data.io.columnar import read_columns
        from seqexp.data.readers.events.table import EventTable

        names = self._column_names()
        needed: set[str] = {"id", "time", *(role for role, name in self.columns.items() if name)}
        if predicting:
            needed -= {"end", "split"}
            names.pop("group", None)
        required = {role: names[role] for role in names if role in needed}
        found_group = None if predicting else self.settled_choices.get("group")
        if found_group:
            names["group"] = (found_group,)
        table = EventTable(
            found_group=found_group,
            spellings=spellings,
            table=read_columns(parts, required, names, self.encoding),
            windowed=self.start is not None or "start" in names,
            time_format=self.time_format,
            decimal=decimal_in(parts[0].path, self.decimal),
        )
        # The corpus must not depend on the order of the rows.
        return table.batches(split, by_name=not predicting)

    def _read_lines(self, parts: Sequence[Part], split: str, predicting: bool) -> Iterator[Record]:
        for path in (part.path for part in parts):
            if self._format(path) == "easytpp":
                unit = "record"
                lines = read_easytpp(path, self.encoding)
            else:
                unit = "line"
                lines = read_lines(path, self._marks_of(path), self.encoding, self.decimal)
            name = path if predicting else path.name
            for number, line in enumerate(lines, 1):
                yield Record(f"{name}:{number}", line, split, place=f"{path}, {unit} {number}")
