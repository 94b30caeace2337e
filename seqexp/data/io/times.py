"""Times as people write them: numbers, dates and elapsed times.

A lenient parser fills in what a date lacks, and reads GMT+0200 as two hours behind. So a date here
has to fit a grammar, and any other spelling needs a pattern.
"""

import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from fractions import Fraction
from functools import lru_cache, partial
from typing import Literal

import numpy as np

from seqexp.data.categorical import Categorical
from seqexp.data.io.cells import Cells, Decimal, Spellings, is_number, numbers, only_reading
from seqexp.errors import SeqexpError

TOO_LONG = r"^[-+]?[1-9](?:\.?[0-9]){17,}$"
"""A number with more digits than any float64 is written with."""
EXACT_INTEGERS = 2.0**53
"""Above this, float64 skips whole numbers."""

_ORDERS = {"day_first": (2, 1, 0), "month_first": (2, 0, 1), "year_first": (0, 1, 2)}
"""Where the year, the month and the day stand."""
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_NAMES = "january february march april may june july august september october november december"
_MONTHS = {name[:size]: n for n, name in enumerate(_NAMES.split(), 1) for size in (3, 4, 9)}
_FILLERS = re.compile(r"(mon|tue|wed|thu|fri|sat|sun)[a-z]*|st|nd|rd|th|of|at|t").fullmatch

_NUMERIC = re.compile(
    r"(?:[A-Za-z]+,? )?(\d{1,4}[./-] ?\d\d?[./-] ?\d{1,4}|\d{8}(?=[T ]\d))(?!\d)\.?[,T_]? ?(.*)"
).fullmatch
_BEFORE_CLOCK = re.compile(
    r"(?i)(?<![\d+])\d\d?(?::\d|h\d\d| ?[ap]\.?m\b)|(?<=\d{4} )\d{4,6}$"
).search
_CLOCK = re.compile(
    r"""(?ix)(?:(?:at|-)\ )?
    (?:(?P<hour>\d\d?) (?:(?P<mark>[:.h]?) (?P<minute>\d\d|(?<=:)\d)
        (?:(?P=mark) (?P<second>\d\d|(?<=:)\d) (?:[.,](?P<fraction>\d+))?)?)?
        (?:\ ?(?P<half>[ap])\.?m\b\.?)?)?
    (?P<zone>\ ?(?:Z|UTC|GMT)(?![a-z]))?
    (?:\ ?(?P<sign>[-+\u2212]) (?P<hours>\d\d?) (?::?(?P<minutes>[0-5]\d))?
        (?:\ ?(?:\(.*\)|\[.*\]|(?-i:[A-Z]{3,5})\b))?)?
    (?P<rest>(?:,?\ .*)?)"""
).fullmatch
_PERIOD = re.compile(r"(?i)(\d{4})(?:[-/]|[- ]?([MQW]))(\d\d?)|(Q?)(\d\d?)[-/ ](\d{4})").fullmatch
_ELAPSED = re.compile(
    r"(?:(-?\d+) days?,? )?([-+]?)(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?"
).fullmatch
"""The days have a sign of their own: Python writes minus one hour as `-1 day, 23:00:00`."""


@dataclass(frozen=True)
class Times:
    """`values` are in seconds for elapsed times, and in seconds since 1970 for dates.

    Attributes:
        remainders: What each time has beyond its float64 value, where the clock is that fine.
    """

    values: np.ndarray
    kind: Literal["number", "date", "elapsed"]
    remainders: np.ndarray | None = None

    @classmethod
    def of_dates(cls, seconds: np.ndarray, nanoseconds: np.ndarray) -> "Times":
        values = (seconds.astype(np.int64) * 10**6 + nanoseconds // 1000) / 1e6
        fine = (nanoseconds % 10**6).any()
        return cls(values, "date", (seconds - values) + nanoseconds / 1e9 if fine else None)

    def __getitem__(self, rows: np.ndarray | slice) -> "Times":
        remainders = None if self.remainders is None else self.remainders[rows]
        return replace(self, values=self.values[rows], remainders=remainders)

    def ties(self) -> np.ndarray:
        """Which times are equal to the one before."""
        parts = [self.values] if self.remainders is None else [self.values, self.remainders]
        return np.append(False, np.all([part[1:] == part[:-1] for part in parts], axis=0))

    @property
    def dated(self) -> bool:
        return self.kind == "date"


def times(
    cells: Cells,
    time_format: str | None = None,
    decimal: Decimal | None = None,
    spellings: Spellings | None = None,
) -> Times:
    """Parse a column. `time_format` is number, elapsed, one of `_ORDERS` or a pattern."""
    time_format = time_format or usual_format(cells)
    if time_format == "number":
        values = numbers(cells, decimal, spellings)
        return Times(values, "number", remainders_of(cells.texts, values))
    if time_format == "elapsed":
        return Times(_elapsed(cells), "elapsed")
    if time_format and time_format not in _ORDERS:
        seconds, nanoseconds = _by_pattern(cells.texts, time_format)
        only_reading(cells, {"": seconds}, f"a date like {time_format}", "time_format")
        return Times.of_dates(seconds, nanoseconds)
    return _dates(cells, [time_format]) if time_format else _dates(cells, [*_ORDERS], spellings)


def usual_format(cells: Cells) -> str | None:
    """The format of most of the first cells, or None for dates. An odd first cell is outvoted."""
    first = cells.texts[:99]
    if 2 * sum(map(bool, map(_ELAPSED, first))) > len(first):
        return "elapsed"
    if 2 * sum(map(is_number, first)) < max(1, len(first)):
        return None
    if pattern := compact_pattern(cells.texts):
        fix = f"Set dataset.time_format={pattern} or dataset.time_format=number"
        raise cells.error(0, f"may be a date or a number. {fix}")
    return "number"


def compact_pattern(texts: list[str]) -> str | None:
    """The `strptime` pattern of dates such as 20130102, if all the numbers could be such dates."""
    width = len(texts[0])
    if width not in _COMPACT:
        return None
    if not all(map(re.compile(rf"(19|20)\d{{{width - 2}}}").fullmatch, texts)):
        return None
    seconds, _ = _by_pattern(texts, _COMPACT[width])
    return _COMPACT[width] if np.isfinite(seconds).all() else None


def remainders_of(texts: Sequence[str], values: np.ndarray) -> np.ndarray | None:
    """The digits that float64 loses of numbers such as nanoseconds since 1970."""
    largest = np.abs(values).max(initial=0)
    if not 1e6 <= largest < np.inf:
        return None
    if largest < EXACT_INTEGERS and not any(map(re.compile(TOO_LONG).match, texts)):
        return None
    if not all(map(re.compile(r"[-+]?\d{1,40}(\.\d{1,40})?").fullmatch, texts)):
        return None
    pairs = zip(texts, values.tolist(), strict=True)
    return np.array([float(Fraction(text) - Fraction(value)) for text, value in pairs])


def is_time_format(text: str) -> bool:
    return text in ("number", "elapsed", *_ORDERS) or "%" in text


def _elapsed(cells: Cells) -> np.ndarray:
    found = list(map(_ELAPSED, cells.texts))
    if None in found:
        cells.refuse(~cells.test(_ELAPSED), "is no elapsed time such as 47:30. Fix the row")
    parts = [match.groups("0") for match in filter(None, found)]
    # 47:30 beside 1:02:03 may be minutes and seconds.
    if len({match[5] is None for match in filter(None, found)}) > 1:
        short = cells.test(lambda text: text.count(":") == 1)
        cells.refuse(short, "has no seconds, though other rows have. Write all as H:MM:SS")
    days = np.array([part[0] for part in parts], float)
    signs = np.array([-1 if part[1] == "-" else 1 for part in parts])
    seconds = np.array([part[2:] for part in parts], float) @ [3600, 60, 1]
    return 86_400 * days + signs * seconds


def _dates(cells: Cells, orders: list[str], spellings: Spellings | None = None) -> Times:
    if _PERIOD(cells.texts[0]):
        days = np.array(list(map(_period, cells.texts)))
        only_reading(cells, {"": days}, "a month, quarter or week like the first", "time_format")
        return Times(days * 86_400, "date")
    dates, clocks = zip(*map(_split, cells.texts), strict=True)
    distinct = Categorical.of(dates)
    clock, nanoseconds, zoned = np.array(clocks).T
    readings = {}
    for order in orders:
        days = distinct.apply(partial(_day, order=order, chosen=len(orders) == 1), float)
        readings[order] = days * 86_400 + clock
    seconds = only_reading(cells, readings, "a date", "time_format", spellings)
    if zoned.any() and not zoned.all():
        problem = "has no time zone, though other rows have. Give one in all rows or in none"
        cells.refuse(zoned == 0, problem)
    return Times.of_dates(seconds, nanoseconds.astype(np.int64))


_Clock = tuple[float, int, bool]
"""The seconds since midnight in UTC, further nanoseconds, and whether it names a zone."""
_NO_CLOCK: _Clock = math.nan, 0, False


def _split(text: str) -> tuple[str, _Clock]:
    """The date's text, and the clock."""
    text = " ".join(text.split())
    if numeric := _NUMERIC(text):
        clock, rest = _clock(numeric[2])
        return numeric[1], _NO_CLOCK if rest else clock
    found = _BEFORE_CLOCK(text)
    start = found.start() if found else len(text)
    clock, rest = _clock(text[start:])
    return (text[:start] + rest).strip(" ,"), clock


@lru_cache(maxsize=1 << 17)
def _clock(text: str) -> tuple[_Clock, str]:
    """The clock with which the text begins, and what follows it."""
    found = _CLOCK(text)
    if not found or (found["sign"] and not (found["hour"] or found["zone"])):
        return _NO_CLOCK, ""
    hour, minute, second, hours, minutes = (
        int(found[part] or 0) for part in ("hour", "minute", "second", "hours", "minutes")
    )
    if found["half"]:
        if hour > 12:
            return _NO_CLOCK, ""
        hour = hour % 12 + (12 if found["half"] in "pP" else 0)
    seconds = 3600 * hour + 60 * minute + second
    if max(minute, second) > 59 or seconds > 86_400 or hours > 23:
        return _NO_CLOCK, ""
    ahead = (3600 * hours + 60 * minutes) * (1 if found["sign"] == "+" else -1)
    nanoseconds = int((found["fraction"] or "")[:9].ljust(9, "0"))
    return (seconds - ahead, nanoseconds, bool(found["zone"] or found["sign"])), found["rest"]


def _day(text: str, order: str, chosen: bool) -> float:
    """The days since 1970, or NaN. A month's name settles an order that is not `chosen`."""
    words = [w for w in re.findall(r"\d+|[^\W\d]+", text.lower()) if not _FILLERS(w)]
    digits = [word for word in words if word.isdecimal()]
    names = [word for word in words if word not in digits]
    month: str | int
    if words == digits and list(map(len, words)) == [8]:
        year, month, day = words[0][:4], words[0][4:6], words[0][6:]
    elif words == digits and len(words) == 3:
        year, month, day = (words[index] for index in _ORDERS[order])
    elif len(names) != 1:
        return math.nan
    elif len(digits) in (1, 2) and 4 in map(len, digits):
        year, day = [*sorted(digits, key=len, reverse=True), "1"][:2]
        month = _MONTHS.get(names[0], 0)
    elif len(digits) == 2 and words[1] == names[0]:
        year, day = digits if chosen and order == "year_first" else digits[::-1]
        month = _MONTHS.get(names[0], 0)
    else:
        return math.nan
    if len(year) == 2:
        year = ("20" if int(year) < 69 else "19") + year
    with suppress(ValueError):
        if len(year) == 4 and max(len(day), len(str(month))) <= 2:
            return _since_1970(date(int(year), int(month), int(day)))
    return math.nan


def _period(text: str) -> float:
    """The first day of a month, a quarter or an ISO week, or NaN."""
    found = _PERIOD(text)
    if not found:
        return math.nan
    year = int(found[1] or found[6])
    number = int(found[3] or found[5])
    unit = (found[2] or found[4] or "M").upper()
    with suppress(ValueError):
        if unit == "W":
            return _since_1970(date.fromisocalendar(year, number, 1))
        return _since_1970(date(year, 3 * number - 2 if unit == "Q" else number, 1))
    return math.nan


def _since_1970(day: date) -> float:
    return float((day - date(1970, 1, 1)).days)


def _by_pattern(texts: list[str], pattern: str) -> tuple[np.ndarray, np.ndarray]:
    """Whole seconds, with NaN where a text does not fit, and further nanoseconds."""
    import pandas as pd

    # pandas would take these for the present moment, under any pattern.
    texts = ["" if text in ("now", "today") else text for text in texts]
    try:
        dates = pd.to_datetime(texts, format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise SeqexpError(f"dataset.time_format={pattern} is not a pattern: {error}.") from error
    exact = dates.tz_localize(None).to_numpy()
    floored = exact.astype("datetime64[s]")
    seconds = (floored - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    return seconds, (exact - floored).astype("timedelta64[ns]").astype(np.int64)


def format_time(time: float, dated: bool) -> float | str:
    """A time as the user would write it."""
    if dated:
        with suppress(ValueError, OverflowError):  # Python has no year 0.
            return datetime.fromtimestamp(time, UTC).replace(tzinfo=None).isoformat(" ")
    return float(time)


def parse_setting(key: str, text: str, dated: bool) -> float:
    """The time that the setting `dataset.KEY` gives, in the units of `Times.values`."""
    if dated and math.isfinite(_period(text)):
        return _period(text) * 86_400
    with suppress(ValueError):
        if dated:
            given = datetime.fromisoformat(text)
            return given.replace(tzinfo=given.tzinfo or UTC).timestamp()
        if math.isfinite(float(text)):
            return float(text)
    kind = "numbers. Elapsed times count in seconds, so write 1:30 as 5400"
    if dated:
        kind = "dates, so write it as YYYY-MM-DD or YYYY-MM-DDTHH:MM"
    raise SeqexpError(f"dataset.{key}={text} is not a time here: the files' times are {kind}.")
