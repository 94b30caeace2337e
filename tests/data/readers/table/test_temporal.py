"""Which rows of a series each split scores."""

import json

import numpy as np
import pandas as pd
import pytest

from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare
from tests import harness

DAYS = pd.date_range("2024-01-01", periods=50)
SMALL = ("model.hidden_size=8", "trainer.epochs=1", "hydra.run.dir=run")


def shops(count=4, times=DAYS):
    """A row's `x` is its day's number, and a fraction for its shop."""
    days = np.arange(len(times))
    return pd.concat(
        pd.DataFrame({"id": f"s{n}", "time": times, "x": days + n / 100}) for n in range(count)
    )


def prepared(root, *overrides, dataset="table"):
    settings = [f"dataset={dataset}", f"dataset.root={root}", "task=forecasting", *overrides]
    return prepare(assemble(compose(settings)).reader)


def scored_days(data):
    """For each split, the first and the last day that it scores, and its number of targets."""
    found = {}
    for split, corpus in data.splits.items():
        days = corpus.tokens["next"][:, 0] * data.codec.deviation[0] + data.codec.mean[0]
        days = days[~np.isnan(days)].round()
        found[split] = (days.min(), days.max(), len(days))
    return found


@pytest.fixture
def write(tmp_path):
    def write(**frames):
        (tmp_path / "data").mkdir(exist_ok=True)
        for name, frame in frames.items():
            frame.to_csv(tmp_path / "data" / f"{name}.csv", index=False)
        return tmp_path / "data"

    return write


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize("times", [DAYS, range(50), None])
def test_forecasting_holds_out_the_latest_rows(write, times, count):
    frame = shops(count, DAYS if times is None else times)
    root = write(all=frame.drop(columns="time") if times is None else frame)
    data = prepared(root, *["dataset.columns.time=false"] * (times is None))
    assert scored_days(data) == {
        "train": (1, 39, 39 * count),
        "valid": (40, 44, 5 * count),
        "test": (45, 49, 5 * count),
    }
    assert data.codec.mean == pytest.approx([frame.query("x < 40").x.mean()])


def test_series_that_begin_or_end_apart_share_the_cutoffs(write):
    frame = shops(6).query("not (id == 's0' and x > 30) and not (id == 's1' and x < 47)")
    train, valid, test = scored_days(prepared(write(all=frame))).values()
    assert train[1] < valid[0] <= valid[1] < test[0]


def test_arrays_are_held_out_from_their_ends(tmp_path):
    series = [np.arange(start, 50.0) for start in (0, 0, 20, 30)]
    np.savez(tmp_path / "a.npz", values=np.concatenate(series), lengths=[*map(len, series)])
    found = scored_days(prepared(tmp_path / "a.npz", dataset="arrays"))
    assert (found["valid"], found["test"]) == ((42, 45, 16), (46, 49, 16))


def test_a_split_that_is_held_out_spans_the_horizon(write):
    root = write(all=shops())
    found = scored_days(prepared(root, "task.horizon=12"))
    assert (found["valid"][:2], found["test"][:2]) == ((26, 37), (38, 49))
    with pytest.raises(SeqexpError, match=r"span 50 time step.*dataset\.split_by=id"):
        prepared(root, "task.horizon=20")


def test_one_cutoff_leaves_validation_to_the_rows_before_it(write):
    found = scored_days(prepared(write(all=shops()), "dataset.cutoffs=[2024-01-31]"))
    assert (found["valid"][:2], found["test"][:2]) == ((27, 29), (30, 49))


@pytest.mark.parametrize("setting", ["dataset.split_by=id", "dataset.columns.group=id"])
def test_whole_series_are_held_out_by_name(write, setting):
    assert scored_days(prepared(write(all=shops()), setting))["test"] == (1, 49, 49)


def test_folds_need_whole_series(write):
    folds = write(all=shops(6)), "dataset.folds=3", "dataset.fold=1"
    with pytest.raises(SeqexpError, match=r"train on their future.*dataset\.split_by=id"):
        prepared(*folds)
    assert len(prepared(*folds, "dataset.split_by=id").splits["test"]) == 2


@pytest.mark.parametrize("times", [DAYS, range(50)])
@pytest.mark.parametrize("first", [0, 25, 40])
def test_a_test_file_scores_its_new_rows_from_the_whole_history(write, first, times):
    frame = shops(times=times).assign(y=lambda rows: rows.x**2)
    root = write(train=frame.query("x < 40"), test=frame.query(f"x >= {first}").iloc[:, ::-1])
    data = prepared(root)
    assert scored_days(data) == {"train": (1, 35, 140), "valid": (36, 39, 16), "test": (40, 49, 40)}
    assert data.splits["test"].lengths.tolist() == [50] * 4


def test_a_repeated_history_is_found_under_another_id_and_in_arrays(write, tmp_path):
    frame = shops()
    root = write(train=frame.query("x < 40"), test=frame.assign(id=frame.id + "-later"))
    assert scored_days(prepared(root))["test"] == (40, 49, 40)
    values = frame.x.to_numpy().reshape(4, 50, 1)
    np.savez(tmp_path / "train.npz", values=values[:, :40])
    np.savez(tmp_path / "test.npz", values=values[::-1])
    assert scored_days(prepared(tmp_path, dataset="arrays"))["test"] == (40, 49, 40)


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("split_by", ["time", "id"])
def test_a_run_scores_the_same_new_rows_from_an_empty_cache(cli, write, monkeypatch, split_by):
    root = write(train=shops().query("x < 40"), test=shops())
    settings = f"dataset.root={root}", "task=forecasting", f"dataset.split_by={split_by}"
    assert cli("dataset=table", *settings, *SMALL).code == 0
    monkeypatch.setenv("SEQEXP_CACHE", "other")
    assert json.loads(cli("evaluate", "run").out)["targets"] == 40


def test_repeated_rows_are_no_targets_of_other_tasks(write):
    frame = shops().assign(label=lambda rows: rows.x * 1.5)
    data = prepared(write(train=frame.query("x < 40"), test=frame), "task=token_regression")
    assert data.splits["test"].tokens["measured"].sum() == 40


def test_other_values_on_the_same_dates_are_asked_about(write):
    frame = shops()
    root = write(train=frame.query("x < 40"), test=frame.assign(x=frame.x + 0.2))
    with pytest.raises(SeqexpError, match=r"s0 is in the test split.*dataset\.split_by=id"):
        prepared(root)


def test_files_that_count_their_ids_and_times_anew_are_unrelated(write):
    frame = shops(times=range(50))
    root = write(train=frame.query("x < 40"), test=frame.assign(x=frame.x + 0.2))
    assert scored_days(prepared(root))["test"] == (1, 49, 196)


@pytest.mark.usefixtures("without_pictures")
def test_other_files_are_scored_from_where_the_test_began(cli, write, tmp_path):
    root = write(all=shops())
    assert cli("dataset=table", f"dataset.root={root}", "task=forecasting", *SMALL).code == 0
    shops(times=pd.date_range(DAYS[0], periods=53)).to_csv("longer.csv", index=False)
    shops(times=DAYS[:20]).to_csv("earlier.csv", index=False)

    def targets(*overrides):
        return json.loads(cli("evaluate", "run", *overrides).out)["targets"]

    assert (targets(), targets("dataset.root=longer.csv")) == (4 * 5, 4 * 8)
    assert "dataset.split_by=id" in cli("evaluate", "run", "dataset.root=earlier.csv").err
    assert targets("dataset.root=earlier.csv", "dataset.split_by=id") == 4 * 19


@pytest.mark.usefixtures("without_pictures")
def test_a_random_walk_that_all_shops_share_cannot_be_learned(cli, write, tmp_path):
    random = np.random.default_rng(0)
    frame = shops(20)
    frame["x"] = np.tile(random.normal(size=50).cumsum(), 20) + random.normal(0, 0.02, 1000)
    settings = f"dataset.root={write(all=frame)}", "task=forecasting", "trainer.epochs=30"
    faster = "model.hidden_size=32", "batching.batch_size=4", "optim.lr=0.02", "model.dropout=0"
    assert cli(*harness.arguments("table", *settings, *faster, "hydra.run.dir=run")).code == 0
    result = json.loads((tmp_path / "run/result.json").read_text())
    naive = next(each for each in result["baselines"] if each["name"] == "last value")
    assert result["test"]["rmse"] > 0.7 * naive["rmse"]


@pytest.mark.parametrize("target", ["x", "label", "chosen"])
def test_later_rows_without_a_target_do_not_move_the_cutoffs(write, target):
    frame = shops(times=pd.date_range(DAYS[0], periods=64)).assign(area=7.5)
    if target != "x":
        frame["price"] = frame.x % 3
    frame["x"] = frame.x.where(frame.x < 50)
    root = write(all=frame.rename(columns={"x": target}))
    data = prepared(root, *["dataset.forecast=[chosen]"] * (target == "chosen"))
    counts = [corpus.tokens["next_count"].sum() for corpus in data.splits.values()]
    assert sorted(counts) == [4 * 5, 4 * 5, 4 * 39]


@pytest.mark.parametrize("times", [DAYS, range(50)])
def test_the_next_class_of_series_on_one_clock_is_tested_on_the_latest_rows(write, times):
    states = np.random.default_rng(0).choice(["up", "down"], 50)
    root = write(all=shops(10, times).assign(label=np.tile(states, 10)))
    data = prepared(root, "task=next_tag")
    assert data.splits["test"].tokens["next_tagged"].reshape(10, 50).sum(axis=0)[44:49].sum() == 50
    assert data.splits["train"].lengths.tolist() == [40] * 10
    with pytest.raises(SeqexpError, match=r"train on their future.*dataset\.split_by=id"):
        prepared(root, "task=next_tag", "dataset.folds=3", "dataset.fold=1")


def test_the_next_class_of_sessions_is_tested_on_whole_sessions(write):
    random = np.random.default_rng(0)
    frame = pd.concat(
        pd.DataFrame({"id": n, "time": range(n), "label": random.choice(["a", "b"], n)})
        for n in range(20, 40)
    )
    data = prepared(write(all=frame), "task=next_tag")
    assert [len(data.splits[split]) for split in ("train", "valid", "test")] == [16, 2, 2]
