"""Windows that were cut from one series are refused, unless the splits keep them apart."""

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from seqexp import SeqexpError
from tests.data.readers.table.test_temporal import prepared

random = np.random.default_rng(0)
WALK = random.normal(size=1000).cumsum()
REFUSAL = r"sequences overlap.*dataset\.allow_repeats=true"


@pytest.fixture
def prepare(tmp_path):
    def prepare(*overrides, groups=None, **files):
        for name, values in files.items():
            arrays = {"labels": random.normal(size=len(values))}
            arrays |= {} if groups is None else {"groups": groups}
            np.savez(tmp_path / f"{name}.npz", values=values[..., None], **arrays)
        return prepared(tmp_path, *overrides, dataset="arrays")

    return prepare


@pytest.mark.parametrize(
    ("series", "length", "stride"),
    [(WALK, 6, 1), (WALK, 40, 20), (random.poisson(0.5, 1000).astype(float), 48, 1)],
)
@pytest.mark.parametrize("setting", ["task=forecasting", "dataset.split_by=id", "task=regression"])
def test_windows_are_refused(prepare, series, length, stride, setting):
    windows = random.permutation(sliding_window_view(series, length)[::stride])
    with pytest.raises(SeqexpError, match=REFUSAL):
        prepare(setting, all=windows)
    assert prepare(setting, "dataset.allow_repeats=true", all=windows)


def test_the_users_own_split_must_keep_them_apart(prepare):
    windows = sliding_window_view(WALK, 24)
    assert prepare(train=windows[:800], test=windows[800:])
    windows = random.permutation(windows)
    with pytest.raises(SeqexpError, match=REFUSAL):
        prepare(train=windows[:800], test=windows[800:])


def test_groups_keep_them_apart(prepare):
    windows = sliding_window_view(WALK.reshape(10, 100), 21, axis=1).reshape(800, 21)
    assert prepare("task=regression", all=windows, groups=np.arange(10).repeat(80))


def test_their_real_times_keep_them_apart(tmp_path):
    rows = sliding_window_view(np.arange(200), 20)
    ids = np.arange(len(rows)).repeat(20)
    frame = pd.DataFrame({"id": ids, "time": rows.ravel(), "x": WALK[rows.ravel()]})
    frame.to_csv(tmp_path / "a.csv", index=False)
    assert prepared(tmp_path / "a.csv")
    frame.assign(time=np.tile(range(20), len(rows))).to_csv(tmp_path / "a.csv", index=False)
    with pytest.raises(SeqexpError, match=REFUSAL):
        prepared(tmp_path / "a.csv")


@pytest.mark.parametrize(
    "values",
    [
        random.integers(2, size=(3000, 30)),
        random.integers(-1, 2, size=(3000, 30)).cumsum(axis=1),
        random.integers(1, 4, (2000, 60)) * (random.random((2000, 60)) < 0.03),
        random.normal(size=(200, 40)) * (np.arange(40) < random.integers(5, 40, (200, 1))),
        sliding_window_view(np.tile(random.normal(size=12), 10), 60)[:12],
        sliding_window_view(np.arange(200), 30),
        np.tile(WALK[:50], (20, 1)),
    ],
    ids=["coins", "steps", "intermittent", "padded", "periodic", "ramps", "equal"],
)
def test_series_that_agree_by_chance_or_by_nature_are_no_windows(prepare, values):
    assert prepare(all=values.astype(float))
