"""Files with a row for each series give what their long form gives."""

import json

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare

VALUES = np.random.default_rng(0).normal(size=(3, 30)).cumsum(axis=1).round(2)
SERIES = {"D1": VALUES[0], "D2": VALUES[1, :24], "D3": VALUES[2, :27]}
DAYS = pd.date_range("2024-01-01", periods=30)
TSF = """# Made in Zürich
@relation sample
@attribute series_name string
@attribute town string
@attribute start_timestamp date
@frequency {}
@horizon 4
@missing true
@equallength false
@data
T1:Zürich:2000-01-31 00-00-00:1,?,3.5
T2:Bern:1650-06-01 12-30-00:4,5
"""


def reader(root, *overrides):
    settings = ["dataset=table", f"dataset.root={root}", "task=forecasting", "task.horizon=4"]
    return assemble(compose([*settings, *overrides])).reader


def arrays(root, *overrides):
    return prepare(reader(root, *overrides)).store.about["checksums"]


def long(times, path):
    frames = (pd.DataFrame({"id": n, "time": times[: len(y)], "y": y}) for n, y in SERIES.items())
    pd.concat(frames).to_csv(path, index=False)
    return path


def wide(header, series=SERIES):
    frame = pd.DataFrame([dict(enumerate([name, *values])) for name, values in series.items()])
    return frame.set_axis(header[: frame.shape[1]], axis=1)


def m4(series=SERIES):
    return wide([f"V{n}" for n in range(1, 32)], series)


@pytest.mark.parametrize(
    ("header", "times"),
    [
        ([f"V{n}" for n in range(1, 32)], range(2, 32)),
        (["id", *(f"d_{n}" for n in range(1, 31))], range(1, 31)),
        (["Page", *DAYS.strftime("%Y-%m-%d")], DAYS),
        (["Page", *DAYS.strftime("%d %B %Y")], DAYS),
        (["Page", *DAYS.strftime("%m/%d/%Y %I:%M %p")], DAYS),
        (["Country", *map(str, range(1990, 2020))], range(1990, 2020)),
    ],
)
@pytest.mark.parametrize("padding", ["", "NA"])
def test_a_row_for_each_series_gives_the_arrays_of_the_long_table(tmp_path, header, times, padding):
    wide(header).to_csv(tmp_path / "wide.csv", index=False, na_rep=padding)
    assert arrays(tmp_path / "wide.csv") == arrays(long(times, tmp_path / "long.csv"))


@pytest.mark.parametrize("first", [-4, 0])
def test_a_test_file_that_numbers_its_steps_anew_goes_on_from_training(tmp_path, first):
    (tmp_path / "m4").mkdir()
    m4({n: y[:-4] for n, y in SERIES.items()}).to_csv(tmp_path / "m4/H-train.csv", index=False)
    m4({n: y[first:] for n, y in SERIES.items()}).to_csv(tmp_path / "m4/H-test.csv", index=False)
    assert arrays(tmp_path / "m4") == arrays(long(range(2, 32), tmp_path / "long.csv"))


def test_attributes_are_inputs_and_an_inner_gap_is_a_missing_value(tmp_path):
    rows = "Sales by day", "id,shop,size,d_1,d_2,d_3,d_4", "a,north,7,,1,,3", "b,south,8,4,5"
    (tmp_path / "a.csv").write_text("\n".join(rows) + "\n")
    a, b = (record.data for record in reader(tmp_path / "a.csv").records())
    assert (a.times.tolist(), b.times.tolist()) == ([2, 3, 4], [1, 2])
    np.testing.assert_equal(a.values, [[7, 1], [7, np.nan], [7, 3]])
    assert b.categories["shop"].tolist() == ["south"] * 2


def test_a_longer_copy_with_a_revised_value_is_not_taken_for_the_future(tmp_path):
    (tmp_path / "m4").mkdir()
    m4({n: y[:-4] for n, y in SERIES.items()}).to_csv(tmp_path / "m4/train.csv", index=False)
    m4(SERIES | {"D1": VALUES[0] + 1}).to_csv(tmp_path / "m4/test.csv", index=False)
    with pytest.raises(SeqexpError, match=r"D1 .* neither follow nor repeat"):
        arrays(tmp_path / "m4")


def test_a_series_without_values_is_kept(tmp_path):
    (tmp_path / "a.csv").write_text("name,d_1,d_2\nQ1,,\nQ2,1,2\n")
    assert [record.id for record in reader(tmp_path / "a.csv").records()] == ["Q1", "Q2"]


@pytest.mark.parametrize(
    ("header", "message"),
    [("id,t1,t2,v1,v2", "numbers two columns"), ("id,V1,V2,V3,y", "has a column y")],
)
def test_columns_that_would_be_confused_are_refused(tmp_path, header, message):
    (tmp_path / "a.csv").write_text(f"{header}\na,1,2,3,4\n")
    with pytest.raises(SeqexpError, match=message):
        list(reader(tmp_path / "a.csv").records())


@pytest.mark.parametrize(
    "text",
    [
        "id,V1,V2\na,1,2\na,3,4\nb,1,1\n",
        "when,1,2\nJan-20,1,2\n",
        "when,1,2\n2020-01-01T00:00:00Z,1,2\n",
        "when,1,2\n1/1/2020 1:00 AM,1,2\n",
        "when,1,2\nQ1 2020,1,2\n",
        "Week,1,2\nW1,1,2\n",
        "V1,V2,V3\n1e-05,1,2\n",
    ],
)
def test_rows_that_are_times_are_not_taken_for_series(tmp_path, text):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(SeqexpError, match=r"no column named.*If each row is a series"):
        list(reader(tmp_path / "a.csv").records())


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig"])
@pytest.mark.parametrize(
    ("frequency", "later"),
    [
        ("monthly", ["2000-02-29", "2000-03-31", "1650-07-01T12:30"]),
        ("yearly", ["2001-01-31", "2002-01-31", "1651-06-01T12:30"]),
        ("half_hourly", ["2000-01-31T00:30", "2000-01-31T01:00", "1650-06-01T13:00"]),
    ],
)
def test_tsf_has_dates_attributes_and_missing_values(tmp_path, encoding, frequency, later):
    (tmp_path / "a.tsf").write_text(TSF.format(frequency), encoding)
    table = reader(tmp_path)
    one, two = table.records()
    times = np.append(one.data.times[1:], two.data.times[1])
    assert times.tolist() == np.array(later, "datetime64[s]").astype(int).tolist()
    np.testing.assert_equal(one.data.values[:, 0], [1, np.nan, 3.5])
    assert (one.id, one.data.categories["town"][0]) == ("T1", "Zürich")
    assert table.notes["rows read as a whole series each, for task.horizon=4"] == 2


def test_tsf_without_dates_gives_the_arrays_of_the_long_table(tmp_path):
    lines = [f"{name}:{','.join(map(str, values))}" for name, values in SERIES.items()]
    (tmp_path / "a.tsf").write_text("\n".join(["@attribute series_name string", "@data", *lines]))
    assert arrays(tmp_path / "a.tsf") == arrays(long(range(1, 31), tmp_path / "long.csv"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("daily", "often", "often.*@frequency"),
        (":Bern", "", "line 12 is no series"),
        ("@data", "", "line 11 is no series"),
        ("1650-06-01", "1650-13-01", "row 12"),
        ("T2", "T1", "name each one differently"),
    ],
)
def test_a_faulty_tsf_is_refused(tmp_path, old, new, message):
    (tmp_path / "a.tsf").write_text(TSF.format("daily").replace(old, new))
    with pytest.raises(SeqexpError, match=message):
        list(reader(tmp_path / "a.tsf").records())


@pytest.mark.usefixtures("without_pictures")
def test_a_frame_is_fitted_scored_and_forecast(cli, tmp_path):
    settings = "dataset=table", "task=forecasting", "task.horizon=4", "trainer.epochs=1"
    run = seqexp.fit(*settings, "model.hidden_size=8", data=m4(), run_dir="run")
    m4().to_csv("wide.csv", index=False)
    long(range(2, 32), "long.csv")
    scores = [cli("evaluate", "run", f"dataset.root={name}.csv").out for name in ("wide", "long")]
    assert json.loads(scores[0])["mase"] == json.loads(scores[1])["mase"]
    assert cli("predict", "run", "wide.csv").out == cli("predict", "run", "long.csv").out != ""
    assert [line["id"] for line in run.predict(m4())] == list(SERIES)
