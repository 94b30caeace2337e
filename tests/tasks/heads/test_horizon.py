"""Forecasts over a horizon, against figures worked out from the raw rows."""

import csv
import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import mean_pinball_loss

import seqexp
from seqexp import SeqexpError
from seqexp.batching.padded import Padded
from seqexp.data.cache import prepare
from seqexp.metrics.definitions import summarise
from seqexp.tasks.heads.horizon import HorizonHead, HorizonLayer
from seqexp.training.device import Machine
from seqexp.training.evaluation import evaluate, presented
from seqexp.training.results import Baselines
from tests import harness

VALID, TEST, END, H, SEASON = 20, 26, 34, 5, 3
LEVELS = [0.1, 0.5, 0.8]
SETTINGS = ("task=forecasting", f"task.horizon={H}", f"task.season={SEASON}")
QUANTILES = "task.quantiles=[0.8,0.1,0.5]"
SHARED = "dataset.own_scale=false"
random = np.random.default_rng(0)
ROWS = {name: size * random.normal(size=END) + 50 for name, size in {"a": 1, "b": 30}.items()}
ROWS["b"][[4, 29]] = np.nan


@pytest.fixture
def table(tmp_path):
    def write(rows=ROWS, column="x"):
        """Each series ends at the same time."""
        frames = (
            pd.DataFrame({"id": name, "time": np.arange(END - len(x), END), column: x})
            for name, x in rows.items()
        )
        path = tmp_path / "rows.csv"
        pd.concat(frames).to_csv(path, index=False)
        return f"dataset.root={path}", f"dataset.cutoffs=[{VALID},{TEST}]", *SETTINGS

    return write


def opened(*overrides, dataset="table"):
    experiment = harness.experiment(dataset, *overrides)
    data = prepare(experiment.reader)
    task = experiment.build_task(data.codec)
    return task, presented(data, task.objective)


def scored(task, data):
    return evaluate(task, data.splits["test"], data.codec, Padded(batch_size=2), Machine())


def cases(x):
    """The origin and step of each test target."""
    pairs = ((t, h) for t in range(TEST - 1, END) for h in range(1, H + 1) if t + h < END)
    return [(t, h) for t, h in pairs if not np.isnan(x[t + h])]


@pytest.mark.parametrize("column", ["x", "label"])
def test_a_split_has_its_own_rows_as_targets_and_no_others(table, column):
    _, data = opened(*table({"a": np.arange(END), "b": np.arange(END)}, column))
    spans = {"train": (1, VALID), "valid": (VALID, TEST), "test": (TEST, END)}
    for split, (first, stop) in spans.items():
        origin = np.arange(stop)[:, None]
        row = origin + np.arange(1, H + 1)
        expected = np.where((origin >= first - 1) & (row < stop), row - origin, np.nan)
        found = data.splits[split].tokens["ahead"][..., 0]
        np.testing.assert_allclose(found, np.vstack([expected] * 2), atol=1e-4)


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["dataset.cutoffs=[]"], {"valid": [END - 2 * H - 1], "test": [END - H - 1]}),
        ([f"dataset.cutoffs=[{VALID},{END - 3}]"], {"valid": range(19, 30), "test": [END - 4]}),
        (["task.origins=last"], {"valid": [TEST - H - 1], "test": [END - H - 1]}),
        ([f"dataset.cutoffs=[{VALID},{END - 3}]", "task.origins=all"], {"test": range(30, 33)}),
    ],
)
def test_a_split_of_one_horizon_has_one_origin(table, settings, expected):
    _, data = opened(*table({"a": ROWS["a"]}), *settings)
    for split, origins in expected.items():
        assert np.flatnonzero(data.splits[split].tokens["next_count"]).tolist() == list(origins)
    train = data.splits["train"]
    assert np.count_nonzero(train.tokens["next_count"]) == train.size - 1


def test_one_origin_is_refused_for_series_that_are_held_out_whole():
    settings = "task=forecasting", "task.horizon=2", "task.origins=last", "dataset.split_by=id"
    task, data = opened(*settings, dataset="arrays")
    with pytest.raises(SeqexpError, match="needs a split by time"):
        task.inspect_split(data.splits["valid"], "valid")


def usual_change(x):
    return np.nanmean(np.abs(x[SEASON:] - x[:-SEASON]))


@pytest.mark.parametrize("own_scale", [True, False])
@pytest.mark.parametrize("column", ["x", "label"])
def test_the_metrics_follow_their_definitions(table, column, own_scale):
    task, data = opened(*table(column=column), QUANTILES, f"dataset.own_scale={own_scale}")
    result = scored(task, data)
    last = pd.DataFrame(ROWS).ffill().to_numpy().T
    forecasts = result.scores["change"].reshape(2, END, H, 3) + last[..., None, None]
    deviation = np.nanstd([x[:VALID] for x in ROWS.values()])
    items = [
        (
            x[t + h],
            np.nanmean(np.abs(x[SEASON:TEST] - x[: TEST - SEASON])),
            h,
            usual_change(x) if own_scale else deviation,
            *entry[t, h - 1],
        )
        for x, entry in zip(ROWS.values(), forecasts, strict=True)
        for t, h in cases(x)
    ]

    def figures(items):
        true, scale, _, unit, *quantiles = np.array(items).T
        low, median, high = quantiles
        pairs = list(zip(quantiles, LEVELS, strict=True))
        loss = np.mean([mean_pinball_loss(true / unit, q / unit, alpha=a) for q, a in pairs])
        pinball = np.mean([mean_pinball_loss(true, entry, alpha=level) for entry, level in pairs])
        return {
            "loss": loss,
            "targets": len(true),
            "rmse": np.sqrt(np.mean((true - median) ** 2)),
            "mae": np.abs(true - median).mean(),
            "mase": (np.abs(true - median) / scale).mean(),
            "smape": (2 * np.abs(true - median) / (np.abs(true) + np.abs(median))).mean(),
            "pinball": pinball,
            "coverage": ((low <= true) & (true <= high)).mean(),
        }

    assert result.summary == pytest.approx(figures(items), rel=1e-4)
    assert result.scores["loss"].sum() == pytest.approx(result.outputs["loss"].sum(), rel=1e-5)
    steps = task.objective.breakdowns(data.splits["test"], result.scores)["by_step_ahead"]
    for h, found in zip(range(1, H + 1), steps, strict=True):
        expected = {"step": h, **figures([item for item in items if item[2] == h])}
        assert found == pytest.approx(expected, rel=1e-4)


def baselines(task, data):
    return {
        n: summarise(task.objective.metrics, entry)
        for n, entry in Baselines(task.objective, data).outputs.items()
    }


def test_the_naive_baselines_use_nothing_after_the_origin(table):
    x = ROWS["a"]
    found = baselines(*opened(*table({"a": x}), "task.quantiles=null"))
    for name, lags in {"last value": [1, 2, 3, 4, 5], "seasonal naive": [3, 3, 3, 6, 6]}.items():
        errors = np.array([x[t + h] - x[t + h - lags[h - 1]] for t, h in cases(x)])
        assert found[name]["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
        assert found[name]["loss"] == pytest.approx(((errors / usual_change(x)) ** 2).mean(), 1e-5)
        assert "pinball" not in found[name]


def test_a_baselines_quantiles_come_from_its_training_errors(table):
    x = ROWS["a"]
    found = baselines(*opened(*table({"a": x}), QUANTILES, SHARED))["last value"]
    bands = {h: np.quantile(x[h:VALID] - x[: VALID - h], [0.1, 0.8]) for h in range(1, H + 1)}
    inside = [bands[h][0] <= x[t + h] - x[t] <= bands[h][1] for t, h in cases(x)]
    assert 0 < found["coverage"] == pytest.approx(np.mean(inside))


def test_a_new_series_takes_the_shared_scale_and_a_flat_one_is_left_out(table):
    flat = np.append(np.full(TEST, 50.0), ROWS["a"][TEST:])
    task, data = opened(*table({"a": ROWS["a"], "flat": flat, "new": ROWS["a"][-6:]}), SHARED)
    outputs, x = scored(task, data).outputs, ROWS["a"][:VALID]
    pooled = np.abs(x[SEASON:] - x[:-SEASON]).mean() / 2
    assert outputs["scaled_error"][2] == pytest.approx(outputs["absolute_error"][2] / pooled, 1e-5)
    assert outputs["scaled_targets"].tolist() == (outputs["targets"] * [1, 0, 1]).tolist()
    assert outputs["scaled_error"][1] == 0 < outputs["absolute_error"][1]
    assert list(task.inspect_split(data.splits["test"], "test").values()) == [1, 1]


@pytest.mark.parametrize("levels", [[0.05, 0.1, 0.5, 0.6, 0.99], [0.5, 0.9], [0.1, 0.5]])
def test_quantiles_never_cross(levels):
    forecasts = HorizonLayer(4, 3, 2, levels)(torch.randn(200, 4) * 100)
    assert forecasts.shape == (200, 3, 2, len(levels))
    assert (forecasts.diff(dim=-1) >= 0).all()


def test_one_step_is_the_plain_task_with_mase():
    plain = scored(*opened("task=forecasting", dataset="arrays")).summary
    settings = "task.horizon=1", "task.quantiles=null", "task.origins=all"
    one = scored(*opened("task=forecasting", *settings, dataset="arrays")).summary
    assert one.pop("mase") > 0 < one.pop("smape")
    assert one == pytest.approx(plain, rel=1e-5)


def test_a_subclass_with_methods_is_not_swapped_for_the_plain_head():
    class Quiet(HorizonHead):
        def initialise(self):
            pass

    assert Quiet.variant({}) is Quiet
    assert HorizonHead.variant({}) is not HorizonHead


def test_other_files_keep_the_season_that_the_run_measured(table):
    task, data = opened(*table())
    task.head.season = 2
    new = presented(replace(data, splits={"test": data.splits["test"]}), task.head)
    with pytest.raises(SeqexpError, match="has a season of 3"):
        task.inspect_split(new.splits["test"], "test")


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        (f"task.horizon={VALID}", "the longest has 20"),
        ("task.horizon=0", "task.horizon"),
        ("task.quantiles=[0.1,0.9]", "needs 0.5"),
        ("task.quantiles=[10,50,90]", "task.quantiles"),
        ("trainer.monitor=coverage", "Use trainer.monitor=pinball"),
    ],
)
def test_a_setting_that_cannot_be_right_is_refused(table, setting, message):
    with pytest.raises(SeqexpError, match=message):
        opened(*table(), setting)


@pytest.mark.usefixtures("without_pictures")
def test_fine_tuning_to_another_horizon_makes_a_new_head(cli, table):
    cli(*harness.arguments("table", *table(), QUANTILES, "hydra.run.dir=first"))
    then = "task.horizon=2", "init_from=first", "hydra.run.dir=second"
    code, _, err = cli(*harness.arguments("table", *table(), *then))
    assert code == 0, err
    assert "with a new head." in err


def test_from_a_table_to_the_rows_that_follow_it(cli, table, tmp_path):
    done = cli(*harness.arguments("table", *table(), QUANTILES, "hydra.run.dir=run"))
    assert done.code == 0, done.err
    result = json.loads((tmp_path / "run/result.json").read_text())
    assert [entry["step"] for entry in result["by_step_ahead"]] == [1, 2, 3, 4, 5]
    assert {p.name for p in (tmp_path / "run/pictures").iterdir()} == {"forecasts.png", "steps.png"}
    assert json.loads(cli("evaluate", "run").out) == pytest.approx(result["test"])
    relabelled = cli("predict", "run", "rows.csv", "task.quantiles=[0.2,0.5,0.8]")
    assert "trained for task.quantiles=[0.1,0.5,0.8]" in relabelled.err

    # The rows before the test give the forecast that the test scored from that origin.
    pd.read_csv(tmp_path / "rows.csv").query(f"time < {TEST}").to_csv("past.csv", index=False)
    line = json.loads(cli("predict", "run", "past.csv").out.splitlines()[0])
    task, data = seqexp.load("run").module, opened(*table(), QUANTILES)[1]
    expected = scored(task, data).scores["change"][TEST - 1, :, 0].T + ROWS["a"][TEST - 1]
    found = [line["quantiles"][str(level)]["x"] for level in LEVELS]
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert line["prediction"] == line["quantiles"]["0.5"]
    rows = list(csv.DictReader(cli("predict", "run", "past.csv", "--format=csv").out.splitlines()))
    assert [float(row["quantiles.0.8.x"]) for row in rows[:H]] == pytest.approx(found[2])


def test_the_mean_baseline_is_each_series_own_up_to_the_origin(table):
    errors = [x[t + h] - np.nanmean(x[: t + 1]) for x in ROWS.values() for t, h in cases(x)]
    found = baselines(*opened(*table()))["mean so far"]
    assert found["mae"] == pytest.approx(np.abs(errors).mean(), rel=1e-5)
