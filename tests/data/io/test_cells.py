from datetime import UTC, datetime, timedelta
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pytest

from seqexp.data.io.cells import Cells, is_number, label, numbers
from seqexp.data.io.column import Column
from seqexp.data.io.times import times as times_of_cells
from seqexp.errors import SeqexpError

PATH = Path("t.csv")
MOMENTS = [datetime(2013, 1, 2, 5, 40, tzinfo=UTC), datetime(2013, 12, 25, 17, 5, tzinfo=UTC)]


def column(*cells):
    return Cells.in_rows(PATH, range(2, 2 + len(cells)), cells)


def times(cells, time_format=None):
    """Arrow's short cuts must agree with the full grammar."""
    found = Column.of([pa.array(cells.texts)], cells.place).times(time_format, None)
    slowly = times_of_cells(cells, time_format)
    assert (found.values.tolist(), found.kind) == (slowly.values.tolist(), slowly.kind)
    return found.values, found.dated


@pytest.mark.parametrize(
    "cells",
    [
        ("1234.5", "-0.25"),
        ("1234,5", "-0,25"),
        ("1,234.5", "-.25"),
        ("1.234,50", "\u22120,25"),
        ("1\u202f234,5", "-0,25"),
        ("1'234.5", "-0.25"),
        ("+1.2345E+03", "-2.5e-1"),
    ],
)
def test_spellings_of_numbers(cells):
    assert all(map(is_number, cells))
    assert numbers(column(*cells)).tolist() == [1234.5, -0.25]


def test_one_cell_or_the_setting_settles_the_decimal_mark():
    with pytest.raises(SeqexpError, match=r"t.csv, row 3: '1,234' .* dataset.decimal=comma"):
        numbers(column("7", "1,234"))
    assert numbers(column("1,234"), "point").tolist() == [1234]
    assert numbers(column("1,234", "0,500")).tolist() == [1.234, 0.5]


@pytest.mark.parametrize("bad", ["", "NaN", "inf", "1e999", "1_000", "1.2.3", "12 34", "2,5"])
def test_a_bad_number_names_its_row(bad):
    with pytest.raises(SeqexpError, match=r"t.csv, row 2: .* is not a number"):
        times(column(bad, "1.5", "2.5"))


@pytest.mark.parametrize(
    "pattern",
    [
        "%Y-%m-%d %H:%M",
        "%Y-%m-%dT%H:%M:%S.000Z",
        "%Y-%m-%d %H:%M:%S,000",
        "%Y%m%dT%H%M%S",
        "%Y/%m/%d %H:%M",
        "%d.%m.%Y %H:%M",
        "%d/%m/%Y, %H:%M",
        "%m/%d/%Y %I:%M\u202f%p",
        "%m/%d/%y %H:%M",
        "%d-%b-%y %H:%M",
        "%B %d, %Y %I:%M %p",
        "%a, %d %b %Y %H:%M:%S +0000",
        "%a %b %d %H:%M:%S UTC %Y",
        "%d/%b/%Y:%H:%M:%S +0000",
        "%d%b%Y:%H:%M:%S",
        "%Y-%m-%d %H.%M.%S",
    ],
)
def test_spellings_of_dates(pattern):
    seconds, dated = times(column(*(moment.strftime(pattern) for moment in MOMENTS)))
    assert dated
    assert seconds.tolist() == [moment.timestamp() for moment in MOMENTS]


@pytest.mark.parametrize(
    ("cell", "setting"),
    [
        ("02/01/2013", "day_first"),
        ("01/02/2013", "month_first"),
        ("13-01-02", "year_first"),
        ("20130102", "%Y%m%d"),
    ],
)
def test_an_ambiguous_date_names_the_setting_that_settles_it(cell, setting):
    with pytest.raises(SeqexpError, match=f"row 2: '{cell}' .*dataset.time_format={setting}"):
        times(column(cell))
    assert times(column(cell), setting)[0] == datetime(2013, 1, 2, tzinfo=UTC).timestamp()


def test_digits_are_a_number_if_set_so_or_if_they_are_no_date():
    assert times(column("20130102"), "number") == (20130102, False)
    assert times(column("20130102", "20130145"))[0].tolist() == [20130102, 20130145]


@pytest.mark.parametrize(
    "bad", ["", "now", "05:40", "Jan 5", "2013-02-30", "2013-13-01", "41275", "12/25/2013"]
)
def test_a_bad_date_names_its_row(bad):
    with pytest.raises(SeqexpError, match=r"row 4: .* is not a date"):
        times(column("25/12/2013", "26/12/2013", bad))


def test_the_first_and_last_dates_of_databases():
    seconds, _ = times(column("0001-01-01", "9999-12-31"))
    assert seconds.tolist() == [-62_135_596_800, 253_402_214_400]


def test_time_zones_apply_and_must_be_in_all_rows():
    seconds, _ = times(column("2013-03-31 01:30+01:00", "2013-03-31 03:30+02:00"))
    assert seconds[1] - seconds[0] == 3600
    with pytest.raises(SeqexpError, match=r"row 3: .* no time zone"):
        times(column("2013-03-31 01:30+01:00", "2013-03-31 03:30"))


@pytest.mark.parametrize(
    ("cell", "moment"),
    [
        ("Sun Oct 30 2022 01:00:00 GMT+0200 (Central European Summer Time)", "2022-10-29 23:00"),
        ("2022-10-30 01:00 UTC-3", "2022-10-30 04:00"),
        ("30 Oct 2022 01:00 GMT+05:30", "2022-10-29 19:30"),
        ("2022-10-30 12:05 am", "2022-10-30 00:05"),
        ("2022-10-30 24:00", "2022-10-31"),
        ("02-Jan-70", "1970-01-02"),
        ("2001-02", "2001-02-01"),
        ("02/2001", "2001-02-01"),
        ("Feb 2001", "2001-02-01"),
        ("2001Q2", "2001-04-01"),
        ("2001-W02", "2001-01-08"),
    ],
)
def test_zones_years_and_periods(cell, moment):
    expected = datetime.fromisoformat(moment).replace(tzinfo=UTC).timestamp()
    assert times(column(cell)) == (expected, True)


@pytest.mark.parametrize(
    "bad", ["Mon 2013", "5 2013 at 8:30", "2013-01-02 8:30 EST", "2013-01-02 13:00 PM", "2013-01"]
)
def test_what_a_date_lacks_is_not_guessed(bad):
    with pytest.raises(SeqexpError, match=r"row 3: .* is not a date"):
        times(column("2013-01-02", bad))


@pytest.mark.parametrize("kind", [timedelta, pd.Timedelta])
def test_durations_are_read_as_python_and_pandas_print_them(kind):
    seconds = [-180_000, -3600, -1, 0, 59.5, 180_000]
    assert times(column(*(str(kind(seconds=s)) for s in seconds)))[0].tolist() == seconds


def test_elapsed_times_are_seconds():
    assert times(column("00:45", "47:30", "-1:15"))[0].tolist() == [2700, 171_000, -4500]
    assert times(column("1 days 02:00:36"))[0] == 93_636
    with pytest.raises(SeqexpError, match="row 2: '47:30' has no seconds"):
        times(column("47:30", "1:02:03"))


def test_labels_have_one_spelling():
    found = map(label, ["3.0", "3", "007", "3.10", "e\u0301"])
    assert list(found) == ["3", "3", "007", "3.10", "\u00e9"]
