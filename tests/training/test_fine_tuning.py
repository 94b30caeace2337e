import json
import shutil

import numpy as np
import pytest

from seqexp import SeqexpError
from seqexp.runs.checkpoints import Checkpoints
from seqexp.training.run import run
from tests import harness
from tests.samples.tidigits import write_pickles

STILL = ["optim.lr=1e-30", "optim.weight_decay=0", "trainer.max_steps=1", "seed=5"]


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    folder = tmp_path_factory.mktemp("old")
    run(harness.experiment("tidigits"), folder)
    return folder


def changed(old, new):
    before, after = (Checkpoints(folder).load_best()["weights"] for folder in (old, new))
    return {k.rpartition(".")[0] for k in after if k not in before or not after[k].equal(before[k])}


def test_new_data_keeps_the_old_statistics_labels_and_weights(old, tmp_path):
    write_pickles(tmp_path, 4)
    run(
        harness.experiment("tidigits", f"dataset.root={tmp_path}", f"init_from={old}", *STILL),
        tmp_path / "new",
    )
    assert changed(old, tmp_path / "new") == set()
    before, after = (Checkpoints(folder).load_best()["codec"] for folder in (old, tmp_path / "new"))
    assert after == before | {"unit_reason": "the labels of init_from can spell these transcripts"}


def test_other_labels_get_a_new_head_and_the_run_outlives_the_old_one(old, tmp_path, cli):
    write_pickles(tmp_path, 10)
    copy = shutil.copytree(old, tmp_path / "copy")
    case = ["speech", f"dataset.root={tmp_path}", f"init_from={copy}", *STILL]
    run(harness.experiment(*case), tmp_path / "new")
    assert changed(old, tmp_path / "new") == {"head.output"}
    before, after = (Checkpoints(folder).load_best()["codec"] for folder in (old, tmp_path / "new"))
    assert (after["mean"], after["unit"]) == (before["mean"], "char")

    shutil.rmtree(copy)
    result = run(harness.experiment(*case, "trainer.max_steps=2"), tmp_path / "new")
    assert json.loads(cli("evaluate", "new").out) == pytest.approx(result["test"], rel=1e-5)


def test_the_log_names_the_settings_that_the_old_run_overrules(old, tmp_path, caplog):
    write_pickles(tmp_path, 10)
    asked = ["dataset.normalise=utterance", "dataset.unit=char", f"init_from={old}", *STILL]
    with caplog.at_level("INFO", "seqexp"):
        run(harness.experiment("speech", f"dataset.root={tmp_path}", *asked), tmp_path / "new")
    assert "dataset.normalise is mean_variance, as in" in caplog.text
    assert "dataset.unit is" not in caplog.text
    assert "is corpus" not in caplog.text


def test_the_same_classes_in_other_numbers_keep_the_head(tmp_path, caplog):
    run(harness.experiment("arrays", "trainer.max_steps=1"), tmp_path / "old")
    fewer = [
        "dataset.holdout=0.2",
        "dataset.allow_repeats=true",
        f"init_from={tmp_path / 'old'}",
        *STILL,
    ]
    with caplog.at_level("INFO", "seqexp"):
        run(harness.experiment("arrays", *fewer), tmp_path / "new")
    assert "head" not in changed(tmp_path / "old", tmp_path / "new")
    assert ", as in" not in caplog.text, "the codec's symbols are not the setting of that name"


def test_another_task_keeps_the_backbone_and_freezing_holds_it_still(old, tmp_path):
    settings = ["task=seq2seq", f"init_from={old}", "freeze=backbone", "batching=stateful"]
    run(harness.experiment("tidigits", *settings, "trainer.max_steps=4"), tmp_path)
    assert {name.split(".")[1] for name in changed(old, tmp_path)} == {"decoder"}


def test_freezing_one_layer_trains_the_rest(old, tmp_path):
    run(harness.experiment("tidigits", f"init_from={old}", "freeze=[backbone.layers.0]"), tmp_path)
    assert changed(old, tmp_path) == {"backbone.layers.1", "head.output"}


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (["tidigits", "model.hidden_size=9"], "do not fit.*model=lstm model.hidden_size=8"),
        (["tidigits", "model.num_layers=1"], "do not fit.*model.num_layers=2"),
        (["ptb"], "another kind of data, dataset=tidigits"),
        (["tidigits", "freeze=[backbon]"], "Did you mean backbone"),
        (["tidigits", "freeze=[backbone,head]"], "nothing to train"),
    ],
)
def test_refusals(old, tmp_path, case, message):
    with pytest.raises(SeqexpError, match=message):
        run(harness.experiment(*case, f"init_from={old}"), tmp_path)


@pytest.mark.usefixtures("without_pictures")
def test_another_split_of_the_same_files_is_refused(cli):
    def run(*overrides):
        return cli(*harness.arguments("arrays", "trainer.max_steps=1", *overrides))

    assert run("dataset.folds=3", "dataset.fold=1", "hydra.run.dir=old").code == 0
    same = "init_from=old", "dataset.folds=3", "dataset.fold=1"
    assert run(*same, "dataset.holdout=0.2").code == 0
    assert "with dataset.fold=1, so it has learned" in run(*same, "dataset.fold=2").err
    assert "with dataset.folds=3, so it has learned" in run("init_from=old").err
    assert run(*same, "dataset.fold=2", "dataset.allow_repeats=true").code == 0


@pytest.mark.usefixtures("without_pictures")
def test_a_forecaster_of_whole_series_is_not_tested_on_their_last_rows(cli):
    words = harness.arguments("arrays", "task=forecasting", "trainer.max_steps=1")
    assert cli(*words, "dataset.split_by=id", "hydra.run.dir=old").code == 0
    assert 'with dataset.split_by="id", so' in cli(*words, "init_from=old").err


@pytest.mark.usefixtures("without_pictures")
def test_rows_that_a_masked_run_learned_are_not_forecast_in_the_test(cli):
    np.savez("series.npz", values=np.random.default_rng(0).normal(size=(20, 100, 1)))
    settings = "dataset.root=series.npz", "dataset.own_scale=false", "trainer.max_steps=1"

    def run(*overrides):
        return cli("dataset=arrays", "model=lstm", "trainer.baselines=false", *settings, *overrides)

    assert run("task=masked", "hydra.run.dir=whole").code == 0
    assert 'with dataset.split_by="id", so' in run("task=forecasting", "init_from=whole").err
    assert run("task=masked", "dataset.split_by=time", "hydra.run.dir=early").code == 0
    assert run("task=forecasting", "init_from=early", "hydra.run.dir=forecast").code == 0
    assert 'with dataset.split_by="time", so' in run("task=masked", "init_from=forecast").err


@pytest.mark.usefixtures("without_pictures")
def test_a_split_that_parted_copies_is_another_split(cli):
    values = np.random.default_rng(0).normal(size=(60, 5, 1))
    np.savez("copies.npz", values=values[np.arange(70) % 60], labels=np.arange(70) % 2)
    words = harness.arguments("arrays", "dataset.root=copies.npz", "trainer.max_steps=1")
    folds = "dataset.folds=3", "dataset.fold=1"
    assert cli(*words, *folds, "dataset.allow_repeats=true", "hydra.run.dir=fold").code == 0
    assert "with dataset.allow_repeats=true, so" in cli(*words, *folds, "init_from=fold").err
