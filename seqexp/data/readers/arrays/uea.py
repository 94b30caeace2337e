"""The time series archives of UEA and UCR: `.ts` files, and rows that begin with a label."""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

import numpy as np

from seqexp.data.io.files import lines_of
from seqexp.data.labels import key_of
from seqexp.data.readers.arrays.files import RawSeries
from seqexp.errors import SeqexpError, some

_MISSING = "?"
_OBSERVATION = re.compile(r"\(([^(),]*),([^(),]*)\)")
_COLON_OUTSIDE_BRACKETS = re.compile(r":(?![^(]*\))")
_UCR_ADVICE = (
    " A UCR file has no header, and each line is a label and then a series. For a table with a "
    "row for each token, use dataset=table."
)

Lines = Iterator[tuple[str, str]]
"""Each line's place, for messages, and its text."""


def read_ts(path: Path, encoding: str, notes: Counter[str]) -> Iterator[RawSeries]:
    """After the header, a line is a case: its channels and then its label, between colons."""
    lines = _lines(path, encoding)
    header = _Header.read(path, lines)
    return (header.case(place, line, notes) for place, line in lines)


def has_exact_classes(path: Path, encoding: str) -> bool:
    """Whether a `.ts` file's header lists classes that only their spelling tells apart."""
    return _Header.read(path, _lines(path, encoding)).exact


def read_ucr(path: Path, encoding: str, notes: Counter[str]) -> Iterator[RawSeries]:
    """A line is a label and then one channel. Shorter series are padded with NaN."""
    for index, (place, line) in enumerate(_lines(path, encoding)):
        separator = next((mark for mark in "\t," if mark in line), None)
        label, *cells = line.split(separator)
        values = _numbers(place, cells, _UCR_ADVICE)
        if index == 0 and _is_header(label, cells):
            raise SeqexpError(
                f"{place} counts the columns, as a header does. Remove it, or write its values "
                f"with a decimal point if it is a series.{_UCR_ADVICE}"
            )
        known = np.flatnonzero(~np.isnan(values))
        if not len(known):
            raise SeqexpError(f"{place} has no values.{_UCR_ADVICE}")
        length = int(known[-1]) + 1
        notes["missing values at the ends of series, taken as padding"] += len(values) - length
        yield RawSeries(place, values[:length], _label(label))


def _is_header(label: str, cells: list[str]) -> bool:
    """pandas numbers the columns from 0, with the label's among them or named before them."""
    counted = [[str(start + i) for i in range(len(cells))] for start in (0, 1)]
    return len(cells) > 2 and cells in counted and (label == "0" or not label.isdecimal())


@dataclass(frozen=True)
class _Header:
    timed: bool
    labelled: bool
    classes: list[str]

    @classmethod
    def read(cls, path: Path, lines: Lines) -> "_Header":
        """Takes the lines up to `@data`."""
        tags: dict[str, list[str]] = {}
        for place, line in lines:
            tag, *words = line.split()
            if tag.lower() == "@data":
                break
            if not tag.startswith("@"):
                raise SeqexpError(f"{place} is no part of a header. Put @data before the cases.")
            tags[tag.lower()] = words
        else:
            raise SeqexpError(f"{path} has no @data line, so it is not a .ts file of time series.")
        true = {tag for tag, words in tags.items() if words and words[0].lower() == "true"}
        classes = tags["@classlabel"][1:] if "@classlabel" in true else []
        return cls("@timestamps" in true, bool(true & {"@classlabel", "@targetlabel"}), classes)

    @cached_property
    def exact(self) -> bool:
        """Whether it has classes such as "a" and "A", which are otherwise taken for one."""
        return len(set(map(key_of, self.classes))) < len(set(self.classes))

    def case(self, place: str, line: str, notes: Counter[str]) -> RawSeries:
        channels = _COLON_OUTSIDE_BRACKETS.split(line) if self.timed else line.split(":")
        label = self._label_of(place, channels.pop(), bool(channels)) if self.labelled else None
        if self.timed:
            observed = [_observations(place, channel) for channel in channels]
        else:
            series = [_numbers(place, c.split(",") if c.strip() else []) for c in channels]
            observed = [(np.arange(len(numbers)), numbers) for numbers in series]
        every_time = np.concatenate([times for times, _ in observed])
        times = np.unique(every_time)
        values = np.full((len(times), len(observed)), np.nan)
        for column, (channel_times, numbers) in enumerate(observed):
            values[np.searchsorted(times, channel_times), column] = numbers
        note = "values taken as missing where only other channels have one"
        notes[note] += values.size - len(every_time)
        return RawSeries(place, values, label, times=times if self.timed else None)

    def _label_of(self, place: str, text: str, has_channels: bool) -> str | float | None:
        """A line that was cut off ends in numbers, which must not become a class."""
        if not has_channels or (not self.classes and "," in text):
            raise SeqexpError(f"{place} has no label after a colon, as the header says it should.")
        label = _label(text)
        key = str if self.exact else key_of
        if label is not None and self.classes and key(text.strip()) not in map(key, self.classes):
            raise SeqexpError(
                f"{place} ends in {text[:40]!r}, which is none of the header's classes "
                f"({some(self.classes)}). Add it to @classLabel, or fix the line."
            )
        return label


def _lines(path: Path, encoding: str) -> Lines:
    for number, line in enumerate(lines_of(path, encoding), 1):
        if line.strip() and not line.lstrip().startswith(("#", "%")):
            yield f"{path}, line {number}", line.strip(" \r\n")


def _label(text: str) -> str | float | None:
    """The archive's older files spell the class 1 as 1.0000000e+00."""
    text = text.strip()
    if re.fullmatch(r"-?\d\.\d+e[+-]\d+", text):
        return float(text)
    return None if text in ("", _MISSING) else text


def _numbers(place: str, cells: list[str], advice: str = "") -> np.ndarray:
    try:
        return np.array(["nan" if c.strip() in ("", _MISSING) else c for c in cells], np.float64)
    except ValueError as error:
        found = str(error).partition(": ")[2][:40]
        raise SeqexpError(f"{place}: {found} is not a number.{advice}") from error


def _observations(place: str, channel: str) -> tuple[np.ndarray, np.ndarray]:
    if rest := _OBSERVATION.sub("", channel).strip(", \t"):
        raise SeqexpError(
            f"{place}: under @timeStamps true each value is written as (time,value), unlike "
            f"{rest[:40]!r}."
        )
    pairs = _OBSERVATION.findall(channel)
    times = np.array([_time(place, time.strip()) for time, _ in pairs])
    if len(np.unique(times)) < len(times):
        raise SeqexpError(f"{place} has two values for one time in a channel. Remove one.")
    return times, _numbers(place, [value for _, value in pairs])


def _time(place: str, text: str) -> float:
    """A date without a time zone is taken as UTC, so that gaps do not depend on the machine."""
    with suppress(ValueError):
        return float(text)
    try:
        date = datetime.fromisoformat(text)
    except ValueError as error:
        raise SeqexpError(
            f"{place}: the time {text[:40]!r} is neither a number nor a date such as "
            "2007-01-31 08:30:00."
        ) from error
    return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
