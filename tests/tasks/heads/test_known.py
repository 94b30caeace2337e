"""Columns that are known in advance, and the times of forecasts."""

from io import StringIO

import numpy as np
import pandas as pd
import pytest
import torch

import seqexp
from seqexp import SeqexpError
from seqexp.batching.padded import Padded
from seqexp.data.cache import prepare
from seqexp.reporting.predictions import prediction_sheet
from seqexp.training.device import Machine
from seqexp.training.prediction import Predictor
from tests import harness

H = 3
KNOWN = "dataset.columns.known=[price,event]"


def shops(count=2, days=40, seed=0):
    """A fair doubles the sales, which are inverse to the price. `visits` is past-only."""
    random = np.random.default_rng(seed)
    frame = pd.DataFrame({"id": np.arange(count).repeat(days)})
    frame["date"] = np.tile(pd.date_range("2024-01-01", periods=days), count)
    frame["price"] = random.uniform(4, 6, len(frame))
    frame["event"] = random.choice([None, "fair"], len(frame), p=[0.8, 0.2])
    frame["visits"] = random.normal(size=len(frame))
    frame["sales"] = 10.0 ** (frame.id % 3) * (1 + frame.event.notna()) / frame.price
    return frame


def untrained(tmp_path, frame, *overrides, suffix=".csv"):
    """A function that predicts for a frame, with random weights in every layer."""

    def saved(rows):
        path = tmp_path / f"rows{suffix}"
        (rows.to_csv if suffix == ".csv" else rows.to_parquet)(path, index=False)
        return path

    settings = f"dataset.root={saved(frame)}", "task=forecasting", f"task.horizon={H}"
    experiment = harness.experiment("table", *settings, *overrides)
    codec = experiment.reader.trained_codec = prepare(experiment.reader).codec
    task = experiment.build_task(codec)
    for parameter in task.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    predictor = Predictor(task, codec, Padded(batch_size=2), Machine())
    return lambda rows: list(predictor.predict(experiment.reader.read_inputs(saved(rows))))


def with_future(frame, rows=H):
    return frame.assign(
        sales=frame.sales.mask(frame.groupby("id").cumcount(ascending=False) < rows)
    )


@pytest.mark.parametrize("target", ["dataset.forecast=[sales]", "dataset.columns.label=sales"])
def test_a_step_sees_its_own_known_values_and_no_other_future_one(tmp_path, target):
    predict = untrained(tmp_path, shops(), KNOWN, target)
    rows = with_future(shops(), H + 1).assign(event=lambda f: f.event.mask(f.sales.isna()))
    before = predict(rows)
    assert before[0]["time"] == ["2024-02-06", "2024-02-07", "2024-02-08"]

    def moved(column, row, value):
        changed = rows.copy()
        changed.loc[row, column] = value
        first, second = predict(changed)
        assert second == before[1]
        return np.not_equal(first["prediction"]["sales"], before[0]["prediction"]["sales"]).tolist()

    for step in range(H + 1):
        assert moved("price", 36 + step, 9) == [n == step for n in range(H)]
        assert moved("event", 36 + step, "fair") == [n == step for n in range(H)]
        assert moved("visits", 36 + step, 9) == [False] * H
    assert moved("visits", 35, 9) == [True] * H


def test_future_rows_must_give_the_known_columns(tmp_path):
    predict = untrained(tmp_path, shops().drop(columns="visits"), KNOWN)
    rows = with_future(shops())
    assert list(predict(rows)[0]["prediction"]) == ["sales"]
    faulty = {
        "no price for step 1": shops(),
        "no price for step 3": rows.drop(index=39),
        "no price for step 2": rows.drop(index=38),
        "no price for step 1 ": rows.assign(price=rows.price.mask(rows.sales.isna())),
        "no price for step 2 ": rows.drop(index=[5, 38]),
        "has no sales": rows.assign(sales=rows.sales.mask(rows.id == 0)),
    }
    for message, frame in faulty.items():
        assert message in predict(frame)[0]["error"]


@pytest.mark.parametrize(
    ("setting", "message"),
    [("dataset.forecast=[price]", "as dataset.columns.known"), ("dataset.columns.label=price", "")],
)
def test_a_known_column_is_never_forecast(tmp_path, setting, message):
    with pytest.raises(SeqexpError, match=message or "price is the label"):
        untrained(tmp_path, shops(), KNOWN, setting)


def test_the_effects_are_learned_and_hold_for_a_new_series_of_another_size(tmp_path):
    settings = "dataset=table task=forecasting task.horizon=3 trainer.epochs=20 optim.lr=0.02"
    small = "model=lstm model.hidden_size=16 batching.tokens_per_step=120 trainer.refit=false"
    frame = shops(9, 60).drop(columns="visits")
    model = seqexp.fit(
        KNOWN, *settings.split(), *small.split(), data=frame, run_dir=tmp_path / "run"
    )
    new = shops(10, 60, seed=1).assign(id=lambda f: f.id + 50, sales=lambda f: f.sales * 1e6)
    found = [line["prediction"]["sales"] for line in model.predict(with_future(new))]
    true = new.sales.to_numpy().reshape(10, -1)[:, -H:]
    # The best forecast that lacks the known columns is off by 18% on average.
    assert np.abs(found / true - 1).mean() < 0.08


def test_fine_tuning_may_change_what_is_known(tmp_path):
    def fit(name, *overrides, days=40):
        settings = "task=forecasting", "task.horizon=2", "trainer.epochs=1", "trainer.refit=false"
        settings += "dataset.forecast=[sales]", *overrides
        return seqexp.fit(*settings, data=shops(1, days), run_dir=tmp_path / name).module.head

    base = fit("base", KNOWN, days=800)
    start = f"init_from={tmp_path / 'base'}"
    same = fit("same", KNOWN, start, "freeze=[head]")
    assert torch.equal(same.known.coefficients.weight, base.known.coefficients.weight)
    assert fit("fewer", "dataset.columns.known=[price]", start).known.names == ["price"]


def test_a_stream_takes_future_rows_as_predict_does(tmp_path):
    frame = shops(1)[["id", "price", "sales"]]
    settings = "task=forecasting", f"task.horizon={H}", "trainer.epochs=2", "trainer.refit=false"
    settings += "dataset.columns.time=false", "dataset.columns.known=[price]"
    model = seqexp.fit(*settings, data=frame, run_dir=tmp_path / "run")
    rows = with_future(frame)
    stream = model.stream()
    for start in range(0, len(rows), 13):
        stream.feed(rows[start : start + 13])
    expected = model.predict(rows)[0]["prediction"]["sales"]
    assert stream.end()["prediction"]["sales"] == pytest.approx(expected, rel=1e-5)


def hours(first, last, zone=None):
    times = pd.date_range("2024-02-01", "2024-03-11 23:00", freq="h", tz=zone)
    return times[(times.hour >= first) & (times.hour <= last) & (times.day_of_week < 5)]


BERLIN = {"tz": "Europe/Berlin", "periods": 400}
TIMES = {
    "months": pd.date_range("2020-01-01", periods=40, freq="MS"),
    "month ends": pd.date_range(end="2024-05-31", periods=40, freq="ME"),
    "mid-months": pd.date_range("2020-01-01", periods=40, freq="MS") + pd.Timedelta(days=14),
    "last weekdays": pd.date_range(end="2024-08-30", periods=40, freq="BME"),
    "quarters": pd.date_range("2010-01-01", periods=40, freq="QS"),
    "years": pd.date_range("1980-01-01", periods=40, freq="YE"),
    "four weeks": pd.date_range("2020-01-01", periods=40, freq="28D"),
    "business days": pd.bdate_range(end="2024-03-12", periods=60),
    "trading hours": hours(9, 15)[:-5],
    "trading hours as clocks go forward": hours(9, 15, "America/New_York")[:-5],
    "days as clocks go back": pd.date_range(end="2024-10-29", freq="D", **BERLIN),
    "hours as clocks go back": pd.date_range(end="2024-10-27 03:00", freq="h", **BERLIN),
    "one offset": pd.date_range("2024-01-01", periods=40, freq="30min", tz="+05:30"),
    "numbers": pd.Index(np.arange(-200, 10, 5)),
    "fractions": pd.Index(np.arange(40) / 10),
}


@pytest.mark.parametrize("name", TIMES)
def test_a_forecast_has_the_times_that_follow(tmp_path, name):
    times = TIMES[name]
    values = np.random.default_rng(0).normal(size=len(times) - H)
    frame = pd.DataFrame({"id": "a", "time": times[:-H], "x": values})
    # A text shows its zone only by the changes of offset that it has been through.
    suffix = ".parquet" if "hours as" in name else ".csv"
    (line,) = untrained(tmp_path, frame, suffix=suffix)(frame)
    expected = times[-H:]
    assert line["time"] == (expected.astype(str) if times.dtype.kind == "M" else expected).tolist()
    assert pd.read_csv(StringIO(prediction_sheet([line]))).time.tolist() == line["time"]


def test_one_step_has_one_time_and_irregular_rows_have_none(tmp_path):
    frame = shops()[["id", "date", "sales"]]
    assert untrained(tmp_path, frame, "task.horizon=null")(frame)[0]["time"] == "2024-02-10"
    frame["date"] = np.random.default_rng(0).exponential(size=len(frame)).cumsum()
    assert list(untrained(tmp_path, frame)(frame)[0]) == ["id", "prediction", "quantiles"]


@pytest.mark.parametrize(
    ("days", "calendar", "count"),
    [(500, True, 3), (800, True, 4), (1200, True, 5), (800, False, 0)],
)
def test_the_time_of_year_needs_two_years(tmp_path, days, calendar, count):
    shops(1, days).to_csv(tmp_path / "rows.csv", index=False)
    settings = f"dataset.root={tmp_path / 'rows.csv'}", f"dataset.calendar={calendar}"
    experiment = harness.experiment("table", "task=forecasting", "task.horizon=3", *settings)
    assert len(prepare(experiment.reader).codec.grid["periods"]) == count
