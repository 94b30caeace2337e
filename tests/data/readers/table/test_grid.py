"""Absent rows are filled in, and ordinary calendars have none."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.data.codec import encode
from seqexp.data.readers.table.fitting import SeriesFitter
from seqexp.data.readers.table.series import Series
from seqexp.data.record import Record
from tests.data.readers.table.test_temporal import DAYS, prepared, shops

HOURS = pd.date_range("2024-02-01", "2024-05-01", freq="h")
random = np.random.default_rng(0)
CALENDARS = {
    "days": pd.date_range("2024-01-01", periods=200),
    "weeks": pd.date_range("2024-01-01", periods=200, freq="W"),
    "months": pd.date_range("2000-01-01", periods=200, freq="MS"),
    "last working days": pd.date_range("2000-01-01", periods=200, freq=pd.offsets.BMonthEnd()),
    "quarters": pd.date_range("1970-01-01", periods=200, freq="QS"),
    "years": pd.date_range("1900-01-01", periods=100, freq="YS"),
    "half months": pd.date_range("2000-01-01", periods=200, freq="SMS"),
    "business days": pd.bdate_range("2024-01-01", periods=200),
    "zoned business days": pd.bdate_range("2024-01-01", periods=300, tz="Europe/London"),
    "zoned hours": pd.date_range("2024-03-20", periods=600, freq="h", tz="Europe/Berlin"),
    "opening hours": HOURS[(HOURS.hour >= 9) & (HOURS.hour < 17) & (HOURS.day_of_week < 5)],
    "late readings": HOURS[:300] + pd.to_timedelta(random.integers(200, size=300), "s"),
    "minutes of a day": pd.date_range("2024-01-01", periods=300, freq="min"),
    "numbers": np.arange(200) * 5.0,
    "fractions of years": (2000 + np.arange(200) / 12).round(2),
    "numbered weeks": np.array([100 * y + w for y in range(2019, 2024) for w in range(1, 53)]),
}


def record(times):
    dated = isinstance(times, pd.DatetimeIndex)
    seconds = times.as_unit("ms").asi8 / 1000 if dated else times.astype(float)
    return Record(
        "s", Series(np.arange(len(times), dtype=float)[:, None], times=seconds, dated=dated)
    )


def missing(train, other=None):
    codec = SeriesFitter(fill_gaps=True).fit([record(train)], Counter())
    example = encode(record(train if other is None else other), codec, Counter())
    return example.tokens["missing"][:, 0].tolist()


@pytest.mark.parametrize("name", CALENDARS)
def test_a_calendar_gets_just_the_rows_that_are_absent(name):
    times = CALENDARS[name]
    assert missing(times) == [False] * len(times)
    absent = random.random(len(times)) < 0.2
    absent[[0, -1]] = False
    absent[30:45] = True
    assert missing(times[~absent]) == absent.tolist()


def test_the_hours_that_daylight_saving_skips_and_repeats():
    local = pd.date_range("2024-03-01", "2024-11-01", freq="h", tz="Europe/Berlin").tz_localize(
        None
    )
    found = missing(local)
    assert (sum(found), len(found)) == (1, len(local) + 1)


def test_new_input_follows_the_calendar_of_training():
    new = pd.DatetimeIndex(["2025-01-03", "2025-01-07"])  # A Friday and a Tuesday.
    assert missing(CALENDARS["business days"], new) == [False, True, False]
    assert missing(CALENDARS["days"], new) == [False, True, True, True, False]


def test_a_time_far_out_is_refused_before_its_rows_are_made():
    with pytest.raises(SeqexpError, match="no row for 999,999,999,800 steps after 199"):
        missing(np.append(np.arange(200.0), 1e12))


@pytest.mark.parametrize("column", ["x", "label"])
def test_an_absent_row_is_a_row_with_an_empty_cell(tmp_path, column):
    frame = shops().reset_index(drop=True).assign(kind="a")
    absent = frame.x.round().isin([3, 4, 20, 36, 43, 47]) & (frame.id != "s0")
    frame = frame.rename(columns={"x": column})
    frame[~absent].to_csv(tmp_path / "absent.csv", index=False)
    frame.assign(**{column: frame[column].mask(absent)}).to_csv(tmp_path / "empty.csv", index=False)
    settings = f"dataset.cutoffs=[{DAYS[35].date()},{DAYS[42].date()}]", "task.season=7"
    one, other = (prepared(tmp_path / name, *settings) for name in ("absent.csv", "empty.csv"))
    for split, corpus in other.splits.items():
        for name, field in corpus.tokens.items():
            np.testing.assert_allclose(one.splits[split].tokens[name], field, atol=1e-6)
    as_rows = prepared(tmp_path / "absent.csv", *settings, "dataset.fill_gaps=false")
    assert as_rows.splits["test"].size == (~absent).sum()


def test_irregular_times_have_no_season(tmp_path):
    shops(times=random.exponential(size=50).cumsum()).to_csv(tmp_path / "t.csv", index=False)
    assert prepared(tmp_path / "t.csv", "task.horizon=2").splits["test"].size == 200
    with pytest.raises(SeqexpError, match=r"no common step.*dataset\.fill_gaps=false"):
        prepared(tmp_path / "t.csv", "task.season=7")
