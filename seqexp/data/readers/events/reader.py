"""`dataset=events`: times, RMTPP pairs, EasyTPP JSON or a long table."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from annotated_types import Predicate

from seqexp.data import limits
from seqexp.data.blocks import BlockReader, Encoded
from seqexp.data.io.cells import Decimal
from seqexp.data.io.files import files_in, suffix_of, warn_of_unread
from seqexp.data.io.frames import as_file
from seqexp.data.io.table_files import Part, parts_by_split, tables_in, tables_to_predict
from seqexp.data.io.tables import TABLE_SUFFIXES, decimal_in
from seqexp.data.io.times import format_time, is_time_format, moment
from seqexp.data.io.workbooks import WORKBOOK_SUFFIXES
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
from seqexp.data.readers.events.timeline import EventBlock
from seqexp.data.record import Record, role_of
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural, Positive

Role = Literal["id", "time", "clock", "mark", "start", "end", "split"]
_SUFFIXES = (".txt", ".json", *TABLE_SUFFIXES)
# A column called "start" or "end" often belongs to the event, so a window's must be named.
_USUAL_NAMES = {
    "id": ("id", "sequence", "sequence_id", "seq_id", "user", "user_id", "case_id"),
    "time": ("time", "timestamp", "datetime", "date"),
    "mark": ("mark", "event_type", "type", "event"),
    "split": ("split",),
}
_Placed = tuple[Callable[[str], str], EventBlock]
"""A block, after a function that tells from a sequence's id where it is in the files."""


@dataclass(kw_only=True)
class Events(BlockReader):
    """The settings are described in `conf/dataset/events.yaml`."""

    format: Literal["times", "rmtpp", "easytpp", "table"] | None = None
    fold: Natural | None = None
    columns: dict[Role, str | None] = field(default_factory=dict)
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
    version = 2
    corrections: ClassVar = {
        2: "GMT+0200 is ahead of UTC, fine times keep their digits, and a compressed split is read."
    }

    @property
    def _pair(self) -> int | None:
        """Which RMTPP files to read. Under `folds`, `fold` counts seqexp's own."""
        return None if self.cross_validates else self.fold

    def _files(self, root: Path) -> dict[str, list[Part]]:
        if not (paths := tables_in(root, _SUFFIXES)):
            raise SeqexpError(
                f"Found no events in {root}. Point dataset.root at a table, or at a folder with "
                "train.txt, train.json, train.csv or time-1-train.txt."
            )
        paths = time_files(paths, self._pair) or paths
        return parts_by_split(root if root.is_dir() else paths[0], paths)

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

    def sources(self, root: Path) -> list[Path]:
        paths = [part.path for parts in self._files(root).values() for part in parts]
        # The other folds are left out on purpose.
        folds = filter(is_paired, files_in(root, [""])) if is_paired(paths[0]) else ()
        paths += list(filter(None, map(self._marks_of, paths)))
        warn_of_unread(root, [*paths, *folds])
        return paths

    def _blocks(self, root: Path) -> Iterator[EventBlock]:
        for split, parts in self._files(root).items():
            if len(parts) > 1:
                self.notes[f"files read as parts of the {role_of(split)} split"] += len(parts)
            yield from self._read(parts, split, predicting=False)

    def blocks(self) -> Iterator[EventBlock] | None:
        """A subclass may expect a record to be one sequence."""
        root = self.location()
        return self._blocks(root) if root is not None and type(self) is Events else None

    def read(self, root: Path) -> Iterator[Record]:
        return (record for block in self._blocks(root) for record in block.records())

    def read_inputs(self, path: Path) -> Iterator[Record]:
        paths = tables_in(path, _SUFFIXES)
        paths = time_files(paths, self._pair if path.is_dir() else None) or paths
        for parts in tables_to_predict(path, paths):
            for block in self._read(parts, "test", predicting=True):
                yield from block.records()

    def read_frame(self, frame: Any, name: str) -> list[Record]:
        ids = [chosen] if (chosen := self.columns.get("id")) else _USUAL_NAMES["id"]
        with as_file(frame, name, ids) as path:
            return list(replace(self, format="table").read_inputs(path))

    def encode_block(self, block: EventBlock, codec: EventCodec, notes: Counter[str]) -> Encoded:
        return codec.encode_block(block, notes)

    def read_stand_in(self) -> Iterator[Record]:
        if self.start is not None or self.end is not None:
            raise SeqexpError("The stand-in has its own window. Set dataset.root too.")
        return simulate(Process(marks=3 * self.marked), {"train": 1000, "valid": 200, "test": 500})

    def fit(self, train: Iterable[Record]) -> EventCodec:
        try:
            codec = fit_events(train, self.date_unit, self.resolution)
        except SeqexpError as error:
            raise SeqexpError(f"{self.root or self.stand_in}: {error}") from error
        alike = len(codec.symbols) - len(set(map(str.casefold, codec.symbols)))
        self.notes["marks that differ from another only in letter case"] += alike
        return codec

    def _read(self, parts: Sequence[Part], split: str, predicting: bool) -> Iterator[EventBlock]:
        kind, start, empty = self._format(parts[0].path), self.start, True
        if start is None and self.end is not None and kind == "times":
            start = "0"
        read = self._table if kind == "table" else self._lines
        for place, block in read(parts, split, predicting):
            block = in_window(block, start, self.end, place)
            kept = block.tokens > 0
            if not kept.all():
                self.notes["empty sequences skipped, since they have no window"] += int(
                    (~kept).sum()
                )
            if kept.any():
                empty = False
                yield (block if self.marked else replace(block, marks=None)).where(kept)
        if empty:
            raise SeqexpError(f"{parts[0].path} has no events. Fill it or remove it.")

    def _table(self, parts: Sequence[Part], split: str, predicting: bool) -> Iterator[_Placed]:
        # Arrow is imported only if there is no cache.
        from seqexp.data.readers.events.table import EventTable

        path = parts[0].path
        table = EventTable(
            parts=parts,
            usual_names=_USUAL_NAMES,
            columns={role: name for role, name in self.columns.items() if name},
            optional=("end", "split") if predicting else (),
            marked=self.marked,
            windowed=self.start is not None or bool(self.columns.get("start")),
            encoding=self.encoding,
            time_format=self.time_format,
            decimal=decimal_in(path, self.decimal),
        )
        where = path if len(parts) == 1 else f"{path} and the other parts"
        # The corpus must not depend on the order of the rows.
        for block in table.blocks(split, by_name=not predicting):
            yield (lambda id_: f"{where}, id {id_}"), block

    def _lines(self, parts: Sequence[Part], split: str, predicting: bool) -> Iterator[_Placed]:
        for path in (part.path for part in parts):
            if self._format(path) == "easytpp":
                unit, items = "record", read_easytpp(path, self.encoding)
            else:
                marks_file = self._marks_of(path)
                unit, items = "line", read_lines(path, marks_file, self.encoding, self.decimal)
            name = path if predicting else path.name
            records = (Record(f"{name}:{number}", line, split) for number, line in items)
            for block in EventBlock.all_of(records):
                yield partial(_place_of_line, f"{path}, {unit}"), block


def _place_of_line(prefix: str, id_: str) -> str:
    return f"{prefix} {id_.rpartition(':')[2]}"


def in_window(
    block: EventBlock, start: str | None, end: str | None, place: Callable[[str], str]
) -> EventBlock:
    """With the settings' window where a sequence has none of its own, once the times are sound."""
    first, last = (
        np.where(np.isnan(own), np.array(moment(key, text, block.dated), float), own)
        for key, text, own in (("start", start, block.start), ("end", end, block.end))
    )

    def refuse(bad: np.ndarray, problem: str, edge: np.ndarray = first) -> None:
        """The `problem` may have a place for the sequence's `edge`."""
        if bad.any():
            own = block.offsets.searchsorted(row := bad.argmax(), "right") - 1
            time, limit = (format_time(t, block.dated) for t in (block.times[row], edge[own]))
            raise SeqexpError(
                f"{place(block.ids[own])}: event {row - block.offsets[own] + 1}, at {time}, "
                f"{problem.format(limit)}."
            )

    refuse(~limits.bounded(block.times), f"is not {limits.BOUNDED}. Fix or remove it")
    for id_ in block.ids[np.fmax(np.abs(first), np.abs(last)) > limits.MAGNITUDE][:1]:
        raise SeqexpError(f"{place(id_)}: the window's start and end must be {limits.BOUNDED}.")
    steps = np.diff(block.times, prepend=0)
    if block.remainders is not None:
        steps += np.diff(block.remainders, prepend=0)
    steps[block.offsets[:-1][block.lengths > 0]] = 0
    refuse(steps < 0, "is earlier than the one before. Give absolute times in order, not gaps")
    for id_ in block.ids[last < first][:1]:
        raise SeqexpError(f"{place(id_)}: the window ends before it starts. Fix its start or end.")
    fix = "Remove it, or widen the window with dataset.{0} or the column of {0}s"
    early, late = (
        block.times < first.repeat(block.lengths),
        block.times > last.repeat(block.lengths),
    )
    refuse(early, "is before the start, {}. " + fix.format("start"), first)
    refuse(late, "is after the end, {}. " + fix.format("end"), last)
    return replace(block, start=first, end=last)
