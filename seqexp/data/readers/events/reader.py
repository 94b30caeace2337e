"""`dataset=events`: times, RMTPP pairs, EasyTPP JSON or a long table."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from annotated_types import Predicate

from seqexp.data import limits
from seqexp.data.formats.cells import Decimal, format_time, is_time_format, moment
from seqexp.data.formats.files import by_split, files_in
from seqexp.data.formats.tables import TABLE_SUFFIXES, decimal_in
from seqexp.data.reader import Reader
from seqexp.data.readers.events.codec import EventCodec, Timeline, fit_events
from seqexp.data.readers.events.lines import (
    is_easytpp,
    is_paired,
    partner,
    read_easytpp,
    read_lines,
    time_files,
)
from seqexp.data.readers.events.stand_in import Process, simulate
from seqexp.data.readers.events.table import EventTable
from seqexp.data.record import Record
from seqexp.errors import SeqexpError
from seqexp.settings import Encoding, Natural, Positive

Role = Literal["id", "time", "mark", "start", "end", "split"]
_SUFFIXES = (".txt", ".json", *TABLE_SUFFIXES)


@dataclass(kw_only=True)
class Events(Reader):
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

    def _files(self, root: Path) -> dict[str, Path]:
        if not (paths := files_in(root, _SUFFIXES)):
            raise SeqexpError(
                f"Found no events in {root}. Point dataset.root at a table, or at a folder with "
                "train.txt, train.json, train.csv or time-1-train.txt."
            )
        paths = time_files(paths, self.fold) or paths
        return by_split(paths) if root.is_dir() else {"train": paths[0]}

    def _format(self, path: Path) -> str:
        suffix = path.suffix.lower()
        if self.format:
            return self.format
        if is_paired(path):
            return "rmtpp"
        if suffix == ".json" or (suffix == ".jsonl" and is_easytpp(path, self.encoding)):
            return "easytpp"
        return "table" if suffix in TABLE_SUFFIXES or any(self.columns.values()) else "times"

    def _marks_of(self, path: Path) -> Path | None:
        if self._format(path) != "rmtpp" or not self.marked:
            return None
        if not is_paired(path):
            raise SeqexpError(f"{path} is no RMTPP file. Name it like time-1-train.txt.")
        return partner(path, "event")

    def sources(self, root: Path) -> list[Path]:
        paths = self._files(root).values()
        return [*paths, *filter(None, map(self._marks_of, paths))]

    def read(self, root: Path) -> Iterator[Record]:
        for split, path in self._files(root).items():
            yield from self._read_file(path, split, predicting=False)

    def read_inputs(self, path: Path) -> Iterator[Record]:
        paths = files_in(path, _SUFFIXES)
        for file in time_files(paths, self.fold if path.is_dir() else None) or paths:
            yield from self._read_file(file, "test", predicting=True)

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

    def _read_file(self, path: Path, split: str, predicting: bool) -> Iterator[Record]:
        start, empty = self.start, True
        if start is None and self.end is not None and self._format(path) == "times":
            start = "0"
        for place, record in self._timelines(path, split, predicting):
            line = in_window(record.data, start, self.end, f"{path}, {place}")
            if len(line.times) or line.start is not None:
                empty = False
                yield replace(record, data=line if self.marked else replace(line, marks=None))
            else:
                self.notes["empty sequences skipped, since they have no window"] += 1
        if empty:
            raise SeqexpError(f"{path} has no events. Fill it or remove it.")

    def _timelines(self, path: Path, split: str, predicting: bool) -> Iterator[tuple[str, Record]]:
        """Each record, after its place in the file."""
        if (kind := self._format(path)) == "table":
            table = EventTable(
                path=path,
                columns={role: name for role, name in self.columns.items() if name},
                optional=("end", "split") if predicting else (),
                marked=self.marked,
                windowed=self.start is not None or bool(self.columns.get("start")),
                encoding=self.encoding,
                time_format=self.time_format,
                decimal=decimal_in(path, self.decimal),
            )
            found = [Record(id_, line, own) for id_, own, line in table.timelines(split)]
            # The corpus must not depend on the order of the rows.
            for record in found if predicting else sorted(found, key=lambda record: record.id):
                yield f"id {record.id}", record
            return
        if kind == "easytpp":
            unit, items = "record", read_easytpp(path, self.encoding)
        else:
            marks_file = self._marks_of(path)
            unit, items = "line", read_lines(path, marks_file, self.encoding, self.decimal)
        for number, times, marks in items:
            id_ = f"{path if predicting else path.name}:{number}"
            yield f"{unit} {number}", Record(id_, Timeline(times, marks), split)


def in_window(line: Timeline, start: str | None, end: str | None, place: str) -> Timeline:
    """`line` with the settings' window where it has none of its own, once its times are sound."""
    first = moment("start", start, line.dated) if line.start is None else line.start
    last = moment("end", end, line.dated) if line.end is None else line.end

    def refuse(bad: np.ndarray, problem: str) -> None:
        if bad.any():
            time = format_time(line.times[bad.argmax()], line.dated)
            raise SeqexpError(f"{place}: event {bad.argmax() + 1}, at {time}, {problem}.")

    refuse(~limits.bounded(line.times), f"is not {limits.BOUNDED}. Mend or remove it")
    if not limits.bounded(np.array([first or 0, last or 0])).all():
        raise SeqexpError(f"{place}: the window's start and end must be {limits.BOUNDED}.")
    refuse(
        np.diff(line.times, prepend=-np.inf) < 0,
        "is earlier than the one before. Give absolute times in order, not gaps",
    )
    fix = "Remove it, or widen the window with dataset.{0} or the column of {0}s"
    if first is not None:
        if last is not None and last < first:
            raise SeqexpError(f"{place}: the window ends before it starts. Mend its start or end.")
        problem = f"is before the start, {format_time(first, line.dated)}. {fix.format('start')}"
        refuse(line.times < first, problem)
    if last is not None:
        refuse(
            line.times > last,
            f"is after the end, {format_time(last, line.dated)}. {fix.format('end')}",
        )
    return replace(line, start=first, end=last)
