"""With a horizon, each series' last one is tested, unless that would leak."""

import numpy as np
import pandas as pd
import pytest

import seqexp
from seqexp import SeqexpError
from seqexp.config.assembly import assemble
from seqexp.config.compose import compose
from seqexp.data.cache import prepare, prepare_again
from seqexp.data.sources import Sources

DAYS = pd.date_range("2024-01-01", periods=100)
CLOCKS = [DAYS, np.arange(1, 101), pd.date_range("1990-01-01", periods=100, freq="MS")]


def walks(lengths, times=DAYS, shared=0.0, season=0.0):
    """Random walks that begin together. `shared` is the correlation of their changes."""
    random = np.random.default_rng(0)
    steps = (1 - shared) ** 0.5 * random.normal(size=(len(lengths), 100))
    values = (steps + shared**0.5 * random.normal(size=100)).cumsum(axis=1)
    values += season * np.resize(random.normal(size=12), 100)
    return pd.concat(
        pd.DataFrame({"id": f"s{n}", "time": times[:length], "y": values[n, :length]})
        for n, length in enumerate(lengths)
    )


def reader(root, *overrides):
    settings = ["dataset=table", f"dataset.root={root}", "task=forecasting", "task.horizon=6"]
    return assemble(compose([*settings, *overrides])).reader


def scored(data, split):
    """For each series, the first and the last step that the split scores."""
    corpus = data.splits[split]
    following = corpus.by_sequence(corpus.tokens["next"][:, 0])
    steps = [np.flatnonzero(~np.isnan(following[n])) + 1 for n in range(len(corpus))]
    return [(each[0], each[-1]) for each in steps if len(each)]


@pytest.fixture
def saved(tmp_path):
    def saved(frame, name="all.csv"):
        frame.to_csv(tmp_path / name, index=False)
        return tmp_path / name

    return saved


@pytest.mark.parametrize("times", CLOCKS)
@pytest.mark.parametrize("settings", [(), ("task.season=12",)])
def test_series_that_share_only_a_season_are_tested_on_their_own_ends(saved, times, settings):
    ends = [100, 90, 80, 70, 60]
    data = prepare(reader(saved(walks(ends, times, season=9)), *settings))
    assert scored(data, "test") == [(end - 6, end - 1) for end in ends]
    assert scored(data, "valid") == [(end - 12, end - 7) for end in ends]
    assert scored(data, "train") == [(1, end - 13) for end in ends]


@pytest.mark.parametrize("times", CLOCKS)
@pytest.mark.parametrize(("ends", "first"), [([100, 100, 100, 91], 94), ([100, 90, 80, 70], 79)])
def test_series_that_move_together_share_their_cutoffs(saved, times, ends, first):
    data = prepare(reader(saved(walks(ends, times, shared=0.7))))
    assert {start for start, _ in scored(data, "test")} == {first}
    assert max(stop for _, stop in scored(data, "valid")) == first - 1
    assert "move together" in data.held_out["test"]


def test_dates_without_a_step_cannot_be_compared_and_so_share_their_cutoffs(saved):
    times = DAYS[0] + pd.to_timedelta(np.random.default_rng(0).exponential(size=100).cumsum(), "D")
    data = prepare(reader(saved(walks([100, 100, 100, 91], times))))
    assert scored(data, "test") == [(94, 99)] * 3


def test_all_origins_are_tested_on_the_latest_tenth(saved):
    data = prepare(reader(saved(walks([100, 100])), "task.origins=all"))
    assert (scored(data, "valid"), scored(data, "test")) == ([(80, 89)] * 2, [(90, 99)] * 2)


def test_arrays_are_tested_on_their_last_horizons(tmp_path):
    np.savez(tmp_path / "a.npz", values=walks([100, 40]).y, lengths=[100, 40])
    data = prepare(reader(tmp_path / "a.npz", "dataset=arrays"))
    assert scored(data, "test") == [(94, 99), (34, 39)]


def test_short_series_are_tested_and_never_trained_on_their_last_horizons(saved):
    data = prepare(reader(saved(walks([100, 14, 9, 4]))))
    assert scored(data, "test") == [(94, 99), (8, 13), (3, 8), (1, 3)]
    assert scored(data, "valid") == [(88, 93), (2, 7), (1, 2)]
    assert scored(data, "train") == [(1, 87), (1, 1)]


def test_series_that_are_all_too_short_are_refused(saved):
    frame = pd.concat([walks([12]), walks([12], DAYS[50:]).assign(id="later")])
    with pytest.raises(SeqexpError, match=r"span 12 time step.*lower task\.horizon"):
        prepare(reader(saved(frame)))


def test_a_horizon_counts_absent_rows_and_ends_at_the_last_target(saved):
    frame = walks([100, 100])
    frame = frame[(frame.id == "s0") | ~frame.index.isin([96, 97])]
    frame.loc[(frame.id == "s0") & (frame.index >= 90), "y"] = np.nan
    assert scored(prepare(reader(saved(frame))), "test") == [(84, 89), (94, 99)]


def test_validation_is_the_horizon_before_a_test_file_or_a_cutoff(saved, tmp_path):
    frame = walks([100, 100])
    data = prepare(reader(saved(frame), f"dataset.cutoffs=[{DAYS[80].date()}]"))
    assert (scored(data, "valid"), scored(data, "test")) == ([(74, 79)] * 2, [(80, 99)] * 2)
    (tmp_path / "two").mkdir()
    saved(frame[frame.index < 80], "two/train.csv")
    saved(frame[frame.index >= 80], "two/test.csv")
    assert scored(prepare(reader(tmp_path / "two")), "valid") == [(74, 79)] * 2


@pytest.mark.usefixtures("without_pictures")
def test_no_refit_learns_from_validation_rows_that_follow_the_test(saved, tmp_path):
    frame = walks([40, 40])
    (tmp_path / "two").mkdir()
    saved(frame[frame.index < 30], "two/train.csv")
    saved(frame[frame.index >= 30], "two/valid.csv")
    settings = ["dataset=table", f"dataset.root={tmp_path / 'two'}", "task=forecasting"]
    settings += ["task.horizon=6", "trainer.epochs=1", "model.hidden_size=8"]
    assert "refit" not in seqexp.fit(*settings, run_dir=tmp_path / "auto").result
    with pytest.raises(SeqexpError, match="could learn its future"):
        seqexp.fit(*settings, "trainer.refit=true", run_dir=tmp_path / "asked")


def test_another_file_is_scored_on_last_horizons_that_the_run_has_not_learned(saved):
    codec = prepare(reader(saved(walks([80, 60, 50])))).codec
    other = saved(walks([100, 57, 30, 20]), "test.csv")
    assert scored(prepare(reader(other), codec), "test") == [(94, 99), (54, 56), (14, 19)]
    rolling = prepare(reader(other, "task.origins=all"), codec)
    assert scored(rolling, "test") == [(74, 99), (54, 56), (1, 19)]


@pytest.mark.parametrize("ends", [[100, 100, 100, 97], [100, 90, 80, 70]])
def test_a_copy_of_series_that_share_their_cutoffs_is_scored_as_they_were(saved, ends):
    frame = walks(ends, shared=0.7)
    data = prepare(reader(saved(frame)))
    copy = prepare(reader(saved(frame, "copy.csv")), data.codec)
    assert scored(copy, "test") == scored(data, "test")


def test_another_file_has_its_last_horizon_on_the_runs_calendar(saved):
    days = pd.bdate_range("2024-01-01", periods=200)
    codec = prepare(reader(saved(walks([100], days)))).codec
    later = saved(walks([10], days[100:]), "later.csv")
    assert scored(prepare(reader(later), codec), "test") == [(4, 9)]


@pytest.mark.parametrize(("then", "now", "first"), [("null", "all", 94), ("all", "last", 90)])
def test_a_run_keeps_its_split_whichever_origins_are_scored(saved, then, now, first):
    root = saved(walks([100]))
    codec = prepare(reader(root, f"task.origins={then}")).codec
    again = reader(root, f"task.origins={now}")
    assert scored(prepare_again(again, Sources.of(again), codec), "test") == [(first, 99)]
