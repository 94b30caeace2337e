"""A table's columns of text, as numbers and times.

Each function takes a whole column from `read_table`, since one cell can settle how all the rest
are spelled. Where none does, the message names the reader's setting `decimal` or `time_format`.
"""

import math
import re
from contextlib import suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NoReturn

import numpy as np

from seqexp.data.formats.files import split_of_cell
from seqexp.errors import SeqexpError

if TYPE_CHECKING:
    import pandas as pd

Decimal = Literal["point", "comma"]

_MARKS = {"point": (".", ","), "comma": (",", ".")}
_SPACERS = " \u00a0\u202f\u2009'\u2019"
_ORDERS = {"day_first": (2, 1, 0), "month_first": (2, 0, 1), "year_first": (0, 1, 2)}
"""Where the year, the month and the day stand."""
_NUMERIC_DATE = r"^(?:[A-Za-z]+,? )?(\d{1,4})[./-] ?(\d{1,2})[./-] ?(\d{1,4})(?!\d),?(.*)$"
_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?")
_NAMED_DATE = r"(?i)(?=.*[a-z]{3})(?:.*(?<![\d.:+])\d{4}(?!\d)|\d\d?[ -][a-z]{3,}[ -]\d\d(?![\d:]))"
_ZONE = r"(?i)(?::\d\d|T\d{4,6})(?:[.,]\d+)?(?: ?[AP]M)? ?(?:Z|UTC|GMT|[+-]\d\d)"
_TOTALS = ("total", "totals", "grand total", "sum")
_COMPACT = {6: "%Y%m", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}


def numbers(cells: "pd.Series", path: Path, decimal: Decimal | None = None) -> np.ndarray:
    """Finite float64 values, whichever decimal mark and thousands separator the column uses."""
    marks, texts = [decimal] if decimal else list(_MARKS), cells.tolist()
    fitting = [name for name in marks if all(map(_number_pattern(name).fullmatch, texts))]
    # Where none fits, all are read, to find the cell to blame.
    readings = {name: _numbers(texts, name, bool(fitting)) for name in fitting or marks}
    return _only_reading(cells, path, readings, "a number", "decimal")


def are_numbers(cells: "pd.Series") -> bool:
    """Whether every cell is a number under one of the decimal marks."""
    return any(all(map(_number_pattern(name).fullmatch, cells.tolist())) for name in _MARKS)


def is_number(cell: str) -> bool:
    """Whether it is one under either decimal mark."""
    return any(_number_pattern(name).fullmatch(cell) for name in _MARKS)


def labels(cells: "pd.Series") -> "pd.Series":
    """Ids or classes in one spelling: accents composed, and 3.0 as 3."""
    return cells.str.normalize("NFC").str.replace(r"^(-?\d+)[.,]0$", r"\1", regex=True)


def times(
    cells: "pd.Series", path: Path, time_format: str | None = None, decimal: Decimal | None = None
) -> tuple[np.ndarray, bool]:
    """float64 values, and whether they were dates. Dates become seconds since 1970.

    `time_format` is number, day_first, month_first, year_first or a `strptime` pattern.
    """
    if time_format is None and _mostly_numbers(cells.iloc[:99].tolist()):
        _refuse_compact_dates(cells, path)
        time_format = "number"
    if time_format == "number":
        return numbers(cells, path, decimal), False
    if time_format and time_format not in _ORDERS:
        readings, what = {"": _seconds(cells, time_format)}, f"a date like {time_format}"
    else:
        readings, what = _dates(cells, [time_format] if time_format else list(_ORDERS)), "a date"
    seconds = _only_reading(cells, path, readings, what, "time_format")
    zoned = cells.str.contains(_ZONE).to_numpy(bool)
    if zoned.any() and not zoned.all():
        problem = "has no time zone, though other rows have. Give one in all rows or in none"
        refuse(cells, ~zoned, path, problem)
    return seconds, True


def is_total(cell: str) -> bool:
    """Whether it is how a spreadsheet's last row, of sums, begins."""
    return cell.lower().rstrip(":") in _TOTALS


def is_time_format(text: str) -> bool:
    return text == "number" or text in _ORDERS or "%" in text


def refuse(cells: "pd.Series", bad: np.ndarray, path: Path, problem: str) -> NoReturn:
    """Name the first cell at which `bad` is true."""
    first = int(np.argmax(bad))
    value = repr(cells.iloc[first][:40]) if cells.iloc[first] else "an empty cell"
    raise SeqexpError(f"{path}, row {cells.index[first]}: {value} {problem}.")


def _only_reading(
    cells: "pd.Series", path: Path, readings: dict[str, np.ndarray], what: str, setting: str
) -> np.ndarray:
    """The values on which all the readings that fit every cell agree."""
    misfits = {name: ~np.isfinite(values) for name, values in readings.items()}
    fitting = [name for name in readings if not misfits[name].any()]
    if not fitting:
        if (hopeless := np.all(list(misfits.values()), axis=0)).any():
            fix = f"Mend or remove the row, or give the spelling with dataset.{setting}"
            refuse(cells, hopeless, path, f"is not {what}. {fix}")
        problem = f"is not {what} as the other rows spell one. Spell them all alike"
        refuse(cells, min(misfits.values(), key=np.sum), path, problem)
    for other in fitting[1:]:
        if (differ := readings[other] != readings[fitting[0]]).any():
            choices = " or ".join(f"dataset.{setting}={name}" for name in fitting)
            refuse(cells, differ, path, f"can be read in more than one way. Set {choices}")
    return readings[fitting[0]]


@cache
def _number_pattern(decimal: str) -> re.Pattern[str]:
    point, spacer = _MARKS[decimal]
    whole = rf"[1-9]\d{{0,2}}(?:[{spacer}{_SPACERS}]\d{{3}})+|\d+"
    return re.compile(rf"[-+\u2212]?(?:(?:{whole})(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?")


def _mostly_numbers(cells: list[str]) -> bool:
    """A vote, so that a message blames the odd cell even where that comes first."""
    return 2 * sum(map(is_number, cells)) >= max(1, len(cells))


def _numbers(texts: list[str], decimal: str, all_fit: bool) -> np.ndarray:
    """NaN where a text is no number."""
    point, spacer = _MARKS[decimal]
    if not all_fit:
        texts = [text if _number_pattern(decimal).fullmatch(text) else "nan" for text in texts]
    plain = str.maketrans(point + "\u2212", ".-", spacer + _SPACERS)
    return np.fromiter(map(float, "\n".join(texts).translate(plain).split()), float, len(texts))


def _refuse_compact_dates(cells: "pd.Series", path: Path) -> None:
    width = len(cells.iloc[0])
    if width in _COMPACT and cells.str.fullmatch(rf"(?:19|20)\d{{{width - 2}}}").all():
        dates = np.isfinite(_seconds(cells, _COMPACT[width]))
        if dates.all():
            fix = f"Set dataset.time_format={_COMPACT[width]} or dataset.time_format=number"
            refuse(cells, dates, path, f"may be a date or a number. {fix}")


def _dates(cells: "pd.Series", orders: list[str]) -> dict[str, np.ndarray]:
    """The seconds under each order of day, month and year, with NaN where a cell does not fit."""
    if "year_first" in orders and all(map(_ISO_DATE.fullmatch, cells.tolist())):
        # No other order fits a leading year, and this is several times faster.
        return {"year_first": _seconds(cells, "ISO8601")}
    cells = cells.str.replace(r"\s+", " ", regex=True).str.replace(
        r"(:\d\d),(\d)", r"\1.\2", regex=True
    )
    parts = cells.str.extract(_NUMERIC_DATE).fillna("")
    # The parser would fill in a missing date from today's, so it sees only cells that have one.
    spelled = (parts[0] == "") & cells.str.match(_NAMED_DATE + r"|\d{8}T\d")
    named = _seconds(cells.where(spelled), "mixed")
    readings = {}
    for order in orders:
        year, month, day = (parts[place] for place in _ORDERS[order])
        year = year.where(year.str.len() != 2, np.where(year < "69", "20", "19") + year)
        fits = (year.str.len() == 4) & (day.str.len() <= 2) & (month.str.zfill(2) <= "12")
        iso = (year + "-" + month.str.zfill(2) + "-" + day.str.zfill(2) + parts[3]).where(fits)
        readings[order] = np.where(spelled, named, _seconds(iso, "mixed"))
    return readings


def _seconds(cells: "pd.Series", pattern: str) -> np.ndarray:
    import pandas as pd

    try:
        dates = pd.to_datetime(cells, format=pattern, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise SeqexpError(f"dataset.time_format={pattern} is not a pattern: {error}.") from error
    # Nanoseconds do not reach 9999-12-31, which databases write for "never".
    since = dates.dt.tz_localize(None).to_numpy() - np.datetime64(0, "s")
    return since / np.timedelta64(1, "s")


def format_time(time: float, dated: bool) -> float | str:
    """A time as the user would write it."""
    if dated:
        with suppress(ValueError, OverflowError):  # Python has no year 0.
            return datetime.fromtimestamp(time, UTC).replace(tzinfo=None).isoformat(" ")
    return float(time)


def moment(key: str, text: str | None, dated: bool) -> float | None:
    if text is None:
        return None
    try:
        if dated:
            date = datetime.fromisoformat(text)
            return date.replace(tzinfo=date.tzinfo or UTC).timestamp()
        if math.isfinite(float(text)):
            return float(text)
    except ValueError:
        pass
    kind = "dates, so write it as YYYY-MM-DD or YYYY-MM-DDTHH:MM" if dated else "numbers"
    raise SeqexpError(f"dataset.{key}={text} is not a time here: the files' times are {kind}.")


def by_column(cells: "pd.Series", path: Path, fix: str = "Mend it") -> np.ndarray:
    """Each row's split."""
    splits = cells.map({cell: split_of_cell(cell) for cell in cells.unique()})
    if (unknown := splits.isna().to_numpy()).any():
        refuse(cells, unknown, path, f"is not train, valid or test. {fix}")
    return splits.to_numpy(object)
