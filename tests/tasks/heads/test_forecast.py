"""Series of very different sizes, each on its own scale."""

import numpy as np
import pandas as pd
import pytest

import seqexp
from tests import harness
from tests.tasks.heads.test_horizon import baselines, opened, scored

SIZES = np.array([1e-6, 5, 1e12])
random = np.random.default_rng(0)
WAVE = 3 + np.sin(np.arange(60) * 2 * np.pi / 7) + random.normal(0, 0.1, 60)


@pytest.fixture
def sized(tmp_path):
    def write(column="x", rows=SIZES[:, None] * WAVE):
        frames = (
            pd.DataFrame({"id": f"s{n}", "time": range(60), column: x}) for n, x in enumerate(rows)
        )
        pd.concat(frames).to_csv(tmp_path / "sizes.csv", index=False)
        return f"dataset.root={tmp_path / 'sizes.csv'}", "task=forecasting"

    return write


@pytest.mark.parametrize("column", ["x", "label"])
def test_mase_is_exact_for_every_size(sized, column):
    settings = "task.horizon=3", "task.season=7", "dataset.cutoffs=[40,50]"
    task, data = opened(*sized(column), *settings)
    errors = [WAVE[t + h] - WAVE[t] for t in range(49, 59) for h in (1, 2, 3) if t + h < 60]
    expected = np.abs(errors).mean() / np.abs(WAVE[7:50] - WAVE[:43]).mean()
    assert baselines(task, data)["last value"]["mase"] == pytest.approx(expected, rel=1e-6)
    assert scored(task, data).outputs["scaled_targets"].tolist() == [len(errors)] * 3


def test_a_small_change_in_a_large_series_is_kept(sized):
    task, data = opened(*sized(rows=[1e10 + WAVE, WAVE]), "dataset.cutoffs=[40,50]")
    expected = np.abs(np.diff(WAVE)[49:]).mean()
    assert baselines(task, data)["last value"]["mae"] == pytest.approx(expected, rel=1e-4)


def test_a_truncated_series_takes_no_target_from_the_next(sized):
    _, data = opened(*sized(), "dataset.max_length=10", "dataset.truncate=true")
    changes = data.splits["train"].tokens["ahead"].reshape(3, 10) / SIZES[:, None]
    np.testing.assert_allclose(changes, [[*np.diff(WAVE[:10]), np.nan]] * 3, rtol=1e-5)


def test_a_series_without_history_has_its_own_scale_for_mase(sized):
    rows = SIZES[:, None] * WAVE
    rows[0, :50] = np.nan
    task, data = opened(*sized(rows=rows), "task.season=1", "dataset.cutoffs=[40,50]")
    outputs = scored(task, data).outputs
    assert outputs["targets"].tolist() == [9, 10, 10]
    scale = np.abs(np.diff(rows[0, 50:])).mean()
    assert outputs["scaled_error"][0] == pytest.approx(outputs["absolute_error"][0] / scale)


@pytest.mark.usefixtures("without_pictures")
@pytest.mark.parametrize("column", ["x", "label"])
def test_each_series_is_forecast_on_its_own_scale(sized, tmp_path, column):
    settings = "task.horizon=2", "trainer.epochs=40", "optim.lr=0.03", "model.dropout=0"
    run = tmp_path / "run"
    model = seqexp.fit(*harness.arguments("table", *sized(column), *settings), run_dir=run)
    lines = model.predict([tmp_path / "sizes.csv"])
    forecasts = np.array([line["prediction"][column] for line in lines]) / SIZES[:, None]
    true = 3 + np.sin(np.arange(60, 62) * 2 * np.pi / 7)
    np.testing.assert_allclose(forecasts, [true] * 3, atol=0.35)
    np.testing.assert_allclose(forecasts, [forecasts[0]] * 3, rtol=1e-4)
    losses = pd.read_json(run / "test_outputs.jsonl", lines=True).loss
    assert losses.max() < 2 * losses.min()


@pytest.mark.usefixtures("without_pictures")
def test_a_stream_gives_the_forecast_of_the_rows_so_far(tmp_path):
    np.savez(tmp_path / "a.npz", values=(SIZES[:, None] * WAVE)[..., None])
    settings = f"dataset.root={tmp_path / 'a.npz'}", "task=forecasting", "task.horizon=2"
    model = seqexp.fit(*harness.arguments("arrays", *settings), run_dir=tmp_path / "run")
    assert model.module.head.period in (7, 14)
    series = np.where(np.arange(60) % 9 == 1, np.nan, 5 * WAVE)
    stream = model.stream()
    for start, stop in [(0, 1), (1, 2), (2, 11), (11, 14), (14, 60)]:
        stream.feed(series[start:stop])
        (whole,) = model.predict([series[:stop]])
        assert stream.result()["prediction"]["0"] == pytest.approx(whole["prediction"]["0"], 1e-5)


@pytest.mark.parametrize("horizon", [3, 17])
def test_the_anchor_copies_a_regular_series_precisely(sized, horizon):
    pattern = 1e9 + np.resize(random.normal(size=7), 60)
    settings = f"task.horizon={horizon}", "task.season=7"
    task, data = opened(*sized(rows=[pattern, 1e-9 * (pattern - 1e9)]), *settings)
    for parameter in task.head.output.parameters():
        parameter.data.zero_()
    errors = scored(task, data).outputs["absolute_error"] / horizon
    assert (errors < [1e-5, 1e-14]).all()


@pytest.mark.usefixtures("without_pictures")
def test_a_forecasters_backbone_fits_other_columns_and_other_tasks(tmp_path):
    rows = pd.DataFrame(random.normal(size=(360, 3)), columns=list("xyz"))
    rows = rows.assign(id=np.arange(360) // 12, time=np.arange(360) % 12)
    labelled = rows.assign(label=np.where(rows["id"] % 2, "odd", "even"))

    def fit(name, data, *settings):
        small = "model=lstm", "model.hidden_size=4", "trainer.epochs=1", "trainer.refit=false"
        return seqexp.fit(*small, *settings, data=data, run_dir=tmp_path / name).module

    weights = fit("all", rows, "task=forecasting").backbone.layers[0].weight_ih_l0
    start = f"init_from={tmp_path / 'all'}", "freeze=[backbone]"
    classifier = fit("classes", labelled, "task=classification", *start)
    assert classifier.backbone.layers[0].weight_ih_l0.equal(weights)
    one = fit("one", rows, "task=forecasting", "dataset.forecast=[y]", *start)
    assert one.head.target.seasonal_slots[0].tolist() == [-8, -7, -6, -5]  # Those of z follow.

    fit("shared", labelled, "task=classification")
    start = "task=forecasting", f"init_from={tmp_path / 'shared'}"
    with pytest.raises(seqexp.SeqexpError, match=r"one scale for all .* dataset.own_scale=false"):
        fit("refused", rows, *start)
    assert not fit("accepted", rows, *start, "dataset.own_scale=false").head.target.own_scale


def test_the_head_grows_only_in_proportion_to_many_columns(tmp_path):
    def weights(columns):
        path = tmp_path / f"{columns}.npz"
        np.savez(path, values=np.random.default_rng(0).normal(size=(3, 30, columns)))
        task, data = opened(f"dataset.root={path}", "task=forecasting", dataset="arrays")
        assert np.isfinite(scored(task, data).summary["loss"])
        return sum(parameter.numel() for parameter in task.head.parameters())

    assert weights(40) == 2 * weights(20)
