import json
import signal
from pathlib import Path

import pytest

from seqexp.runs.trial import Trial
from seqexp.training.run import run
from tests import harness
from tests.commands.test_sweep import results, start, wait_for_step

pytestmark = pytest.mark.usefixtures("without_pictures")

TINY = "trainer.epochs=8", "trainer.threads=1", "model.num_layers=1", "dataset.root=corpus"
RATES = "optim.lr=1e-5,1e-4,0.001,0.01,1e30"


@pytest.fixture(autouse=True)
def corpus(tmp_path):
    """Runs of the alphabet, so that a higher rate learns more."""
    (tmp_path / "corpus").mkdir()
    for split, lengths in [("train", (3, 5, 7)), ("valid", (4,)), ("test", (6,))]:
        runs = [("abcdefgh" * 2)[first : first + size] for first in range(8) for size in lengths]
        text = "".join(f"{' '.join(letters)}\n" for letters in runs)
        (tmp_path / "corpus" / f"ptb.{split}.txt").write_text(text)


def command(*overrides):
    settings = *TINY, "tune=[optim.lr]", "hydra.sweep.dir=s", *overrides
    return ["-m", *harness.arguments("ptb", *settings)]


def outcomes(sweep):
    trials = filter(None, map(Trial.read, Path(sweep).glob("ptb-*")))
    return {trial.values["optim.lr"]: trial.outcome for trial in trials}


def weights(sweep):
    return {name: result.get("weights_sha256") for name, result in results(Path(sweep)).items()}


def test_only_the_winner_is_tested_and_gets_the_other_seeds(cli, tmp_path):
    code, out, err = cli(*command(RATES, "seed=0,1"))
    assert code == 0, err
    expected = {1e-5: "stopped", 1e-4: "stopped", 0.001: "lost", 0.01: "won", 1e30: "failed"}
    assert outcomes("s") == expected
    assert "optim.lr=0.01 wins." in err
    assert "did not finish" not in out + err
    stored = results(tmp_path / "s")
    tested = sorted(name[:-9] for name, result in stored.items() if "test" in result)
    assert tested == [f"ptb-packed-lstm-lr_0.01-seed{seed}" for seed in (0, 1)]
    assert len(stored) == 6
    assert len(list(tmp_path.glob("s/*/test_outputs.jsonl"))) == 2
    assert sorted(r["epochs"] for r in stored.values() if "epochs" in r) == [2, 2, 8, 8, 8]

    alone = run(harness.experiment("ptb", *TINY, "optim.lr=0.01"), tmp_path / "alone")
    (winner,) = tmp_path.glob("s/*lr_0.01-seed0*")
    for key in ("weights_sha256", "valid", "test"):
        assert stored[winner.name][key] == alone[key]

    def curves(folder):
        lines = (folder / "metrics.jsonl").read_text().splitlines()
        return [json.loads(line) | {"seconds": 0} for line in lines]

    assert curves(winner) == curves(tmp_path / "alone")

    before = weights("s")
    code, _, err = cli(*command(RATES, "seed=0,1"))
    assert (code, " s)" in err, outcomes("s"), weights("s")) == (0, False, expected, before)
    lines = cli("runs", "s").out.splitlines()[2:]
    assert sorted(line.split()[1] for line in lines) == ["finished"] * 2 + ["lost"] * 4


@pytest.mark.slow
def test_a_winner_that_a_wider_grid_beats_shows_no_test_result(cli, tmp_path):
    def shown(result):
        files = [*tmp_path.glob("s/report/*.csv"), tmp_path / "s/report/tables.md"]
        texts = [out, err, cli("runs", "s").out, *(file.read_text() for file in files)]
        loss = result["test"]["loss"]
        return any(figure in text for text in texts for figure in (f"{loss:.4f}", str(loss)))

    _, out, err = cli(*command("optim.lr=1e-4,0.001", "seed=0,1"))
    first = [result for result in results(tmp_path / "s").values() if "test" in result]
    assert list(map(shown, first)) == [True, True]
    assert "greatest" in out
    _, out, err = cli(*command("optim.lr=1e-4,0.001,0.01", "seed=0,1"))
    assert outcomes("s") == {1e-4: "stopped", 0.001: "lost", 0.01: "won"}
    assert list(map(shown, first)) == [False, False]

    # Without tune, the same folders become the full grid.
    assert cli(*command("optim.lr=1e-4,0.001,0.01", "tune=[]")).code == 0
    assert outcomes("s") == {}
    assert [r["status"] for r in results(tmp_path / "s").values()] == ["finished"] * 5


@pytest.mark.slow
def test_several_keys_and_an_arm_that_cannot_run(cli, tmp_path):
    grid = (
        "optim.lr=1e-5,0.01",
        "optim.schedule=cosine,constant",
        "tune=[optim.lr,optim.schedule]",
    )
    arms = "model=bilstm,gru", "trainer.epochs=1"
    code, _, err = cli(*command(*grid, *arms))
    assert code == 1
    assert "model=bilstm: failed: Every trial failed." in err
    assert "optim.lr=0.01 optim.schedule=constant wins for model=gru." in err


def test_trials_that_validate_only_at_their_end_all_compete(cli):
    code, _, err = cli(*command("optim.lr=1e-4,0.001,0.01", "trainer.epochs=1"))
    assert (code, "to the end" in err) == (0, False)
    assert outcomes("s") == {1e-4: "lost", 0.001: "lost", 0.01: "won"}


def test_an_arm_is_not_decided_while_a_trial_is_interrupted(cli):
    code, _, err = cli(*command("optim.lr=1e-5,0.01", "trainer.max_time=1e-6"))
    assert (code, outcomes("s"), "wins" in err) == (75, {}, False)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["optim.lr=0.1"], "optim.lr, which does not vary"),
        (["seed=0,1", "tune=[seed]"], "cannot pick a seed"),
        (["dataset.min_count=1,2", "tune=dataset.min_count"], "changes what validation measures"),
        ([RATES, "tune=optim.lr,optim.clip"], "in brackets"),
        ([RATES, "dataset.folds=3"], "several folds"),
        (
            ["batching=stateful", "batching.join=true,false", "tune=[batching.join]"],
            "change what validation measures",
        ),
    ],
)
def test_what_cannot_be_tuned_is_refused(cli, overrides, message):
    code, _, err = cli(*command(*overrides))
    assert code == 1
    assert message in err


def test_tune_needs_a_sweep(cli):
    code, _, err = cli(*harness.arguments("ptb", "tune=[optim.lr]"))
    assert (code, "Add -m" in err) == (1, True)


@pytest.mark.slow
def test_kills_and_parallel_jobs_change_no_winner_and_no_weight(cli, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_joblib_launcher")
    logged = "trainer.log_every=1", "trainer.checkpoint_every=1", "trainer.epochs=24"
    sweep = RATES, "seed=0,1", *logged
    assert cli(*command(*sweep, "hydra.sweep.dir=whole")).code == 0
    # In the first stage, in a trial's second, and in the winner's other seed.
    for job, step in [("*lr_0.001-seed0*", 3), ("*lr_0.01-seed0*", 60), ("*seed1*", 3)]:
        process = start(command(*sweep), tmp_path)
        wait_for_step(process, tmp_path, f"s/{job}", step)
        process.kill()
        assert process.wait() == -signal.SIGKILL
    assert cli(*command(*sweep)).code == 0
    parallel = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "hydra.sweep.dir=parallel"
    assert start(command(*sweep, *parallel), tmp_path).wait() == 0
    for other in ("s", "parallel"):
        assert (outcomes(other), weights(other)) == (outcomes("whole"), weights("whole"))
